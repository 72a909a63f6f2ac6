import numpy as np
import pytest
from pyproj import Geod
from shapely.geometry import shape
from sqlalchemy import func, select

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import (
    DJI_XMP_ATTRIBUTES,
    UTM_PROFILE,
    compute_east_north_offset,
    make_test_image,
    make_xmp,
    write_jpeg,
    write_oriented_jpeg,
    write_tiff,
)
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.images import Image, Run, RunBlock
from wiltwatch_app.tasks import leases
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner

pytestmark = pytest.mark.usefixtures("red_patch_model")

BOX = [400, 80, 448, 128]
# On the corner of four blocks, and within one.
CROWNS = [(620, 620, 660, 660), (1000, 200, 1040, 250)]


def get_job_and_detections(client, job):
    return client.get(f"/jobs/{job['id']}").json(), fetch_all_items(client, f"/jobs/{job['id']}/detections")


@pytest.fixture
def mosaic(tmp_path, monkeypatch):
    """Four blocks, with no data in the western 32 of its 128 metres."""
    monkeypatch.setattr("wiltwatch_models.inference.tiling.BLOCK_PX", 1024)
    pixels = make_test_image(1280, 1280, CROWNS)
    pixels[:, :320] = 255
    return write_tiff(tmp_path / "mosaic.tif", pixels, nodata=255, **UTM_PROFILE)


@pytest.mark.both_databases
def test_job_fails_only_invalid_files_and_georeferences_valid_photo(station_client, run_tasks, tmp_path):
    photo = write_jpeg(tmp_path / "good.jpg", tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True)
    black_tiff = write_tiff(tmp_path / "black.tif", np.zeros((90, 90, 3), np.uint8), **UTM_PROFILE)
    job = submit_job(
        station_client, [("empty.jpg", b""), ("cut.jpg", photo.read_bytes()[:-900]), black_tiff, photo]
    )
    run_tasks()
    job, [detection] = get_job_and_detections(station_client, job)
    assert (job["status"], job["failed_images"]) == ("done", 3)
    for image, cause in zip(job["images"], ("is empty", "is damaged", "has no valid pixels"), strict=False):
        assert image["error"].startswith(f"{image['name']} {cause}")
    assert detection["box"] == BOX and shape(detection["mask"]).bounds == tuple(BOX)
    assert detection["tree_id"]
    assert compute_east_north_offset(detection["lon"], detection["lat"]) == pytest.approx(
        (124 / 6, 96 / 6), abs=0.05
    )


def test_job_reports_unknown_resolution(station_client, run_tasks, tmp_path):
    job = submit_job(station_client, [write_jpeg(tmp_path / "a.jpg")])
    run_tasks()
    job, [detection] = get_job_and_detections(station_client, job)
    [image] = job["images"]
    assert (image["gsd_m"], image["gsd_source"]) == (0.08, "assumed")
    assert "searched at several scales" in image["note"]
    assert detection["lon"] is None


def test_detect_blocks_returns_same_box_for_all_exif_orientations(station_client, run_tasks, tmp_path):
    job = submit_job(
        station_client,
        [
            write_oriented_jpeg(tmp_path / f"{orientation}.jpg", make_test_image(), orientation)
            for orientation in range(1, 9)
        ],
    )
    run_tasks()
    assert [detection["box"] for detection in get_job_and_detections(station_client, job)[1]] == [BOX] * 8


@pytest.mark.both_databases
def test_detect_blocks_completes_out_of_order_with_increasing_progress(
    context, db, station_client, run_tasks, mosaic
):
    job = submit_job(station_client, [mosaic])
    Runner(context, HANDLERS).run_next_task()
    claimed_bundles = [leases.claim_tasks(context, HANDLERS, f"worker {number}") for number in range(4)]
    progress = []
    for [task] in reversed(claimed_bundles):
        assert leases.complete_tasks(context, [task], HANDLERS[task.kind].run(context, task))
        report, detections = get_job_and_detections(station_client, job)
        progress.append(report["progress"])
        assert not detections
    assert progress == sorted(set(progress)) and progress[-1] < 1
    run_tasks()
    report, detections = get_job_and_detections(station_client, job)
    assert report["status"] == "done"
    assert sorted(tuple(detection["box"]) for detection in detections) == CROWNS
    assert db.scalar(select(func.count()).select_from(RunBlock)) == 0


def test_finish_runs_excludes_nodata_from_footprint(db, station_client, run_tasks, mosaic):
    submit_job(station_client, [mosaic])
    run_tasks()
    area_m2, _ = Geod(ellps="WGS84").geometry_area_perimeter(shape(db.scalars(select(Run)).one().ground))
    assert area_m2 == pytest.approx(96 * 128, rel=0.02)


def test_failed_mosaic_keeps_footprint_and_retry_reuses_finished_blocks(
    db, station_client, run_tasks, mosaic, red_patch_model, monkeypatch
):
    detect = red_patch_model.detect

    def fail_third_block(*arguments):
        if len(red_patch_model.requested_blocks) == 2:
            raise InvalidInputError("mosaic.tif could not be read.")
        return detect(*arguments)

    monkeypatch.setattr(red_patch_model, "detect", fail_third_block)
    job = submit_job(station_client, [mosaic])
    run_tasks()
    image = db.scalars(select(Image)).one()
    assert (image.status, image.current_run_id) == ("failed", None) and image.footprint
    monkeypatch.setattr(red_patch_model, "detect", detect)
    station_client.post(f"/jobs/{job['id']}/retry").raise_for_status()
    run_tasks()
    assert len(get_job_and_detections(station_client, job)[1]) == 2
    assert len(red_patch_model.requested_blocks) == 4


def test_inspect_images_writes_tiled_copy_of_wide_striped_mosaic(
    context, station_client, run_tasks, tmp_path
):
    job = submit_job(
        station_client,
        [write_tiff(tmp_path / "a.tif", make_test_image(8000, 200), compress="lzw", **UTM_PROFILE)],
    )
    run_tasks()
    report, [detection] = get_job_and_detections(station_client, job)
    assert detection["box"] == BOX
    assert (context.storage.get_derived_directory(report["images"][0]["id"]) / "tiled.tif").exists()
