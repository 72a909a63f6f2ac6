"""Short versions of the fault-injection and load benchmarks."""

import pytest

from testing.deployment import Deployment, submit_job, wait_for_job
from testing.scenarios.concurrency import STATION_COUNT, run_load_test
from testing.scenarios.faults import run_with_faults, run_without_faults
from testing.traffic import write_flight


@pytest.fixture(scope="module")
def photo_paths(tmp_path_factory):
    return write_flight(tmp_path_factory.mktemp("flight") / "photos", STATION_COUNT, seed=1)


@pytest.fixture(scope="module")
def baseline_detections(default_server, photo_paths):
    return run_without_faults(default_server, photo_paths)


@pytest.mark.parametrize("set_up", ["embedded", "scaled"])
def test_injected_faults_cause_no_loss_duplicates_or_stuck_jobs(
    tmp_path, require_program, photo_paths, baseline_detections, set_up
):
    if set_up == "scaled":
        require_program("initdb", "postgresql")
        require_program("redis-server", "redis-server")
    result = run_with_faults(tmp_path, set_up == "scaled", photo_paths, baseline_detections, rounds=1, seed=1)
    assert result.problems == []
    assert result.interrupted_task_count > 0


def test_load_of_twenty_stations_and_five_reviewers_causes_no_errors(server, photo_paths):
    response_counts = run_load_test(server, photo_paths)
    assert {
        route_and_status: count
        for route_and_status, count in response_counts.items()
        if route_and_status[1] >= 400
    } == {}
    assert response_counts["POST /jobs", 202] == STATION_COUNT
    assert response_counts["POST /trees/verdicts", 201] > 0


def test_job_completes_while_broker_is_down(tmp_path, redis, photo_paths):
    redis.kill_server()
    with Deployment(tmp_path, workers=1, broker_url=redis.url) as deployment:
        station = deployment.create_client("station")
        try:
            assert wait_for_job(station, submit_job(station, photo_paths[:1]))["status"] == "done"
        finally:
            redis.start_server()
