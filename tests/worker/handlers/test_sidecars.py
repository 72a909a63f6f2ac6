import numpy as np
import pytest
import rasterio
from sqlalchemy import func, select

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import (
    DJI_XMP_ATTRIBUTES,
    LAT,
    LON,
    UTM_PROFILE,
    compute_east_north_offset,
    make_test_image,
    make_xmp,
    write_flat_dem,
    write_jpeg,
    write_tiff,
)
from wiltwatch_app.db.images import Run

pytestmark = pytest.mark.usefixtures("red_patch_model")

# The red patch, seen from 100 m up with the image's top to the north.
PATCH_M = pytest.approx((124 / 6, 96 / 6), abs=0.1)
WORLD_FILE = ("a.jgw", b"0.1\n0\n0\n-0.1\n499957.65\n4000010.35\n")


def make_position_list(*photos, lon=120.5):
    rows = "".join(f"{photo},{lon:.6f},36.250000,100,0,0,0\n" for photo in photos)
    return "positions.csv", f"name,lon,lat,agl,yaw,pitch,roll\n{rows}".encode()


@pytest.fixture
def job_runner(run_tasks):
    def run_job(client, *files, **fields):
        job = submit_job(client, files, survey="North slope", **fields)
        run_tasks()
        return client.get(f"/jobs/{job['id']}").json()

    return run_job


@pytest.fixture
def photo(tmp_path):
    return write_jpeg(tmp_path / "a.jpg")


@pytest.fixture
def same_name_photo(tmp_path):
    return write_jpeg(tmp_path / "second card" / "a.jpg", make_test_image(boxes=[(100, 100, 148, 148)]))


def list_detections(client, job):
    return fetch_all_items(client, f"/jobs/{job['id']}/detections")


def get_detection_offset_m(client, job):
    [detection] = list_detections(client, job)
    return detection["lon"] and compute_east_north_offset(detection["lon"], detection["lat"])


def get_sidecar_error(job):
    return job["side_files"][0]["error"]


def test_position_list_in_same_job_georeferences_photos_in_one_run(db, station_client, job_runner, photo):
    assert (
        get_detection_offset_m(
            station_client, job_runner(station_client, photo, make_position_list("A.JPG", "b.jpg"))
        )
        == PATCH_M
    )
    assert db.scalar(select(func.count(Run.id))) == 1


@pytest.mark.both_databases
def test_later_position_list_reprocesses_photo_and_keeps_tree_and_verdict(
    station_client, reviewer_client, job_runner, photo
):
    job = job_runner(station_client, photo)
    [before] = list_detections(station_client, job)
    reviewer_client.post(
        f"/trees/{before['tree_id']}/verdicts", json={"decision": "confirmed"}
    ).raise_for_status()
    assert job_runner(station_client, make_position_list("a"))["status"] == "done"
    [after] = list_detections(station_client, job)
    [tree] = fetch_all_items(reviewer_client, f"/surveys/{job['survey_id']}/trees")
    assert after["id"] != before["id"]
    assert (tree["id"], tree["number"], tree["status"]) == (before["tree_id"], 1, "confirmed")
    assert compute_east_north_offset(tree["lon"], tree["lat"]) == PATCH_M


def test_position_list_creates_new_run_only_when_changed(db, station_client, job_runner, photo):
    job = job_runner(station_client, photo, make_position_list("a.jpg", lon=120.6))
    job_runner(station_client, make_position_list("a.jpg", lon=120.6))
    assert db.scalar(select(func.count(Run.id))) == 1
    job_runner(station_client, make_position_list("a.jpg"))
    assert get_detection_offset_m(station_client, job) == PATCH_M


@pytest.mark.both_databases
def test_earlier_position_list_binds_only_to_first_matching_photo(
    station_client, job_runner, photo, same_name_photo
):
    job_runner(station_client, make_position_list("a.jpg"))
    assert get_detection_offset_m(station_client, job_runner(station_client, photo)) == PATCH_M
    assert get_detection_offset_m(station_client, job_runner(station_client, same_name_photo)) is None


def test_position_list_with_ambiguous_photo_name_fails(station_client, job_runner, photo, same_name_photo):
    first, second = job_runner(station_client, photo), job_runner(station_client, same_name_photo)
    late_job = job_runner(station_client, make_position_list("a.jpg"))
    assert late_job["status"] == "failed" and "2 different images are named a.jpg" in get_sidecar_error(
        late_job
    )
    assert (
        get_detection_offset_m(station_client, first) is None
        and get_detection_offset_m(station_client, second) is None
    )
    # Uploaded again with its photo, the position list is unambiguous.
    job_runner(station_client, photo, make_position_list("a.jpg"))
    assert (
        get_detection_offset_m(station_client, first) == PATCH_M
        and get_detection_offset_m(station_client, second) is None
    )


