import pytest
from prometheus_client.parser import text_string_to_metric_families

from wiltwatch_app.db.trees import TreeState


@pytest.mark.both_databases
def test_read_metrics_reports_status_gauges_and_request_counts_by_route(
    reviewer_client, station_client, anonymous_client, row_factory
):
    row_factory.create_tree(status="confirmed")
    row_factory.create_tree(state=TreeState.SUPERSEDED)
    job = station_client.post("/jobs", files={"files": ("a.jpg", b"a")}).json()
    station_client.get(f"/jobs/{job['id']}")
    for index in range(3):
        anonymous_client.get(f"/no-such-page-{index}")

    values = {
        (sample.name.removeprefix("wiltwatch_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(reviewer_client.get("/metrics").text)
        for sample in family.samples
    }
    expected = {
        ("jobs", "queued"): 1,
        ("jobs", "failed"): 0,
        ("images", "done"): 2,
        ("tasks", "queued"): 1,
        ("trees", "confirmed"): 1,
        ("trees", "suspected"): 0,
        ("workers",): 0,
        ("http_requests_total", "GET", "/jobs/{job_id}", "200"): 1,
        ("http_requests_total", "GET", "other", "401"): 3,
    }
    assert {name: values.get(name) for name in expected} == expected
    assert values["oldest_task_wait_seconds",] > 0
