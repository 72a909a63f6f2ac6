"""Registration in the service, on a generated flight whose take-off point is far below the canopy."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from sqlalchemy import func, select
from typer.testing import CliRunner

from testing.deployment import fetch_all_items, submit_job
from testing.flight_images import compute_true_slopes, intersect_mean_canopy, render_flight_images
from testing.flight_simulation import FOCAL_PX, HEIGHT, MOUNTAINS, TAKE_OFF_FRAME, WIDTH, simulate_flight
from testing.scenarios.registration import PIXEL_SCALE
from tests.synthetic_images import RedPatchModel
from wiltwatch.cli import cli
from wiltwatch_app.db.images import Run
from wiltwatch_app.sample.files import save_drone_photo
from wiltwatch_models.inference.model import Model
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner

PHOTO_COUNT = 4


@pytest.fixture(scope="module")
def flight():
    return simulate_flight(PHOTO_COUNT, 1, replace(MOUNTAINS, trees_per_ha=4))


@pytest.fixture(scope="module")
def photos(flight, tmp_path_factory):
    """The flight's JPEG files, in which only the wilted crowns are red."""
    paths = [tmp_path_factory.mktemp("flight") / f"DJI_{index}.jpg" for index in range(PHOTO_COUNT)]
    for path, photo, pixels in zip(paths, flight.photos, render_flight_images(flight, 0), strict=True):
        pixels[..., 0] //= 3
        for x0, y0, x1, y1 in (photo.boxes * PIXEL_SCALE).round().astype(int).tolist():
            cv2.circle(pixels, ((x0 + x1) // 2, (y0 + y1) // 2), 6, (220, 60, 40), cv2.FILLED)
        save_drone_photo(pixels, path, photo.placement)
    return paths


def compute_tree_errors_m(flight, trees):
    positions_m = TAKE_OFF_FRAME.convert_to_metres([(tree["lon"], tree["lat"]) for tree in trees])
    return np.linalg.norm(positions_m[:, None] - flight.crowns[:, :2], axis=2).min(axis=1)


def count_runs(context):
    with context.database.open_read_session() as db:
        return db.scalar(select(func.count(Run.id)))


@pytest.mark.both_databases
def test_job_detects_once_at_measured_gsd(context, admin_client, red_patch_model, run_tasks, flight, photos):
    job = submit_job(admin_client, photos)
    run_tasks()

    job = admin_client.get(f"/jobs/{job['id']}").json()
    assert (job["status"], count_runs(context)) == ("done", PHOTO_COUNT)
    for photo, summary in zip(flight.photos, job["images"], strict=True):
        image = admin_client.get(f"/images/{summary['id']}").json()
        centre = intersect_mean_canopy(
            flight, photo, compute_true_slopes(photo, np.array([WIDTH, HEIGHT]) / 2)
        )
        expected_depth_m = photo.true_position[2] - centre[2]
        assert photo.placement.height_m > 1.5 * expected_depth_m
        assert (image["gsd_source"], image["position_source"]) == ("measured", "pose_measured")
        assert image["gsd_m"] == pytest.approx(expected_depth_m / FOCAL_PX / PIXEL_SCALE, rel=0.15)
    trees = fetch_all_items(admin_client, f"/surveys/{job['survey_id']}/trees")
    assert len(trees) == len(np.unique(np.concatenate([photo.tree_indices for photo in flight.photos])))
    assert (compute_tree_errors_m(flight, trees) <= [tree["accuracy_m"] for tree in trees]).all()
    assert np.median(compute_tree_errors_m(flight, trees)) < 4


def test_late_neighbours_correct_lone_photo_and_keep_its_verdicts(
    admin_client, red_patch_model, run_tasks, flight, photos
):
    survey_id = submit_job(admin_client, photos[:1], survey="slope")["survey_id"]
    run_tasks()
    before = fetch_all_items(admin_client, f"/surveys/{survey_id}/trees")
    admin_client.post(f"/trees/{before[0]['id']}/verdicts", json={"decision": "confirmed"}).raise_for_status()
    assert np.median(compute_tree_errors_m(flight, before)) > 10

    submit_job(admin_client, photos[1:], survey="slope")
    run_tasks()
    after = [admin_client.get(f"/trees/{tree['id']}").json() for tree in before]
    assert [(tree["id"], tree["number"]) for tree in after] == [
        (tree["id"], tree["number"]) for tree in before
    ]
    assert after[0]["status"] == "confirmed"
    assert np.median(compute_tree_errors_m(flight, after)) < 4


def test_late_neighbour_moves_measured_photos_without_new_runs(
    context, admin_client, red_patch_model, run_tasks, photos
):
    first_job = submit_job(admin_client, photos[:3], survey="slope")
    run_tasks()
    image_url = f"/images/{admin_client.get(f'/jobs/{first_job["id"]}').json()['images'][0]['id']}"
    footprint = admin_client.get(image_url).json()["footprint"]
    area_m2 = admin_client.get(f"/surveys/{first_job['survey_id']}/coverage").json()["placed_m2"]

    submit_job(admin_client, photos[3:], survey="slope")
    runner = Runner(context, HANDLERS)
    while runner.run_next_task():
        assert admin_client.get(image_url).json()["status"] == "done"
    assert count_runs(context) == PHOTO_COUNT
    assert admin_client.get(image_url).json()["footprint"] != footprint
    assert admin_client.get(f"/surveys/{first_job['survey_id']}/coverage").json()["placed_m2"] > area_m2


def test_registration_is_repeated_if_neighbour_arrives_while_it_runs(
    admin_client, red_patch_model, run_tasks, photos
):
    def register_with_late_arrival(context, task):
        save = HANDLERS["register"].run(context, task)
        if late_photos:
            submit_job(admin_client, [late_photos.pop()], survey="slope")
            run_tasks()
        return save

    late_photos = [photos[2]]
    job = submit_job(admin_client, photos[:1], survey="slope")
    run_tasks(HANDLERS | {"register": replace(HANDLERS["register"], run=register_with_late_arrival)})
    assert admin_client.get(f"/jobs/{job['id']}").json()["images"][0]["gsd_source"] == "measured"


def test_damaged_photo_fails_without_affecting_its_neighbours(
    admin_client, red_patch_model, run_tasks, photos
):
    job = submit_job(admin_client, [*photos[:3], ("cut.jpg", photos[3].read_bytes()[:20_000])])
    run_tasks()
    images = admin_client.get(f"/jobs/{job['id']}").json()["images"]
    assert [(image["status"], image["gsd_source"]) for image in images[:3]] == [("done", "measured")] * 3
    assert images[3]["status"] == "failed" and "cut.jpg" in images[3]["error"]


def test_measurement_outlives_deleted_neighbours(admin_client, red_patch_model, run_tasks, photos):
    first_job, second_job = (
        submit_job(admin_client, part, survey="slope") for part in (photos[:1], photos[1:])
    )
    run_tasks()
    admin_client.delete(f"/jobs/{second_job['id']}").raise_for_status()
    admin_client.post(f"/jobs/{first_job['id']}/move", json={"survey": "ridge"}).raise_for_status()
    run_tasks()
    assert admin_client.get(f"/jobs/{first_job['id']}").json()["images"][0]["gsd_source"] == "measured"


def test_post_registration_measures_photos_that_were_stored_unregistered(
    context, admin_client, red_patch_model, run_tasks, flight, photos, monkeypatch
):
    # Version 0.1.0 stored no camera priors.
    with monkeypatch.context() as patch:
        patch.setattr("wiltwatch_worker.handlers.images.resolve_camera_prior", lambda *_: None)
        survey_url = f"/surveys/{submit_job(admin_client, photos)['survey_id']}"
        run_tasks()
    tree = fetch_all_items(admin_client, f"{survey_url}/trees")[0]
    admin_client.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"}).raise_for_status()
    counts = {"photos": 4, "measured": 0, "unconfirmed": 4, "unregistered": 4}
    assert admin_client.get(f"{survey_url}/registration").json() == counts

    response = admin_client.post(f"{survey_url}/registration")
    assert (response.status_code, response.json()) == (202, {"queued": 4})
    run_tasks()
    counts = {"photos": 4, "measured": 4, "unconfirmed": 0, "unregistered": 0}
    assert admin_client.get(f"{survey_url}/registration").json() == counts
    trees = fetch_all_items(admin_client, f"{survey_url}/trees")
    assert [item["number"] for item in trees if item["status"] == "confirmed"] == [tree["number"]]
    assert len(trees) == len(np.unique(np.concatenate([photo.tree_indices for photo in flight.photos])))
    assert (compute_tree_errors_m(flight, trees) <= [item["accuracy_m"] for item in trees]).all()


def test_detect_command_writes_one_measured_record_for_each_tree(flight, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(Model, "load", lambda _: RedPatchModel())
    output_path = tmp_path / "trees.geojson"
    result = CliRunner().invoke(cli, ["detect", *map(str, photos), "--trees", "--output", str(output_path)])
    assert result.exit_code == 0, result.output
    trees = [feature["properties"] for feature in json.loads(output_path.read_text())["features"]]
    true_trees = np.concatenate([photo.tree_indices for photo in flight.photos])
    assert len(trees) == len(np.unique(true_trees))
    assert min(tree["view_count"] for tree in trees) >= 3
    assert {item["position_source"] for tree in trees for item in tree["detections"]} == {"pose_measured"}
    assert np.median(compute_tree_errors_m(flight, trees)) < 4


def test_moved_job_measures_lone_photo_of_target_survey(admin_client, red_patch_model, run_tasks, photos):
    lone_job, moved_job = (
        submit_job(admin_client, photos[:1], survey="slope"),
        submit_job(admin_client, photos[2:3], survey="ridge"),
    )
    run_tasks()
    admin_client.post(f"/jobs/{moved_job['id']}/move", json={"survey": "slope"}).raise_for_status()
    run_tasks()
    assert admin_client.get(f"/jobs/{lone_job['id']}").json()["images"][0]["gsd_source"] == "measured"
