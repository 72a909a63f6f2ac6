import io
import math
import shutil

import numpy as np
import pytest
from PIL import Image
from shapely.geometry import Point, shape

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import (
    DJI_XMP_ATTRIBUTES,
    GREEN,
    RED,
    UTM_PROFILE,
    compute_east_north_offset,
    make_test_image,
    make_xmp,
    write_jpeg,
    write_oriented_jpeg,
    write_tiff,
)
from wiltwatch_app.imagery.photo import PhotoReader


@pytest.fixture
def process_images(reviewer_client, run_tasks, red_patch_model):
    def submit_and_process_job(*paths):
        job = submit_job(reviewer_client, paths, survey="North slope")
        run_tasks()
        return job, fetch_all_items(reviewer_client, f"/jobs/{job['id']}/detections")

    return submit_and_process_job


@pytest.fixture
def photo_url(process_images, tmp_path):
    job, _ = process_images(
        write_oriented_jpeg(
            tmp_path / "a.jpg", make_test_image(), 6, tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True
        )
    )
    return f"/images/{job['images'][0]['id']}"


def decode_rgba(response):
    return np.asarray(Image.open(io.BytesIO(response.raise_for_status().content)).convert("RGBA"), int)


def find_red_box(pixels):
    rows, columns = np.nonzero(pixels[..., 0] > 125)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def compute_tile_position(detection, zoom):
    """Return the z/x/y path of the map tile that contains `detection`, and its (row, column) in that tile."""
    x = (detection["lon"] + 180) / 360 * 2**zoom
    y = (1 - math.log(math.tan(math.pi / 4 + math.radians(detection["lat"]) / 2)) / math.pi) / 2 * 2**zoom
    return f"{zoom}/{int(x)}/{int(y)}", (int(y % 1 * 256), int(x % 1 * 256))


def test_locate_pixel_returns_ground_position(reviewer_client, photo_url):
    location = reviewer_client.get(f"{photo_url}/locate", params={"x": 600, "y": 200}).json()
    assert compute_east_north_offset(location["lon"], location["lat"]) == pytest.approx((50, 0), abs=0.05)
    # If the canopy is 30 m below the camera rather than the recorded 100 m, the pixel is 35 m off.
    assert location["position_source"] == "pose_level_ground" and 35 < location["accuracy_m"] < 40
    assert reviewer_client.get(f"{photo_url}/locate", params={"x": 601, "y": 0}).status_code == 422


def test_locate_pixel_returns_nulls_without_georeference(reviewer_client, process_images, tmp_path):
    job, _ = process_images(write_jpeg(tmp_path / "a.jpg"))
    location = reviewer_client.get(f"/images/{job['images'][0]['id']}/locate?x=1&y=1").json()
    assert set(location.values()) == {None}
    assert reviewer_client.get(f"/surveys/{job['survey_id']}/footprints").json() == {
        "type": "FeatureCollection",
        "features": [],
    }


def test_locate_pixel_returns_404_for_other_station_image(
    station_client, create_role_client, run_tasks, red_patch_model, tmp_path
):
    job = submit_job(
        station_client, [write_jpeg(tmp_path / "a.jpg", tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True)]
    )
    run_tasks()
    url = f"/images/{job['images'][0]['id']}/locate?x=300&y=200"
    assert station_client.get(url).json()["lon"] == 120.5
    assert create_role_client("station", "other").get(url).status_code == 404


def test_get_crop_returns_409_with_cause_for_unreadable_image(reviewer_client, process_images):
    job, _ = process_images(("a.jpg", b""))
    response = reviewer_client.get(f"/images/{job['images'][0]['id']}/crop?x0=0&y0=0&x1=9&y1=9")
    assert response.status_code == 409 and "a.jpg is empty" in response.json()["detail"]


def test_get_crop_applies_orientation_and_pads_with_black(reviewer_client, photo_url):
    crop = decode_rgba(reviewer_client.get(f"{photo_url}/crop?x0=300&y0=-100&x1=700&y1=300&size=200"))
    assert crop.shape[:2] == (200, 200)
    assert find_red_box(crop) == pytest.approx((50, 90, 74, 114), abs=1)
    assert crop[:40, :, :3].max() < 10 and crop[:, 160:, :3].max() < 10


def test_get_crop_decodes_original_only_once_after_derived_files_are_deleted(
    context, reviewer_client, photo_url, monkeypatch
):
    decode_calls, decode = [], PhotoReader._decode_image
    monkeypatch.setattr(PhotoReader, "_decode_image", lambda *args: decode_calls.append(1) or decode(*args))
    for expected in (0, 1):
        for left in (0, 100, 200):
            reviewer_client.get(f"{photo_url}/crop?x0={left}&y0=0&x1=400&y1=300").raise_for_status()
        assert len(decode_calls) == expected
        shutil.rmtree(context.storage.derived_directory)


