import pytest

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import write_jpeg


@pytest.mark.both_databases
def test_list_detections_paginates_current_run_without_duplicates(row_factory, reviewer_client):
    image = row_factory.create_image()
    row_factory.create_detection(image, box=(0, 0, 1, 1))
    row_factory.create_run(image)
    outline = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]}
    trees = [
        row_factory.create_tree(image, box=(index, 0, index + 9, 9), mask=outline, lon=120.5, lat=36.1)
        for index in range(5)
    ]
    row_factory.create_tree(row_factory.create_image(image.survey))
    job = row_factory.create_job(image, image)

    detections = fetch_all_items(reviewer_client, f"/jobs/{job.id}/detections?limit=2")
    assert [detection["tree_id"] for detection in detections] == [tree.id for tree in trees]
    expected = {"image_name": "DJI_0001.JPG", "label": "diseased", "box": [4, 0, 13, 9], "mask": outline}
    assert detections[4].items() >= (expected | {"score": 0.9, "lon": 120.5, "lat": 36.1}).items()
    assert reviewer_client.get(f"/jobs/{job.id}/detections?limit=1001").status_code == 422


def test_job_routes_restrict_station_to_its_own_jobs(
    post_job, station_client, reviewer_client, create_role_client
):
    station_job_ids = [post_job(name)["id"] for name in ("a.jpg", "b.jpg")]
    other_job = post_job("c.jpg", client=create_role_client("station", "ridge"))
    assert [job["id"] for job in fetch_all_items(station_client, "/jobs?limit=1")] == station_job_ids[::-1]
    url = f"/jobs/{other_job['id']}"
    responses = [
        station_client.get(url),
        station_client.get(f"{url}/detections"),
        station_client.post(f"{url}/cancel"),
    ]
    assert [response.status_code for response in responses] == [404] * 3
    assert len(fetch_all_items(reviewer_client, "/jobs")) == 3
    assert (
        len(fetch_all_items(reviewer_client, f"/jobs?survey_id={other_job['survey_id']}&status=queued")) == 1
    )
    assert fetch_all_items(reviewer_client, "/jobs?status=done") == []


def test_rename_survey_rejects_duplicate_name_and_updates_name_lookup(post_job, reviewer_client):
    north_survey_id, _ = (post_job("a.jpg", survey=name)["survey_id"] for name in ("North", "South"))
    assert reviewer_client.patch(f"/surveys/{north_survey_id}", json={"name": "South"}).status_code == 409
    assert reviewer_client.patch(f"/surveys/{north_survey_id}", json={"name": "北坡"}).status_code == 200
    assert [survey["id"] for survey in fetch_all_items(reviewer_client, "/surveys?name=北坡")] == [
        north_survey_id
    ]


def test_read_job_reports_errors_of_identical_files_under_each_name(
    station_client, create_role_client, run_tasks
):
    submit_job(create_role_client("station", "ridge"), [("ridge.jpg", b"")], survey="North")
    job = submit_job(station_client, [("a.jpg", b""), ("b.tif", b"")], survey="North")
    run_tasks()
    errors = [image["error"] for image in station_client.get(f"/jobs/{job['id']}").json()["images"]]
    assert [error.partition(" is empty")[0] for error in errors] == ["a.jpg", "b.tif"]


@pytest.mark.both_databases
def test_read_job_counts_rejected_sidecar_as_failure_but_not_as_image(
    station_client, run_tasks, red_patch_model, tmp_path
):
    job = submit_job(station_client, [write_jpeg(tmp_path / "a.jpg"), ("notes.txt", b"Wind from the west.")])
    run_tasks()
    job = station_client.get(f"/jobs/{job['id']}").json()
    assert (job["status"], job["image_count"], job["failed_images"]) == ("done", 1, 1)
    assert [image["name"] for image in job["images"]] == ["a.jpg"]
    assert "notes.txt has no header row" in job["side_files"][0]["error"]


def test_read_job_reports_sidecar_status_transitions(station_client, run_tasks):
    files = [
        ("files", ("pos.csv", b"name,lon,lat\na.jpg,120.5,36.25\n")),
        ("files", ("b.jgw", b"no numbers")),
    ]
    url = station_client.post("/jobs", files=files).headers["Location"]

    def get_sidecar_statuses():
        return [file["status"] for file in station_client.get(url).json()["side_files"]]

    assert get_sidecar_statuses() == ["queued", "queued"]
    station_client.post(f"{url}/cancel")
    assert get_sidecar_statuses() == ["cancelled", "cancelled"]
    station_client.post(f"{url}/retry")
    run_tasks()
    assert get_sidecar_statuses() == ["done", "failed"]
