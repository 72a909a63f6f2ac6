"""The results file, which several processes update under a lock."""

import hashlib
import os
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from benchmarks.papers.plan import Run
from wiltwatch_models.core.model_card import Metrics, PixelMetrics


class RunResult(BaseModel):
    name: str
    key: str
    metrics: Metrics | PixelMetrics
    steps: int
    # Since the run last resumed.
    cpu_s_per_step: float | None
    cpu_s: float


def compute_run_key(run: Run) -> str:
    """Return a hash of all settings of `run`, so that a table never mixes results of different settings."""
    return hashlib.sha256(TypeAdapter(Run).dump_json(run)).hexdigest()[:16]


class ResultStore:
    def __init__(self, directory: Path) -> None:
        self.directory, self._path = directory, directory / "results.json"
        self._adapter = TypeAdapter(dict[str, RunResult])

    def read_results(self) -> dict[str, RunResult]:
        return self._adapter.validate_json(self._path.read_bytes()) if self._path.exists() else {}

    def add_result(self, result: RunResult) -> None:
        with FileLock(self._path.with_suffix(".lock")):
            with (temporary_path := self._path.with_suffix(".partial")).open("wb") as file:
                file.write(self._adapter.dump_json(self.read_results() | {result.key: result}, indent=1))
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(self._path)