def test_large_mosaic_serves_crops_immediately_and_overviews_after_rebuild(
    context, reviewer_client, process_images, run_tasks, tmp_path, monkeypatch
):
    monkeypatch.setattr("wiltwatch_app.tiles.derived_files.SMALL_MOSAIC_PIXELS", 1000)
    job, _ = process_images(
        write_tiff(tmp_path / "a.tif", make_test_image(9000, 200), tiled=True, **UTM_PROFILE)
    )
    url = f"/images/{job['images'][0]['id']}"
    shutil.rmtree(context.storage.derived_directory)
    assert find_red_box(decode_rgba(reviewer_client.get(f"{url}/crop?x0=400&y0=0&x1=600&y1=200"))) == (
        0,
        80,
        48,
        128,
    )
    assert reviewer_client.get(f"{url}/tiles/0/0/0").status_code == 409
    run_tasks()
    assert decode_rgba(reviewer_client.get(f"{url}/tiles/0/0/0"))[1, 100, :3] == pytest.approx(GREEN, abs=25)


def test_get_image_tile_serves_zoom_0_to_max_zoom(reviewer_client, photo_url):
    assert reviewer_client.get(photo_url).json()["max_zoom"] == 2
    assert find_red_box(decode_rgba(reviewer_client.get(f"{photo_url}/tiles/0/0/0"))) == pytest.approx(
        (100, 20, 112, 32), abs=1
    )
    assert find_red_box(decode_rgba(reviewer_client.get(f"{photo_url}/tiles/2/1/0"))) == (144, 80, 192, 128)
    assert [reviewer_client.get(f"{photo_url}/tiles/{tile}").status_code for tile in ("2/3/0", "3/0/0")] == [
        404,
        404,
    ]


@pytest.mark.both_databases
def test_get_map_tile_renders_crown_at_detection_coordinates(reviewer_client, process_images, tmp_path):
    oblique_tags = make_xmp(DJI_XMP_ATTRIBUTES.replace("+0.0", "+35").replace("-90.0", "-65"))
    job, detections = process_images(
        write_jpeg(tmp_path / "a.jpg", tags=oblique_tags, gps=True),
        write_tiff(tmp_path / "b.tif", **UTM_PROFILE),
    )
    footprints = reviewer_client.get(f"/surveys/{job['survey_id']}/footprints").json()["features"]
    for crown, footprint in zip(detections, footprints, strict=True):
        assert shape(footprint["geometry"]).contains(Point(crown["lon"], crown["lat"]))
        for zoom in (18, 22):
            path, pixel_index = compute_tile_position(crown, zoom)
            tile = decode_rgba(reviewer_client.get(f"/surveys/{job['survey_id']}/tiles/{path}"))
            assert tile[pixel_index] == pytest.approx((*RED, 255), abs=15)


def test_get_map_tile_is_transparent_at_nodata_and_updates_etag(reviewer_client, process_images, tmp_path):
    pixels = make_test_image()
    pixels[200:] = 0
    job, [crown] = process_images(write_tiff(tmp_path / "a.tif", pixels, nodata=0, **UTM_PROFILE))
    url = f"/surveys/{job['survey_id']}/tiles/{compute_tile_position(crown, 17)[0]}"
    first_response = reviewer_client.get(url)
    conditional_headers = {"If-None-Match": first_response.headers["ETag"]}
    assert reviewer_client.get(url, headers=conditional_headers).status_code == 304
    process_images(write_tiff(tmp_path / "b.tif", **UTM_PROFILE))
    half_pixel_count, full_pixel_count = (
        np.count_nonzero(decode_rgba(response)[..., 3])
        for response in (first_response, reviewer_client.get(url, headers=conditional_headers))
    )
    assert half_pixel_count == pytest.approx(full_pixel_count / 2, rel=0.15)


def test_get_map_tile_caches_tile_of_many_photos(reviewer_client, process_images, tmp_path, monkeypatch):
    rotated_tags = [make_xmp(DJI_XMP_ATTRIBUTES.replace("+0.0", str(yaw))) for yaw in range(0, 180, 30)]
    job, detections = process_images(
        *(
            write_jpeg(tmp_path / f"{index}.jpg", tags=tags, gps=True)
            for index, tags in enumerate(rotated_tags)
        )
    )
    url = f"/surveys/{job['survey_id']}/tiles/{compute_tile_position(detections[0], 16)[0]}"
    first_response = reviewer_client.get(url)
    assert decode_rgba(first_response)[..., 3].any()
    monkeypatch.delattr("wiltwatch_app.tiles.map_tiles.open_view")
    assert reviewer_client.get(url).content == first_response.content