def test_earlier_position_list_is_ignored_for_two_same_name_photos(
    station_client, job_runner, photo, same_name_photo
):
    job_runner(station_client, make_position_list("a.jpg"))
    job = job_runner(station_client, photo, same_name_photo)
    assert [detection["lon"] for detection in list_detections(station_client, job)] == [None, None]
    assert "2 different images" in job["images"][0]["note"]


def test_position_list_with_photos_does_not_move_photos_of_other_jobs(
    station_client, job_runner, same_name_photo, tmp_path
):
    first = job_runner(station_client, write_jpeg(tmp_path / "b.jpg", gps=True), make_position_list("b.jpg"))
    assert (
        get_detection_offset_m(
            station_client,
            job_runner(station_client, same_name_photo, make_position_list("a.jpg", "b.jpg", lon=120.6)),
        )[0]
        > 8000
    )
    assert get_detection_offset_m(station_client, first) == PATCH_M


@pytest.mark.both_databases
def test_position_list_is_reverted_when_same_name_photo_is_uploaded(
    station_client, reviewer_client, job_runner, photo, same_name_photo, tmp_path
):
    first = job_runner(station_client, photo, make_position_list("a.jpg"))
    tree = f"/trees/{list_detections(station_client, first)[0]['tree_id']}"
    reviewer_client.post(f"{tree}/verdicts", json={"decision": "confirmed"}).raise_for_status()
    job_runner(station_client, make_position_list("a.jpg", lon=120.6))
    second = job_runner(station_client, same_name_photo)
    assert (
        get_detection_offset_m(station_client, first) == PATCH_M
        and get_detection_offset_m(station_client, second) is None
    )
    for job in (first, second):
        assert (
            "positions.csv was not used"
            in station_client.get(f"/jobs/{job['id']}").json()["images"][0]["note"]
        )
    job_runner(station_client, same_name_photo, make_position_list("a.jpg", lon=120.6))
    job_runner(station_client, tmp_path / "a.jpg", crs="EPSG:4326")
    assert (
        get_detection_offset_m(station_client, first) == PATCH_M
        and get_detection_offset_m(station_client, second)[0] > 8000
    )
    assert reviewer_client.get(tree).json()["status"] == "confirmed"


def test_position_list_far_from_exif_gps_is_rejected_unless_in_same_job(station_client, job_runner, tmp_path):
    photo = write_jpeg(tmp_path / "a.jpg", tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True)
    # The position list is parsed before the photo is inspected.
    first = submit_job(station_client, [photo], survey="North slope")
    assert "would move a.jpg by 8,9" in get_sidecar_error(
        job_runner(station_client, make_position_list("a.jpg", lon=120.6))
    )
    assert get_detection_offset_m(station_client, first) == PATCH_M
    job_runner(station_client, make_position_list("a.jpg", lon=120.5002))
    assert get_detection_offset_m(station_client, first) == pytest.approx((124 / 6 + 18, 96 / 6), abs=0.1)
    job_runner(station_client, photo, make_position_list("a.jpg", lon=120.6))
    assert get_detection_offset_m(station_client, first)[0] > 8000


@pytest.mark.both_databases
def test_standalone_position_list_with_large_shift_and_unknown_photos_is_rejected(
    station_client, job_runner, photo
):
    first = job_runner(station_client, photo, make_position_list("a.jpg"))
    assert "another card" in get_sidecar_error(
        job_runner(station_client, make_position_list("a.jpg", "b.jpg", lon=120.6))
    )
    assert get_detection_offset_m(station_client, first) == PATCH_M
    assert (
        get_sidecar_error(job_runner(station_client, make_position_list("a.jpg", "b.jpg", lon=120.5001)))
        is None
    )


@pytest.mark.parametrize("with_others", [False, True])
def test_world_file_is_reverted_when_same_name_photo_is_uploaded(
    with_others, station_client, job_runner, photo, same_name_photo
):
    first = job_runner(station_client, photo, WORLD_FILE, crs="EPSG:32651")
    before = get_detection_offset_m(station_client, first)
    shifted_world_file = WORLD_FILE[1].replace(b"4000010", b"4005010")
    job_runner(
        station_client,
        ("a.jgw", shifted_world_file),
        *[("b.jgw", shifted_world_file)] * with_others,
        crs="EPSG:32650",
    )
    assert (get_detection_offset_m(station_client, first) == before) == with_others
    job_runner(station_client, same_name_photo)
    assert get_detection_offset_m(station_client, first) == before


