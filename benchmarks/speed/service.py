"""Times the service: compared with the CLI, when idle, and with one and two workers."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.mosaic import count_rows
from benchmarks.speed.cases import Case
from benchmarks.speed.tables import format_number, print_table
from testing.deployment import ROOT, Deployment, Json, start_scaled_services, wait_for_job
from testing.services import wait_until
from wiltwatch_app.db.tasks import Task

FLIGHT_PHOTO_COUNT = 12
# Enough for several bundles, so that every runner gets one.
_WARM_UP_TILES = 100
_AREAS_KM2 = (100, 10_000)
# The fraction of each photo that covers new ground, at 80% forward and 70% side overlap.
_NON_OVERLAP_FRACTION = 0.2 * 0.3


@contextmanager
def _create_unique_copies(file: Path, copy_count: int) -> Iterator[list[Path]]:
    """Yield copies of `file` with random trailing bytes, so that a survey does not deduplicate them."""
    with TemporaryDirectory() as temporary_directory:
        files = [
            Path(shutil.copy(file, Path(temporary_directory) / f"{index}{file.suffix}"))
            for index in range(copy_count)
        ]
        for copy_path in files:
            with copy_path.open("ab") as stream:
                stream.write(os.urandom(8))
        yield files


class _JobTimer:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.client = deployment, deployment.create_client("station")

    def post_job(self, files: list[Path], gsd_m: float) -> Json:
        with ExitStack() as stack:
            parts = [("files", (file.name, stack.enter_context(file.open("rb")))) for file in files]
            job: Json = self.client.post("/jobs", files=parts, data={"gsd": gsd_m}).raise_for_status().json()
        return job

    def wait_for_finish_time(self, job: Json) -> float:
        """Wait for `job` and return its `finished_at`, which avoids the CPU cost of frequent polling."""
        job = wait_for_job(self.client, job, timeout_s=1800, max_interval_s=2)
        if job["status"] != "done" or job["failed_images"]:
            raise SystemExit(f"The job ended as {job}.")
        return datetime.fromisoformat(job["finished_at"]).timestamp()

    def time_job(self, files: list[Path], gsd_m: float) -> float:
        """Return the seconds from the start of the upload to completion, on an idle service."""
        self.wait_until_idle()
        start_time = time.time()
        return self.wait_for_finish_time(self.post_job(files, gsd_m)) - start_time

    def wait_until_idle(self) -> None:
        wait_until(lambda: count_rows(self.deployment, Task) == 0, "the map tiles of earlier images")


class ServiceBenchmark:
    def __init__(self, model: Path | None, tile: Path, rounds: int) -> None:
        self._model, self._tile, self._rounds = model and model.resolve(), tile, rounds

    @contextmanager
    def _start_service(self, cores: tuple[int, ...] = (), **settings: str) -> Iterator[_JobTimer]:
        """Start a service and load its model, with one Celery worker pinned to each of `cores`."""
        with (
            TemporaryDirectory() as temporary_directory,
            Deployment(Path(temporary_directory), 0, model_dir=self._model, **settings) as deployment,
        ):
            all_cores = os.sched_getaffinity(0)
            for core in cores:
                os.sched_setaffinity(0, {core})
                deployment.add_worker()
                os.sched_setaffinity(0, all_cores)
            job_timer = _JobTimer(deployment)

            def warm_up_workers() -> bool:
                with _create_unique_copies(self._tile, _WARM_UP_TILES) as tiles:
                    job_timer.time_job(tiles, 0.08)
                return all("(detect) took" in worker.log_path.read_text() for worker in deployment.workers)

            wait_until(warm_up_workers, "every worker's first tile")
            yield job_timer

    def compare_with_cli(self, cases: list[Case]) -> None:
        print_table(
            "Seconds on the default set-up, with the upload. The command's include its start. A county and a "
            "province are extrapolated (~) from POST to done, with photos at survey overlap.",
            [
                *("Input", "`wiltwatch detect`", "POST to done", "Ratio"),
                *(f"Hours for {km2:,} km²" for km2 in _AREAS_KM2),
            ],
            map(self._measure_cli_and_service, cases),
        )

    def _measure_cli_and_service(self, case: Case) -> list[object]:
        is_photo = case.kind.startswith("photo")
        with ExitStack() as stack:
            files = (
                stack.enter_context(_create_unique_copies(case.files[0], FLIGHT_PHOTO_COUNT))
                if is_photo
                else case.files
            )
            output = Path(stack.enter_context(TemporaryDirectory())) / "found.json"
            options = ["--output", output, "--gsd", str(case.shape.gsd_m)]
            options += ["--model", self._model] if self._model else []
            start_time = time.perf_counter()
            command = [sys.executable, "-m", "wiltwatch", "detect", files[0].parent.resolve(), *options]
            subprocess.run(list(map(str, command)), cwd=ROOT, check=True, capture_output=True)
            cli_s = time.perf_counter() - start_time
            service_s = stack.enter_context(self._start_service()).time_job(files, case.shape.gsd_m)
        title, ratio = f"{FLIGHT_PHOTO_COUNT} x {case.title}" if is_photo else case.title, service_s / cli_s
        shape = case.shape
        area_km2 = (
            len(files)
            * shape.width
            * shape.height
            * shape.gsd_m**2
            / 1e6
            * (_NON_OVERLAP_FRACTION if is_photo else 1)
        )
        return [
            *(title, format_number(cli_s), format_number(service_s), f"{ratio:.2f}"),
            *(
                f"~{format_number(service_s * target_area_km2 / area_km2 / 3600)}"
                for target_area_km2 in _AREAS_KM2
            ),
        ]

    def measure_idle_latency(self, photo_cases: list[Case]) -> None:
        def measure_rows(job_timer: _JobTimer) -> Iterator[list[object]]:
            with _create_unique_copies(self._tile, 3 * self._rounds) as tiles:
                seconds = statistics.median(self._time_polled_job(job_timer, tile) for tile in tiles)
            yield ["One tile of 512 px", format_number(seconds)]
            for case in photo_cases:
                with _create_unique_copies(case.files[0], self._rounds) as files:
                    seconds = statistics.median(
                        job_timer.time_job([file], case.shape.gsd_m) for file in files
                    )
                yield [case.title, format_number(seconds)]

        with self._start_service() as job_timer:
            print_table("Seconds on an idle service.", ["Input", "POST to done"], measure_rows(job_timer))

    def _time_polled_job(self, job_timer: _JobTimer, tile: Path) -> float:
        """Return the seconds until a polling client receives the status `done`."""
        job_timer.wait_until_idle()
        start_time = time.perf_counter()
        url = f"/jobs/{job_timer.post_job([tile], 0.08)['id']}"
        wait_until(lambda: job_timer.client.get(url).json()["status"] == "done", "the tile")
        return time.perf_counter() - start_time

    def measure_worker_scaling(self, case: Case) -> None:
        cores, durations_s = sorted(os.sched_getaffinity(0)), []
        if len(cores) < 2:
            print("\nTwo workers are not timed, since there is only one core.")
            return
        for worker_cores in (cores[:1], cores[:2]):
            with (
                start_scaled_services() as settings,
                self._start_service(tuple(worker_cores), **settings) as job_timer,
                _create_unique_copies(case.files[0], 2 * FLIGHT_PHOTO_COUNT) as files,
            ):
                job_timer.wait_until_idle()
                job, accepted_time = job_timer.post_job(files, case.shape.gsd_m), time.time()
                durations_s.append(job_timer.wait_for_finish_time(job) - accepted_time)
        speedup = durations_s[0] / durations_s[1]
        print_table(
            "Seconds from accepted to done on PostgreSQL and Redis, with each worker held to one core.",
            ["Input", "One worker", "Two workers", "Ratio"],
            [[f"{len(files)} x {case.title}", *map(format_number, durations_s), f"{speedup:.2f}"]],
        )
