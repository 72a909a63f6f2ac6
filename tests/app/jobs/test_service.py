import errno
import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from wiltwatch_app import storage
from wiltwatch_app.core.roles import Role
from wiltwatch_app.jobs import service as job_service

PHOTO_FILES = {"files": ("a.jpg", b"pixels")}


def read_stored_files(context):
    directories = (context.storage.originals_directory, context.storage.incoming_directory)
    return sorted(
        path.read_bytes() for directory in directories for path in directory.rglob("*") if path.is_file()
    )


def test_submit_job_stores_file_unchanged_under_its_sha256(context, station_client):
    content = os.urandom(3_000_000) + b"\r\n--\r\n"
    response = station_client.post("/jobs", files={"files": ("DJI_0001.JPG", content)})
    assert response.status_code == 202
    assert context.storage.get_original_path(hashlib.sha256(content).hexdigest()).read_bytes() == content
    assert read_stored_files(context) == [content]
    job = station_client.get(response.headers["Location"]).json()
    assert (job["status"], job["progress"], job["failed_images"]) == ("queued", 0, 0)


@pytest.mark.both_databases
def test_submit_job_deduplicates_identical_files_within_survey(post_job, station_client, list_tasks):
    first_job = post_job("a.jpg", survey="North")
    files = [("files", (name, b"a.jpg")) for name in ("copy.jpg", "again.jpg")]
    second_job = station_client.post("/jobs", files=files, data={"survey": " North "}).json()
    assert [(image["id"], image["name"]) for image in second_job["images"]] == [
        (first_job["images"][0]["id"], name) for name in ("copy.jpg", "again.jpg")
    ]
    assert len(list_tasks()) == 1
    assert post_job("a.jpg", survey="South")["images"][0]["id"] != first_job["images"][0]["id"]


def test_submit_job_skips_processed_images_unless_gsd_changes(post_job, run_tasks, stub_handlers):
    post_job("a.jpg")
    run_tasks(stub_handlers)
    assert post_job("a.jpg")["status"] == "done"
    assert post_job("a.jpg", gsd="0,05")["status"] == "queued"


def test_submit_job_reprocesses_image_when_explicit_gsd_equals_assumed(post_job, row_factory):
    sha256 = hashlib.sha256(b"a.jpg").hexdigest()
    for source, status in (("assumed", "queued"), ("given", "done")):
        row_factory.create_image(
            row_factory.create_survey(name=source), sha256=sha256, gsd_m=0.08, gsd_source=source
        )
        assert post_job("a.jpg", survey=source, gsd="0.08")["status"] == status


def test_submit_job_defaults_to_one_survey_per_station(post_job, create_role_client):
    assert post_job("a.jpg")["survey_id"] == post_job("b.jpg", survey="")["survey_id"]
    assert post_job("a.jpg", client=create_role_client("station", "ridge"))["survey"].startswith("ridge 20")


def test_submit_job_to_sample_survey_returns_409(station_client, row_factory):
    row_factory.create_job(row_factory.create_image(row_factory.create_survey(name="Sample", sample=True)))
    assert station_client.post("/jobs", files=PHOTO_FILES, data={"survey": "Sample"}).status_code == 409


def test_submit_job_classifies_sidecars_and_images(station_client):
    files = [("files", (name, name.encode())) for name in ("a.JPG", "a.JGW", "POS.csv")]
    job = station_client.post("/jobs", files=[*files, ("elevation", ("dsm.tif", b"z"))]).json()
    assert [image["name"] for image in job["images"]] == ["a.JPG"]
    assert [file["kind"] for file in job["side_files"]] == ["world_file", "positions", "elevation"]


@pytest.mark.parametrize(
    ("raw_name", "expected_name"),
    [
        ("../../up.jpg", "up.jpg"),
        ("D:\\card\\a.jpg", "a.jpg"),
        ("松林 1.jpg", "松林 1.jpg"),
        ("e\u0301.png", "é.png"),
    ],
)
def test_submit_job_normalizes_file_names_and_strips_directories(post_job, raw_name, expected_name):
    assert post_job(raw_name)["images"][0]["name"] == expected_name


