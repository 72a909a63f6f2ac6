"""Times uploads, job processing and linking."""

import os
from functools import partial
from pathlib import Path

import httpx2
from sqlalchemy import select

from benchmarks.features.commands import run_cli
from benchmarks.features.timings import TimingColumn
from benchmarks.linking import NOISY_CONDITIONS
from testing.deployment import Deployment, Json, fetch_all_items, submit_job, wait_for_job
from testing.flight_simulation import simulate_flight
from testing.linking_runner import create_temporary_context
from testing.scenarios.linking import link_flight
from testing.services import wait_until
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES
from wiltwatch_app.db.tasks import Task

FILE_COUNT, FILE_MB = 5, 8
SMALL_PHOTO_COUNT, LINKED_PHOTO_COUNT = 5, 50


def time_job_features(column: TimingColumn, server: Deployment, flight_photos: list[Path]) -> None:
    station = server.create_client("station")
    # Warm up, to exclude model loading from the timings.
    wait_for_job(station, submit_job(station, flight_photos[:1], survey="Warm-up"))
    _time_uploads(column, server, station)

    def process_flight() -> Json:
        photos = flight_photos[: column.scale_count(SMALL_PHOTO_COUNT)]
        return wait_for_job(station, submit_job(station, photos, survey="Flight"))

    size_label = f"{SMALL_PHOTO_COUNT} small photos"
    job = column.time_single_call("From `POST /jobs` to `done`", size_label, process_flight)
    if job["failed_images"]:
        raise RuntimeError(f"The job ended as {job}.")
    _wait_until_idle(server)
    column.time_median(
        "A job's state", size_label, lambda: station.get(f"/jobs/{job['id']}").raise_for_status()
    )
    column.time_median(
        "A job's detections", size_label, partial(fetch_all_items, station, f"/jobs/{job['id']}/detections")
    )


def _time_uploads(column: TimingColumn, server: Deployment, station: httpx2.Client) -> None:
    """Time uploads of random bytes. The worker rejects them immediately, so it does not slow the upload."""
    size_label = f"{FILE_COUNT} files of {FILE_MB} MB"
    (source_directory := server.directory / "card").mkdir()

    def write_random_files() -> list[Path]:
        for index in range(column.scale_count(FILE_COUNT)):
            (source_directory / f"{index}.jpg").write_bytes(os.urandom(FILE_MB * 10**6))
        return sorted(source_directory.iterdir())

    files = [(path.name, path.read_bytes()) for path in write_random_files()]
    job = column.time_single_call(
        "`POST /jobs`", size_label, partial(submit_job, station, files, survey="Noise")
    )
    write_random_files()
    _wait_until_idle(server)
    options = [
        "--url",
        server.url,
        "--key",
        server.create_api_key("station"),
        "--survey",
        "Noise",
        "--settle",
        "0",
    ]
    # `wiltwatch upload` caches file hashes in the user's configuration directory.
    environment = server.environment | {
        "XDG_CONFIG_HOME": str(source_directory.parent),
        "NO_PROXY": "127.0.0.1",
    }
    column.time_single_call(
        "`wiltwatch upload`", size_label, partial(run_cli, environment, "upload", source_directory, *options)
    )
    _wait_until_idle(server)
    server.create_client("admin").delete(f"/surveys/{job['survey_id']}").raise_for_status()


def time_linking(column: TimingColumn, database_url: str | None) -> None:
    """Time the worker's linking task on a generated flight with 17 views per tree."""
    with create_temporary_context(database_url) as context:
        link_result = link_flight(
            context, simulate_flight(column.scale_count(LINKED_PHOTO_COUNT), 100, NOISY_CONDITIONS)
        ).link_result
    column.record_cell(
        "Linking", f"{LINKED_PHOTO_COUNT} photos", f"{link_result.solve_s + link_result.save_s:.1f} s"
    )


def _wait_until_idle(server: Deployment) -> None:
    def is_queue_idle() -> bool:
        with server.context.database.open_read_session() as db:
            return db.scalar(select(Task.id).where(Task.status.in_(UNFINISHED_STATUSES)).limit(1)) is None

    wait_until(is_queue_idle, "the worker")
