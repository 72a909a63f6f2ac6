import pytest
import rasterio

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import (
    DJI_XMP_ATTRIBUTES,
    LAT,
    LON,
    make_test_image,
    make_xmp,
    write_flat_dem,
    write_jpeg,
    write_tiff,
)
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner

CROWN_BOXES = [(100, 80, 124, 104), (130, 90, 154, 114), (400, 300, 424, 324)]


def make_shifted_image(dx, dy):
    return make_test_image(boxes=[(x0 + dx, y0 + dy, x1 + dx, y1 + dy) for x0, y0, x1, y1 in CROWN_BOXES])


@pytest.mark.parametrize("with_elevation", [False, True])
def test_job_is_done_only_after_photos_and_mosaic_are_linked(
    context, admin_client, red_patch_model, tmp_path, with_elevation
):
    """The three images have the same georeference, at 1/6 m per pixel, with errors of up to 4 m."""
    east, north = 1 / 6 / 89_870, 1 / 6 / 110_960
    transform = rasterio.Affine(east, 0, LON - 300 * east, 0, -north, LAT + 200 * north)
    files = [
        write_jpeg(
            tmp_path / "a.jpg",
            make_shifted_image(0, 0),
            tags=make_xmp(DJI_XMP_ATTRIBUTES),
            gps=True,
            altitude=600.0,
        ),
        write_jpeg(
            tmp_path / "b.jpg",
            make_shifted_image(22, 8),
            tags=make_xmp(DJI_XMP_ATTRIBUTES),
            gps=True,
            altitude=600.0,
        ),
        write_tiff(tmp_path / "c.tif", make_shifted_image(10, -12), crs="EPSG:4326", transform=transform),
    ]
    job = submit_job(admin_client, files + [write_flat_dem(tmp_path / "ground.tif", 500)] * with_elevation)

    runner = Runner(context, HANDLERS)
    while admin_client.get(f"/jobs/{job['id']}").json()["status"] != "done":
        assert runner.run_next_task()

    detections = fetch_all_items(admin_client, f"/jobs/{job['id']}/detections")
    trees = fetch_all_items(admin_client, f"/surveys/{job['survey_id']}/trees")
    assert [tree["number"] for tree in trees] == [1, 2, 3]
    tree_ids_by_image = [
        [
            detection["tree_id"]
            for detection in sorted(detections, key=lambda d: d["box"])
            if detection["image_name"] == file.name
        ]
        for file in files
    ]
    assert tree_ids_by_image[0] == tree_ids_by_image[1] == tree_ids_by_image[2]
    assert sorted(tree_ids_by_image[0]) == sorted(tree["id"] for tree in trees)


@pytest.mark.both_databases
def test_job_is_not_done_while_rerun_detection_has_no_tree(
    context, admin_client, red_patch_model, run_tasks, tmp_path
):
    photos = [
        write_jpeg(
            tmp_path / f"{n}.jpg", make_shifted_image(n, 0), tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True
        )
        for n in (0, 8)
    ]
    red_patch_model.detect, detect = (
        lambda *args, **kwargs: detect(*args, **kwargs)[:0],
        red_patch_model.detect,
    )
    first_job = submit_job(admin_client, photos)
    run_tasks()
    # The rerun triggered by the position list detects crowns that the first run did not.
    red_patch_model.detect = detect
    sidecar_job = submit_job(
        admin_client, [("pos.csv", b"name,lon,lat\n0.jpg,120.5001,36.25\n8.jpg,120.5001,36.25\n")]
    )

    runner, saw_unlinked = Runner(context, HANDLERS), False
    while runner.run_next_task():
        detections = fetch_all_items(admin_client, f"/jobs/{first_job['id']}/detections")
        statuses = [
            admin_client.get(f"/jobs/{job['id']}").json()["status"] for job in (first_job, sidecar_job)
        ]
        if any(detection["tree_id"] is None for detection in detections):
            saw_unlinked = True
            assert "done" not in statuses
    assert saw_unlinked and len(detections) == 6 and statuses == ["done", "done"]