@pytest.mark.both_databases
def test_reviewer_position_list_conflicts_only_with_uploads_of_photo_owner(
    station_client, create_role_client, reviewer_client, job_runner, photo, same_name_photo, tmp_path
):
    first = job_runner(station_client, photo, make_position_list("a.jpg"))
    job_runner(reviewer_client, make_position_list("a.jpg", lon=120.6))
    job_runner(
        create_role_client("station", "other"),
        write_jpeg(tmp_path / "other" / "a.jpg", make_test_image(boxes=[])),
    )
    assert get_detection_offset_m(station_client, first)[0] > 8000
    job_runner(station_client, same_name_photo)
    assert get_detection_offset_m(station_client, first) == PATCH_M


def test_small_position_correction_persists_after_same_name_upload(
    station_client, job_runner, photo, same_name_photo
):
    first = job_runner(station_client, photo, make_position_list("a.jpg", lon=120.5001))
    job_runner(station_client, make_position_list("a.jpg"))
    job_runner(station_client, same_name_photo)
    assert get_detection_offset_m(station_client, first) == PATCH_M


def test_large_position_correction_persists_after_same_name_upload_with_list(
    station_client, job_runner, photo, same_name_photo
):
    first = job_runner(station_client, photo, make_position_list("a.jpg", lon=120.7))
    job_runner(station_client, make_position_list("a.jpg"))
    job_runner(station_client, same_name_photo, make_position_list("a.jpg", lon=120.6))
    job_runner(station_client, photo, crs="EPSG:4326")
    assert get_detection_offset_m(station_client, first) == PATCH_M


def test_invalid_position_list_does_not_fail_job(station_client, job_runner, photo):
    job = job_runner(station_client, photo, ("notes.txt", b"Wind from the west."))
    assert job["status"] == "done" and "notes.txt has no header row" in get_sidecar_error(job)


def test_world_file_applies_once_later_job_supplies_crs(station_client, job_runner, photo):
    job = job_runner(station_client, photo, WORLD_FILE)
    assert "crs" in job["images"][0]["note"]
    job_runner(station_client, WORLD_FILE, crs="EPSG:32651")
    [detection] = list_detections(station_client, job)
    # The patch is at 500,000 east, on the zone's central meridian, and 4,000,000 north.
    assert (detection["lon"], detection["lat"]) == pytest.approx((123, 36.144718), abs=1e-6)


def test_gsd_override_creates_new_run(station_client, job_runner, photo):
    job_runner(station_client, photo)
    [image] = job_runner(station_client, photo, gsd="0.05")["images"]
    assert (image["gsd_m"], image["gsd_source"]) == (0.05, "given") and "assumed" not in image["note"]


@pytest.mark.both_databases
def test_position_override_is_forbidden_for_other_station_and_allowed_for_reviewer(
    station_client, create_role_client, reviewer_client, job_runner, photo
):
    job, other = (
        job_runner(station_client, photo, make_position_list("a.jpg")),
        create_role_client("station", "other"),
    )
    assert "another sender" in get_sidecar_error(job_runner(other, make_position_list("a.jpg", lon=120.6)))
    resubmitted_job = job_runner(other, photo, make_position_list("a.jpg", lon=120.6), gsd="0.5")
    assert (
        "another sender" in get_sidecar_error(resubmitted_job)
        and resubmitted_job["images"][0]["gsd_source"] == "camera_height"
    )
    assert get_detection_offset_m(station_client, job) == PATCH_M
    job_runner(reviewer_client, make_position_list("a.jpg", lon=120.6))
    assert get_detection_offset_m(station_client, job)[0] > 8000


def test_earlier_position_list_from_other_station_is_ignored(
    station_client, create_role_client, job_runner, photo
):
    job_runner(create_role_client("station", "other"), make_position_list("a.jpg"))
    assert get_detection_offset_m(station_client, job_runner(station_client, photo)) is None


@pytest.mark.both_databases
def test_later_dem_moves_trees_and_is_not_replaced_by_other_station(
    station_client, create_role_client, job_runner, tmp_path
):
    tags = make_xmp(DJI_XMP_ATTRIBUTES.replace('drone-dji:RelativeAltitude="+100.0"', ""))
    job = job_runner(station_client, write_jpeg(tmp_path / "a.jpg", tags=tags, gps=True, altitude=350.0))
    assert get_detection_offset_m(station_client, job) == pytest.approx((0, 0), abs=0.01)
    job_runner(station_client, write_flat_dem(tmp_path / "dsm.tif", 250))
    assert get_detection_offset_m(station_client, job) == PATCH_M
    higher_dem = write_flat_dem(tmp_path / "higher.tif", 300)
    job_runner(create_role_client("station", "other"), higher_dem)
    assert get_detection_offset_m(station_client, job) == PATCH_M
    job_runner(station_client, higher_dem)
    assert get_detection_offset_m(station_client, job) == pytest.approx((62 / 6, 48 / 6), abs=0.1)


