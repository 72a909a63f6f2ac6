"""What a job reports about files, or parts of files, that it did not use."""

import numpy as np
import pytest

from testing.deployment import fetch_all_items, submit_job
from tests.synthetic_images import DJI_XMP_ATTRIBUTES, make_xmp, write_jpeg, write_tiff
from wiltwatch_app.imagery.batch_detection import collect_batch
from wiltwatch_app.imagery.georeferencing import MetadataOverrides

pytestmark = pytest.mark.usefixtures("red_patch_model")

BAND_PIXELS = np.arange(64 * 64, dtype=np.uint16).reshape(64, 64)


@pytest.fixture
def run_job(reviewer_client, run_tasks):
    def submit_and_run_job(*files):
        job = submit_job(reviewer_client, files, survey="North slope")
        run_tasks()
        return reviewer_client.get(f"/jobs/{job['id']}").json()

    return submit_and_run_job


def make_position_list(*photo_names, encoding="utf-8"):
    rows = "".join(f"{name},120.500000,36.250000,88\n" for name in photo_names)
    return "positions.csv", f"name,lon,lat,battery\n{rows}".encode(encoding)


def get_note_codes(job):
    return [note["code"] for note in job["side_files"][0]["notes"]]


def test_job_names_unmatched_rows_and_unused_columns(run_job, tmp_path):
    job = run_job(
        write_jpeg(tmp_path / "a.jpg"), make_position_list("a.jpg", "Mação_1.jpg", encoding="cp1252")
    )
    unmatched_note, column_note = job["side_files"][0]["notes"]
    assert (job["side_files"][0]["matched_images"], job["waiting_side_files"]) == (1, 0)
    assert unmatched_note["fields"]["row_count"] == 1 and "o_1.jpg" in unmatched_note["text"]
    assert column_note["fields"]["headings"] == ["battery"]


@pytest.mark.both_databases
def test_list_without_matching_photo_waits_until_its_photos_arrive(reviewer_client, run_job, tmp_path):
    job = run_job(make_position_list("a.jpg", "b.jpg"))
    assert (job["waiting_side_files"], job["side_files"][0]["matched_images"]) == (1, 0)
    assert get_note_codes(job)[0] == "sidecar_matches_none_yet"
    run_job(write_jpeg(tmp_path / "a.jpg"))
    job = reviewer_client.get(f"/jobs/{job['id']}").json()
    assert (job["waiting_side_files"], job["side_files"][0]["matched_images"]) == (0, 1)
    assert job["side_files"][0]["notes"][0]["fields"] == {"count": 1, "image_key": "b.jpg"}


def test_exported_tree_csv_is_refused_and_moves_no_tree(reviewer_client, run_job, tmp_path):
    photo = write_jpeg(tmp_path / "a.jpg", tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True)
    survey_url = f"/surveys/{run_job(photo)['survey_id']}"
    [expected_tree] = fetch_all_items(reviewer_client, f"{survey_url}/trees")
    job = run_job(("trees.csv", reviewer_client.get(f"{survey_url}/exports/csv").content))
    assert (job["status"], job["side_files"][0]["error_info"]["code"]) == (
        "failed",
        "position_list_ground_points",
    )
    assert fetch_all_items(reviewer_client, f"{survey_url}/trees") == [expected_tree]


def test_job_skips_single_bands_of_multispectral_capture(run_job, tmp_path):
    bands = [
        write_tiff(tmp_path / "DJI_0001_MS_G.TIF", BAND_PIXELS),
        write_tiff(
            tmp_path / "reflectance.tif",
            BAND_PIXELS.astype(np.float32),
            prepare=lambda dataset: dataset.set_band_description(1, "Red edge"),
        ),
    ]
    job = run_job(write_jpeg(tmp_path / "DJI_0001_D.JPG"), *bands)
    assert (job["status"], job["image_count"], job["failed_images"]) == ("done", 1, 0)
    assert [file["kind"] for file in job["side_files"]] == ["spectral_band"] * 2
    assert get_note_codes(job) == ["spectral_band_skipped"]


def test_job_fails_greyscale_photo(run_job, tmp_path):
    grey_pixels = np.random.default_rng(0).integers(30, 200, (400, 600, 1), np.uint8).repeat(3, axis=2)
    [image] = run_job(write_jpeg(tmp_path / "a.jpg", grey_pixels))["images"]
    assert (image["status"], image["error_info"]["code"]) == ("failed", "image_no_colour")


def test_collect_batch_warns_of_skipped_band_and_unmatched_row(tmp_path):
    name, content = make_position_list("a.jpg", "b.jpg")
    (tmp_path / name).write_bytes(content)
    paths = [
        write_jpeg(tmp_path / "a.jpg"),
        write_tiff(tmp_path / "a_MS_NIR.TIF", BAND_PIXELS),
        tmp_path / name,
    ]
    batch = collect_batch(paths, MetadataOverrides())
    assert list(batch.images.values()) == ["a.jpg"]
    assert batch.warnings[0].startswith("a_MS_NIR.TIF: Skipped") and "(1): b.jpg" in batch.warnings[1]
