"""The subprocess that runs SAHI, and its configurations."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from benchmarks.speed.cases import Case
from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.inference.tiling import CORE_PX, MARGIN_PX

_COMPACT_ARCHITECTURE = PRESETS["compact"]
_ENGINES = {"torch": "torch", "onnx": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass(frozen=True)
class SahiSetup:
    model: str
    engine: str

    def __str__(self) -> str:
        return f"{self.model} on {_ENGINES[self.engine]}"


TUNED_SETUPS = [SahiSetup(*pair) for pair in product(("yolo11n-seg", "yolo26n-seg"), ("onnx", "openvino"))]


class SahiProcess:
    def __init__(self, process: subprocess.Popen[str], log_path: Path, clock: str) -> None:
        self._process, self._log_path, self._clock = process, log_path, clock

    def time_detection(self, setup: SahiSetup, case: Case, files: list[Path] | None = None) -> float:
        """Return the seconds from files to merged detections, excluding model loading and export."""
        assert self._process.stdin and self._process.stdout
        request = asdict(setup) | {
            "files": [str(file.resolve()) for file in files or case.files],
            "width": case.shape.width,
            "height": case.shape.height,
            "scale": case.shape.gsd_m / (_COMPACT_ARCHITECTURE.gsd_m * _COMPACT_ARCHITECTURE.reduction),
            "overlap_px": 2 * MARGIN_PX // _COMPACT_ARCHITECTURE.reduction,
            "slice_px": (CORE_PX + 2 * MARGIN_PX) // _COMPACT_ARCHITECTURE.reduction,
            "clock": self._clock,
        }
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"The SAHI process exited. See {self._log_path}.")
        response = json.loads(line)
        if response["found"]:
            raise SystemExit(
                f"The untrained {setup} returned detections, so its time includes postprocessing."
            )
        return float(response["seconds"])


@contextmanager
def start_sahi_process(python: Path, working_directory: Path, clock: str) -> Iterator[SahiProcess]:
    working_directory.mkdir(parents=True, exist_ok=True)
    command = [str(python.absolute()), "-I", str(Path(__file__).with_name("sahi_peer.py"))]
    with (
        (working_directory / "log").open("w") as log_file,
        subprocess.Popen(
            command,
            cwd=working_directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
        ) as process,
    ):
        yield SahiProcess(process, working_directory / "log", clock)
