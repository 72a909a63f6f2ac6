"""Runs concurrent stations and reviewers against one survey, and counts the responses by status code."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from testing.deployment import Deployment, submit_job
from testing.traffic import split_into_batches

STATION_COUNT = 20
REVIEWER_COUNT = 5
SURVEY_NAME = "Crowd"
JOB_TIMEOUT_S = 600


def run_load_test(deployment: Deployment, photos: Sequence[Path]) -> Counter[tuple[str, int]]:
    """Run all clients concurrently, and return the response count by (method and route, status code)."""
    responses: list[tuple[str, int]] = []

    def record_response(response: httpx2.Response) -> None:
        route = "/".join(part for part in response.url.path.split("/") if not part.isdigit())
        responses.append((f"{response.request.method} {route}", response.status_code))

    stations = [
        deployment.create_client("station", f"crowd station {index}") for index in range(STATION_COUNT)
    ]
    reviewers = [
        deployment.create_client("reviewer", f"crowd reviewer {index}") for index in range(REVIEWER_COUNT)
    ]
    for client in (*stations, *reviewers):
        client.event_hooks["response"].append(record_response)
    finished = threading.Event()
    with ThreadPoolExecutor(STATION_COUNT + REVIEWER_COUNT) as pool:
        review_futures = [pool.submit(_simulate_reviewer, reviewer, finished) for reviewer in reviewers]
        try:
            list(pool.map(_simulate_station, stations, split_into_batches(photos, STATION_COUNT)))
        finally:
            finished.set()
        for future in review_futures:
            future.result()
    return Counter(responses)


def _simulate_station(station: httpx2.Client, photos: Sequence[Path]) -> None:
    deadline = time.monotonic() + JOB_TIMEOUT_S
    for job in [submit_job(station, [photo], survey=SURVEY_NAME) for photo in photos]:
        url = f"/jobs/{job['id']}"
        while (status := station.get(url).raise_for_status().json()["status"]) != "done":
            if status == "failed" or time.monotonic() > deadline:
                raise RuntimeError(f"Job {job['id']} is {status}.")
            time.sleep(1)
        station.get(f"{url}/detections")


def _simulate_reviewer(reviewer: httpx2.Client, finished: threading.Event) -> None:
    is_last_round = False
    while not is_last_round:
        is_last_round = finished.wait(0.5)
        for survey in (
            reviewer.get("/surveys", params={"name": SURVEY_NAME}).raise_for_status().json()["items"]
        ):
            reviewer.get(f"/surveys/{survey['id']}/trees")
            assignments = (
                reviewer.post(f"/surveys/{survey['id']}/hand-outs", json={}).raise_for_status().json()
            )
            for tree in assignments["items"]:
                reviewer.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"})
