"""Times the CLI commands. Each duration includes interpreter start-up."""

import os
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.features.timings import TimingColumn
from testing.deployment import ROOT, Deployment

TRAINING_STEPS = 2


def run_cli(environment: Mapping[str, str], *arguments: object) -> None:
    command = [sys.executable, "-m", "wiltwatch", *map(str, arguments)]
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"wiltwatch {arguments[0]} failed:\n{result.stdout}{result.stderr}")


def time_backup_and_restore(
    column: TimingColumn, server: Deployment, empty_database_url: str | None, size_label: str
) -> None:
    with TemporaryDirectory(dir=server.directory) as temporary_directory:
        backup_directory = Path(temporary_directory) / "backup"
        column.time_single_call(
            "`wiltwatch backup`", size_label, partial(run_cli, server.environment, "backup", backup_directory)
        )
        empty_deployment = Deployment(Path(temporary_directory), database_url=empty_database_url)
        column.time_single_call(
            "`wiltwatch restore`",
            size_label,
            partial(run_cli, empty_deployment.environment, "restore", backup_directory),
        )


def time_standalone_commands(
    column: TimingColumn, photos: list[Path], base_photo_count: int, voc_path: Path
) -> None:
    run_command = partial(run_cli, os.environ)
    column.time_median("`wiltwatch --help`", "", partial(run_command, "--help"))
    with TemporaryDirectory() as temporary_directory:
        run_detect = partial(
            run_command,
            "detect",
            *photos[: column.scale_count(base_photo_count)],
            "--output",
            Path(temporary_directory) / "trees.geojson",
        )
        column.time_single_call("`wiltwatch detect`", f"{base_photo_count} small photos", run_detect)
        run_train = partial(
            run_command,
            "train",
            voc_path,
            "--output",
            temporary_directory + "/model",
            "--steps",
            column.scale_count(TRAINING_STEPS),
        )
        column.time_single_call("`wiltwatch train`, with its export", f"{TRAINING_STEPS} steps", run_train)