def test_submit_job_accepts_more_files_than_starlette_form_limit(post_job):
    assert post_job(*(f"{index}.jpg" for index in range(1001)))["image_count"] == 1001


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"gsd": "8"}, "metres a pixel"),
        ({"gsd": "nan"}, "metres a pixel"),
        ({"gsd": "-1"}, "metres a pixel"),
        ({"gds": "0.08"}, "no field 'gds'"),
        ({"crs": "+init=file"}, "EPSG"),
        ({"survey": "a\0b"}, "control characters"),
        ({"survey": "x" * 201}, "200 characters"),
        ({"survey": ["a", "b"]}, "twice"),
        ({"survey": "松".encode("gbk")}, "UTF-8"),
        ({"files": "photo.jpg"}, "files=@"),
    ],
)
def test_submit_job_returns_422_with_cause_for_invalid_field(context, station_client, fields, cause):
    response = station_client.post("/jobs", files=PHOTO_FILES, data=fields)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert cause in response.json()["detail"]
    assert read_stored_files(context) == []


def test_submit_job_rejects_truncated_or_non_multipart_body(context, station_client):
    request = station_client.build_request(
        "POST", "/jobs", files=[*PHOTO_FILES.items(), ("files", ("b.jpg", b"x" * 500))]
    )
    headers = {"Content-Type": request.headers["Content-Type"]}
    assert "ends before" in station_client.post("/jobs", content=request.read()[:-200], headers=headers).text
    assert station_client.post("/jobs", content=b"junk" * 50, headers=headers).status_code == 422
    assert station_client.post("/jobs", json={}).status_code == 415
    assert "no files" in station_client.post("/jobs", files={"survey": (None, "North")}).text
    assert (read_stored_files(context), station_client.get("/jobs").json()["items"]) == ([], [])


@pytest.mark.parametrize(
    ("setting", "value"), [("max_file_bytes", 99), ("max_job_bytes", 300), ("max_job_files", 2)]
)
def test_submit_job_returns_413_when_limit_is_exceeded(context, station_client, setting, value):
    setattr(context.settings, setting, value)
    response = station_client.post(
        "/jobs", files=[("files", (f"{index}.jpg", bytes([index]) * 100)) for index in range(3)]
    )
    assert response.status_code == 413
    assert read_stored_files(context) == []


def test_submit_job_returns_507_below_min_free_bytes(context, station_client):
    context.settings.min_free_bytes = shutil.disk_usage(context.settings.data_dir).total
    response = station_client.post("/jobs", files=PHOTO_FILES)
    assert (response.status_code, "disk is full" in response.text) == (507, True)


def test_submit_job_leaves_no_partial_file_on_enospc(context, station_client, monkeypatch):
    def raise_enospc(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_enospc)
        assert station_client.post("/jobs", files=PHOTO_FILES).status_code == 507
    assert (read_stored_files(context), station_client.get("/jobs").json()["items"]) == ([], [])
    assert station_client.post("/jobs", files=PHOTO_FILES).status_code == 202


@pytest.mark.both_databases
def test_submit_job_creates_one_job_per_idempotency_key(context, station_client, create_role_client):
    def post_with_key(client=station_client, files=PHOTO_FILES):
        return client.post("/jobs", files=files, headers={"Idempotency-Key": "flight-1"})

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: post_with_key(), range(4)))
    assert {(response.status_code, response.json()["id"]) for response in responses} == {(202, 1)}
    assert "used for job 1" in post_with_key(files={"files": ("a.jpg", b"other")}).json()["detail"]
    assert post_with_key(create_role_client("station", "ridge")).json()["id"] != 1
    assert read_stored_files(context) == [b"pixels"]


def test_create_job_moves_staged_file_to_originals(context, row_factory):
    account = row_factory.create_account(role=Role.STATION)
    with context.storage.create_staging_directory() as directory, context.database.open_transaction() as db:
        (directory / "whole").write_bytes(b"mosaic")
        submission = job_service.Submission(files=[storage.stage_file(directory / "whole", "ortho.tif")])
        assert [
            file.name for file in job_service.create_job(db, context.storage, account, submission).files
        ] == ["ortho.tif"]
    assert read_stored_files(context) == [b"mosaic"]


def test_delete_stale_staging_directories_retains_active_ones(context):
    for name in ("dead", "live"):
        directory = context.storage.incoming_directory / name
        directory.mkdir()
        (directory / "part").write_bytes(name.encode())
        os.utime(directory, (0, 0))
    os.utime(context.storage.incoming_directory / "dead" / "part", (0, 0))
    context.storage.delete_stale_staging_directories()
    assert read_stored_files(context) == [b"live"]
