"""Processes a flight with and without injected faults, and compares the results."""

import json
import random
import threading
import uuid
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx2
from sqlalchemy import func, select

from testing.deployment import Deployment, Json, fetch_all_items, submit_job, wait_for_job
from testing.fault_injection import Fault, FaultInjector
from testing.services import Postgres, Redis, wait_until
from testing.traffic import request_with_retry, split_into_batches
from wiltwatch_app.db.jobs import Job
from wiltwatch_app.db.verdicts import Verdict

# A measured resolution varies slightly with the neighbours that have arrived, and so would the boxes.
JOB_FIELDS = {"survey": "Fault run", "gsd": "0.08"}
LEASE_S = 2


@dataclass(frozen=True)
class FaultRunResult:
    fault_counts: Counter[str]
    interrupted_task_count: int
    detection_count: int
    verdict_count: int
    problems: list[str]


def run_without_faults(deployment: Deployment, photos: Sequence[Path]) -> Counter[str]:
    station = deployment.create_client("station")
    return _collect_detections(
        station, [wait_for_job(station, submit_job(station, photos, **JOB_FIELDS), 900)]
    )


def run_with_faults(
    directory: Path, is_scaled: bool, photos: Sequence[Path], expected: Counter[str], rounds: int, seed: int
) -> FaultRunResult:
    rng = random.Random(seed)
    with ExitStack() as stack:
        if is_scaled:
            postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            urls = {"database_url": postgres.create_database(), "broker_url": redis.url}
            injector = FaultInjector(
                stack.enter_context(Deployment(directory, workers=2, lease_s=LEASE_S, **urls)), rng
            )
            faults = injector.list_scaled_faults(postgres, redis) * rounds
        else:
            injector = FaultInjector(stack.enter_context(Deployment(directory, lease_s=LEASE_S)), rng)
            faults = injector.list_embedded_faults() * rounds
        rng.shuffle(faults)
        deployment = injector.deployment
        station, reviewer, admin = map(deployment.create_client, ("station", "reviewer", "admin"))

        finished = threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(finished.set)
        review_future = pool.submit(_simulate_reviewer, reviewer, finished, random.Random(seed))
        jobs = _submit_jobs_with_faults(pool, station, photos, faults)
        finished.set()
        acknowledged_verdicts = review_future.result()

        actual = _collect_detections(station, jobs)
        problems = _compare_detections(expected, actual) + _check_rows(
            deployment, jobs, acknowledged_verdicts
        )
        wait_until(
            lambda: not any(map(request_with_retry(admin, "GET", "/queue").get, ("queued", "running"))),
            "the queue",
        )
        problems += [
            f"A task failed: {task['error']}"
            for task in request_with_retry(admin, "GET", "/queue")["failures"]
        ]
        fault_counts = Counter(fault.__name__ for fault in faults)
        return FaultRunResult(
            fault_counts,
            injector.interrupted_task_count,
            actual.total(),
            len(acknowledged_verdicts),
            problems,
        )


def _submit_jobs_with_faults(
    pool: ThreadPoolExecutor,
    station: httpx2.Client,
    photos: Sequence[Path],
    faults: Sequence[Fault],
) -> list[Json]:
    """Submit one job per fault, so that each fault occurs during an upload or its processing."""

    def submit_batch(batch: Sequence[Path]) -> Json:
        files = [("files", (path.name, path.read_bytes())) for path in batch]
        headers = {"Idempotency-Key": batch[0].name}
        job: Json = request_with_retry(
            station, "POST", "/jobs", files=files, data=JOB_FIELDS, headers=headers
        )
        return job

    def wait_for_result(future: Future[Json]) -> Json:
        url = f"/jobs/{future.result()['id']}"
        wait_until(
            lambda: request_with_retry(station, "GET", url)["finished_at"], f"{url} to end", timeout_s=600
        )
        job: Json = request_with_retry(station, "GET", url)
        return job

    futures: list[Future[Json]] = []
    for batch, inject_fault in zip(split_into_batches(photos, len(faults)), faults, strict=True):
        # Wait for recovery: by design, faults in quicker succession would exhaust the attempts of a valid
        # file.
        if len(futures) >= 2:
            wait_for_result(futures[-2])
        futures.append(pool.submit(submit_batch, batch))
        inject_fault()
    return [wait_for_result(future) for future in futures]


def _simulate_reviewer(
    reviewer: httpx2.Client, finished: threading.Event, rng: random.Random
) -> dict[str, str]:
    """Post verdicts until `finished` is set, and return the acknowledged decisions by verdict id."""
    acknowledged_verdicts, is_last_round = {}, False
    while not is_last_round:
        is_last_round = finished.wait(0.5)
        for survey in request_with_retry(reviewer, "GET", "/surveys")["items"]:
            trees = request_with_retry(
                reviewer, "GET", f"/surveys/{survey['id']}/trees?status=suspected&limit=20"
            )["items"]
            for tree in rng.sample(trees, min(3, len(trees))):
                verdict = {"id": str(uuid.uuid4()), "decision": rng.choice(["confirmed", "rejected"])}
                request_with_retry(reviewer, "POST", f"/trees/{tree['id']}/verdicts", json=verdict)
                acknowledged_verdicts[verdict["id"]] = verdict["decision"]
    return acknowledged_verdicts


def _collect_detections(station: httpx2.Client, jobs: Sequence[Json]) -> Counter[str]:
    return Counter(
        json.dumps(
            [
                *map(detection.get, ("image_name", "label", "score", "box", "mask")),
                detection["tree_id"] is None,
            ]
        )
        for job in jobs
        for detection in fetch_all_items(station, f"/jobs/{job['id']}/detections?limit=1000")
    )


def _compare_detections(expected: Counter[str], actual: Counter[str]) -> list[str]:
    problems = (
        [] if expected else ["The run without faults detected nothing, so there is nothing to compare."]
    )
    problems += [f"Lost: {detection[:100]}" for detection in expected - actual]
    return problems + [f"Extra: {detection[:100]}" for detection in actual - expected]


def _check_rows(
    deployment: Deployment, jobs: Sequence[Json], acknowledged_verdicts: dict[str, str]
) -> list[str]:
    problems = [
        f"Job {job['id']} is {job['status']}, with {job['failed_images']} failed images."
        for job in jobs
        if job["status"] != "done" or job["failed_images"]
    ]
    with deployment.context.database.open_read_session() as db:
        if (job_count := db.scalar(select(func.count(Job.id)))) != len(jobs):
            problems.append(f"{len(jobs)} jobs were sent, but there are {job_count}.")
        stored_verdicts = sorted(map(tuple, db.execute(select(Verdict.client_id, Verdict.decision))))
    if not acknowledged_verdicts or stored_verdicts != sorted(acknowledged_verdicts.items()):
        problems.append(
            f"The {len(stored_verdicts)} stored verdicts are not the {len(acknowledged_verdicts)} "
            "acknowledged."
        )
    return problems