@pytest.mark.both_databases
def test_station_dem_applies_to_own_photos_and_reviewer_dem_to_all(
    station_client, create_role_client, reviewer_client, job_runner, tmp_path
):
    other, higher_dem = create_role_client("station", "other"), write_flat_dem(tmp_path / "dsm.tif", 300)
    tags = {"tags": make_xmp(DJI_XMP_ATTRIBUTES), "gps": True, "altitude": 400.0}
    job = job_runner(
        station_client,
        write_jpeg(
            tmp_path / "a.jpg", **tags | {"tags": make_xmp(DJI_XMP_ATTRIBUTES.replace("+100.0", "+50"))}
        ),
    )
    before = get_detection_offset_m(station_client, job)
    [sidecar] = job_runner(other, higher_dem)["side_files"]
    assert (
        get_detection_offset_m(station_client, job) == before
        and "only this station's photos" in sidecar["note"]
    )
    assert (
        job_runner(other, write_jpeg(tmp_path / "b.jpg", make_test_image(boxes=[]), **tags))["images"][0][
            "id"
        ]
        == 2
    )
    sources = [reviewer_client.get(f"/images/{n}/locate?x=1&y=1").json()["position_source"] for n in (1, 2)]
    assert sources == ["pose_level_ground", "pose_elevation_model"]
    job_runner(reviewer_client, higher_dem)
    assert reviewer_client.get("/images/1/locate?x=1&y=1").json()["position_source"] == "pose_elevation_model"
    assert "reviewer or an admin" in get_sidecar_error(
        job_runner(other, write_flat_dem(tmp_path / "dsm2.tif", 250))
    )


@pytest.mark.parametrize(
    ("name", "min_value", "is_dem"),
    [
        ("flight 2.tif", 18, False),
        ("flight 2.tif", 291, False),
        ("terrain_thermal_ir.tif", 120, False),
        ("flight 2.tif", 120, True),
        ("coast_DSM.tif", 18, True),
    ],
)
def test_detect_file_kind_distinguishes_thermal_raster_from_dem(
    name, min_value, is_dem, station_client, job_runner, tmp_path
):
    values = np.linspace(min_value, min_value + 25, 200 * 200, dtype=np.float32).reshape(200, 200)
    path = write_tiff(tmp_path / name, values, **UTM_PROFILE)
    job = job_runner(station_client, path)
    assert [file["kind"] for file in job["side_files"]] == ["elevation"] * is_dem
    assert all("DSM" in image["error"] for image in job["images"])
    declared = station_client.post("/jobs", files={"elevation": (name, path.read_bytes())}).json()
    assert declared["side_files"][0]["kind"] == "elevation"


def test_read_elevation_rejects_vegetation_index(station_client, job_runner, tmp_path):
    tags = make_xmp(DJI_XMP_ATTRIBUTES.replace('drone-dji:RelativeAltitude="+100.0"', ""))
    photo = write_jpeg(tmp_path / "a.jpg", tags=tags, gps=True, altitude=350.0)
    job = job_runner(station_client, photo, write_flat_dem(tmp_path / "dsm.tif", 250))
    index = np.linspace(-0.2, 0.9, 200 * 200, dtype=np.float32).reshape(200, 200)
    corner = rasterio.Affine(2e-5, 0, LON - 2e-3, 0, -2e-5, LAT + 2e-3)
    later_job = job_runner(
        station_client, write_tiff(tmp_path / "ndvi.tif", index, crs="EPSG:4326", transform=corner)
    )
    assert get_detection_offset_m(station_client, job) == PATCH_M
    assert "vegetation index" in get_sidecar_error(later_job)


def test_position_list_applies_to_photo_with_cancelled_second_run(station_client, job_runner, photo):
    job = job_runner(station_client, photo)
    second_job = submit_job(station_client, [photo], survey="North slope", gsd="0.05")
    station_client.post(f"/jobs/{second_job['id']}/cancel").raise_for_status()
    job_runner(station_client, make_position_list("a.jpg"))
    assert get_detection_offset_m(station_client, job) == PATCH_M
