import json

import numpy as np
import pytest
from shapely.geometry import shape

from testing.deployment import fetch_all_items


def make_polygon(*points):
    return {"type": "Polygon", "coordinates": [[*points, points[0]]]}


@pytest.mark.both_databases
def test_post_tree_confirms_tree_and_is_idempotent(reviewer_client, row_factory):
    image = row_factory.create_image(gsd_m=0.1)
    body = {"id": "a", "box": [10, 10, 50, 50], "mask": make_polygon([10, 10], [50, 10], [50, 50])}

    first, repeat = (reviewer_client.post(f"/images/{image.id}/trees", json=body) for _ in range(2))

    assert (first.status_code, repeat.json()) == (201, first.json())
    [tree] = fetch_all_items(reviewer_client, f"/surveys/{image.survey_id}/trees")
    assert (tree["status"], tree["score"], tree["crown_area_m2"]) == ("confirmed", None, pytest.approx(8))
    conflict_response = reviewer_client.post(
        f"/images/{image.id}/trees", json={"id": "a", "box": [90, 90, 120, 120]}
    )
    assert conflict_response.status_code == 409


@pytest.mark.both_databases
def test_post_correction_leaves_detection_unchanged(reviewer_client, row_factory):
    model_mask = make_polygon([100, 100], [150, 100], [150, 150])
    image = row_factory.create_image()
    tree, job = row_factory.create_tree(image, mask=model_mask), row_factory.create_job(image)
    body = {
        "image_id": image.id,
        "box": [90, 90, 160, 160],
        "mask": make_polygon([0, 90], [160, 90], [160, 500], [0, 500]),
    }

    [view] = reviewer_client.post(f"/trees/{tree.id}/corrections", json=body).json()["views"]

    assert (view["box"], view["edited"], shape(view["mask"]).area) == ([90, 90, 160, 160], True, 70 * 70)
    [detection] = fetch_all_items(reviewer_client, f"/jobs/{job.id}/detections")
    assert (detection["box"], detection["mask"]) == ([100, 100, 150, 150], model_mask)
    [correction] = reviewer_client.get(f"/trees/{tree.id}/corrections").json()["items"]
    assert (correction["author"], correction["drawn"], correction["added"]) == ("reviewer", True, False)


def test_post_tree_keeps_both_lobes_of_self_intersecting_mask(reviewer_client, row_factory):
    self_intersecting = make_polygon([0, 0], [40, 40], [40, 0], [0, 40])
    response = reviewer_client.post(
        f"/images/{row_factory.create_image().id}/trees",
        json={"box": [0, 0, 40, 40], "mask": self_intersecting},
    )
    assert shape(response.json()["views"][0]["mask"]).area == pytest.approx(800)


@pytest.mark.parametrize(
    ("crown", "cause"),
    [
        ({"box": [50, 50, 10, 10]}, "at least 2 by 2 pixels"),
        ({"box": [2000, 0, 2050, 50]}, "1000 by 1000"),
        ({"box": [0, 0, 1000, 50]}, "80 m wide"),
        ({"box": [0, 0, 50, 50], "mask": make_polygon([60, 60], [90, 60], [90, 90])}, "encloses nothing"),
        ({"box": [0, 0, 50, 50], "mask": make_polygon([1, 1], [2, 2], [3, 3])}, "encloses nothing"),
    ],
)
def test_post_tree_rejects_invalid_crown_with_message(reviewer_client, row_factory, crown, cause):
    response = reviewer_client.post(f"/images/{row_factory.create_image().id}/trees", json=crown)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_get_image_trees_filters_by_region(reviewer_client, row_factory):
    image = row_factory.create_image()
    row_factory.create_tree(image, box=(0, 0, 50, 50))
    expected_tree = row_factory.create_tree(image, box=(500, 500, 550, 550))
    assert [
        tree["id"] for tree in fetch_all_items(reviewer_client, f"/images/{image.id}/trees?x0=50&y0=40")
    ] == [expected_tree.id]


