import hashlib

import pytest

from testing.deployment import fetch_all_items, submit_job
from tests.elevation_inputs import PORTUGAL, write_dem, write_nadir_photo
from tests.synthetic_images import write_tiff
from wiltwatch_app.backups.backup import create_backup
from wiltwatch_app.jobs import office_elevation
from wiltwatch_app.storage import build_original_path
from wiltwatch_app.tasks.queue import REGISTER_TASK_KIND, Handler
from wiltwatch_worker.handlers import HANDLERS

pytestmark = pytest.mark.usefixtures("red_patch_model")

URL = "/elevation-models/district.tif"


@pytest.fixture
def photo(tmp_path):
    """A photo 100 m above the ground of `dem`, and 150 m above take-off."""
    return write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, 555.6, height_m=150)


@pytest.fixture
def dem(tmp_path):
    return write_dem(tmp_path / "dem.tif", PORTUGAL, 400, 30).read_bytes()


def get_depth_m(client, job):
    return round(600 * client.get(f"/jobs/{job['id']}").json()["images"][0]["gsd_m"])


def is_original_stored(data_directory, content):
    return build_original_path(data_directory, hashlib.sha256(content).hexdigest()).exists()


@pytest.mark.both_databases
def test_office_model_places_existing_and_later_surveys_until_deleted(
    context, station_client, reviewer_client, run_tasks, photo, dem
):
    earlier_job = submit_job(station_client, [photo], survey="May")
    run_tasks()
    trees_url = f"/surveys/{earlier_job['survey_id']}/trees"
    [tree] = fetch_all_items(reviewer_client, trees_url)
    reviewer_client.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"}).raise_for_status()
    assert get_depth_m(station_client, earlier_job) == 150

    assert reviewer_client.put(URL, content=dem).json()["queued_photos"] == 1
    jobs = [earlier_job, submit_job(station_client, [photo], survey="June")]
    run_tasks()
    assert [get_depth_m(station_client, job) for job in jobs] == [100, 100]
    [moved_tree] = fetch_all_items(reviewer_client, trees_url)
    assert (moved_tree["number"], moved_tree["status"]) == (tree["number"], "confirmed")
    assert moved_tree["lon"] + 8.2 == pytest.approx((tree["lon"] + 8.2) / 1.5, rel=0.01)
    assert reviewer_client.put(URL, content=dem).json()["queued_photos"] == 0
    [model] = fetch_all_items(reviewer_client, "/elevation-models")
    assert (model["file_name"], model["size_bytes"], model["highest_m"]) == ("district.tif", len(dem), 400)
    assert model["bbox"] == pytest.approx([-8.2106, 40.1919, -8.1894, 40.2081], abs=1e-4)

    assert reviewer_client.delete(URL).status_code == 204
    run_tasks()
    assert [get_depth_m(station_client, job) for job in jobs] == [150, 150]
    assert {job["status"] for job in fetch_all_items(reviewer_client, "/jobs")} == {"done"}
    assert not is_original_stored(context.settings.data_dir, dem)
    assert reviewer_client.delete(URL).status_code == 404


def test_put_replaces_model_of_same_name_and_applies_stated_datum(
    context, reviewer_client, run_tasks, photo, dem, tmp_path
):
    reviewer_client.put(URL, content=dem).raise_for_status()
    job = submit_job(reviewer_client, [photo])
    run_tasks()
    ellipsoidal_dem = write_dem(tmp_path / "alos.tif", PORTUGAL, 475.6, 12.5).read_bytes()
    response = reviewer_client.put(f"{URL}?vertical_datum=ellipsoid", content=ellipsoidal_dem)
    run_tasks()
    assert (response.json()["vertical_datum"], get_depth_m(reviewer_client, job)) == ("ellipsoid", 80)
    assert not is_original_stored(context.settings.data_dir, dem)


def test_model_added_during_registration_is_used(reviewer_client, run_tasks, photo, dem):
    def register_and_add_model(context, task):
        save = HANDLERS[REGISTER_TASK_KIND].run(context, task)
        reviewer_client.put(URL, content=dem).raise_for_status()
        return save

    job = submit_job(reviewer_client, [photo])
    run_tasks(HANDLERS | {REGISTER_TASK_KIND: Handler(register_and_add_model)})
    assert get_depth_m(reviewer_client, job) == 100
    assert reviewer_client.get(f"/jobs/{job['id']}").json()["status"] == "done"


def test_distant_office_model_changes_nothing(reviewer_client, run_tasks, photo, tmp_path):
    submit_job(reviewer_client, [photo], survey="May")
    run_tasks()
    distant_dem = write_dem(tmp_path / "distant.tif", PORTUGAL, 400, 30, east_m=20_000).read_bytes()
    assert reviewer_client.put(URL, content=distant_dem).json()["queued_photos"] == 0
    job = submit_job(reviewer_client, [photo], survey="June")
    run_tasks()
    assert reviewer_client.get(f"/jobs/{job['id']}").json()["images"][0]["note"] is None


def test_office_model_is_backed_up_and_outlives_job_with_same_file(context, admin_client, dem, tmp_path):
    admin_client.put(URL, content=dem).raise_for_status()
    admin_client.delete(f"/jobs/{submit_job(admin_client, [('dem.tif', dem)])['id']}").raise_for_status()
    assert create_backup(context, tmp_path / "backup").error_messages == []
    assert is_original_stored(tmp_path / "backup", dem)


def test_put_rejects_invalid_requests_and_stores_nothing(
    context, station_client, reviewer_client, dem, tmp_path, monkeypatch
):
    mosaic = write_tiff(tmp_path / "mosaic.tif").read_bytes()
    oversized_headers = {"Content-Length": str(office_elevation.MAX_FILE_BYTES + 1)}
    responses = [
        station_client.put(URL, content=dem),
        reviewer_client.put(URL, content=dem, headers=oversized_headers),
        reviewer_client.put(f"{URL}?vertical_datum=navd", content=dem),
        *(reviewer_client.put(URL, content=content) for content in (b"", b"text", dem[:2000], mosaic)),
    ]
    monkeypatch.setattr(office_elevation, "MAX_MODEL_COUNT", 0)
    responses.append(reviewer_client.put(URL, content=dem))
    assert [response.status_code for response in responses] == [403, 413, 422, 422, 422, 422, 422, 413]
    assert fetch_all_items(reviewer_client, "/elevation-models") == []
    assert not any(context.storage.originals_directory.iterdir())