def test_checked_area_is_clipped_to_image_and_can_be_deleted(reviewer_client, row_factory):
    url = f"/images/{row_factory.create_image().id}/checked-areas"
    area = reviewer_client.post(url, json={"box": [-20, 100, 5000, 300]}).json()
    assert (area["box"], fetch_all_items(reviewer_client, url)) == ([0, 100, 1000, 300], [area])
    reviewer_client.delete(f"/checked-areas/{area['id']}")
    assert fetch_all_items(reviewer_client, url) == []


def test_post_tree_retry_with_adjusted_crown_corrects_added_tree(reviewer_client, row_factory):
    image = row_factory.create_image()
    first_body = {"id": "a", "box": [10, 10, 50, 50]}
    adjusted_body = {"id": "a", "box": [10, 10, 56, 50], "mask": make_polygon([10, 10], [50, 10], [50, 50])}

    for body in (first_body, adjusted_body, adjusted_body, first_body):
        tree = reviewer_client.post(f"/images/{image.id}/trees", json=body).raise_for_status().json()

    assert (tree["number"], tree["views"][0]["box"]) == (1, adjusted_body["box"])
    corrections = reviewer_client.get(f"/trees/{tree['id']}/corrections").json()["items"]
    assert [correction["added"] for correction in corrections] == [True, False]


@pytest.mark.both_databases
def test_post_correction_rejects_stale_supersedes_unless_shape_is_repeated(create_role_client, row_factory):
    tree = row_factory.create_tree()
    first_client, second_client = (create_role_client("reviewer", name) for name in ("Mei", "Jon"))

    def post_correction(client, x1, supersedes):
        mask = make_polygon([90, 90], [x1, 90], [x1, 160])
        body = {"image_id": tree.image_id, "box": [90, 90, x1, 160], "mask": mask, "supersedes": supersedes}
        return client.post(f"/trees/{tree.id}/corrections", json=body)

    [view] = post_correction(first_client, 160, None).json()["views"]
    assert post_correction(first_client, 160, None).json()["views"] == [view]
    conflict = post_correction(second_client, 170, None)
    assert (conflict.status_code, conflict.json()["fields"]["author_name"]) == (409, "Mei")
    assert post_correction(second_client, 170, view["correction_id"]).json()["views"][0]["box"][2] == 170


def make_circle_points(point_count, jitter_px=0.0):
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    jitter = np.random.default_rng(0).normal(0, jitter_px, (point_count, 2))
    return 250 + 140 * np.column_stack([np.cos(angles), np.sin(angles)]) + jitter


@pytest.mark.parametrize(
    ("rings", "expected_code"),
    [
        ([make_circle_points(4999)], None),
        ([make_circle_points(600, jitter_px=0.8).round()], None),
        ([np.random.default_rng(0).uniform(100, 400, (60, 2))], "outline_tangled"),
        ([np.random.default_rng(0).uniform(100, 400, (4999, 2))], "outline_tangled"),
        ([np.tile([[100, 100], [400, 400]], (2000, 1))], "outline_tangled"),
        ([make_circle_points(49) + index / 10 for index in range(100)], "outline_tangled"),
        ([make_circle_points(4999)] * 2, "outline_too_many_points"),
    ],
)
def test_post_tree_accepts_traced_outline_and_rejects_scribble(
    reviewer_client, row_factory, rings, expected_code
):
    mask = {"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()] for ring in rings]}
    url = f"/images/{row_factory.create_image().id}/trees"
    response = reviewer_client.post(url, json={"box": [100, 100, 400, 400], "mask": mask})
    assert (response.status_code, response.json().get("code")) == (
        422 if expected_code else 201,
        expected_code,
    )


def test_post_tree_rejects_scribble_case(reviewer_client, row_factory, real_data_directory):
    body = json.loads((real_data_directory / "cases/requests/scribble_1000.json").read_text())
    response = reviewer_client.post(f"/images/{row_factory.create_image().id}/trees", json=body)
    assert (response.status_code, response.json()["code"]) == (422, "outline_tangled")
