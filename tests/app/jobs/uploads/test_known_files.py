import sqlite3
from contextlib import closing

import pytest

from wiltwatch_app.imagery.sidecars import detect_file_kind


def look_up_files(tus_client, files, **fields):
    items = tus_client.client.post("/files/lookup", json={"files": files, "survey": "May"} | fields).json()[
        "items"
    ]
    return [(item["stored"], item["job_ids"]) for item in items]


def post_held_files(tus_client, files, headers=None, **fields):
    return tus_client.client.post(
        "/files/jobs", json={"files": files, "survey": "May"} | fields, headers=headers
    )


@pytest.mark.both_databases
def test_submit_held_files_creates_one_job_and_files_are_reusable(tus_client, context):
    files = [tus_client.upload_held_file("a.tif", b"image"), tus_client.upload_held_file("a.tfw", b"world")]
    assert tus_client.client.get("/jobs").json()["items"] == []
    assert look_up_files(tus_client, files) == [(True, []), (True, [])]

    job, repeated_job = (
        post_held_files(tus_client, files, {"Idempotency-Key": "k"}).json() for _ in range(2)
    )
    assert (job["images"][0]["name"], job["side_files"][0]["kind"]) == ("a.tif", "world_file")
    assert (repeated_job["id"], list(context.storage.uploads_directory.glob("*/*"))) == (job["id"], [])
    assert look_up_files(tus_client, files) == [(True, [job["id"]])] * 2
    assert (
        look_up_files(tus_client, files, survey="June")
        == look_up_files(tus_client, files, gsd=0.05)
        == [(True, [])] * 2
    )

    assert post_held_files(tus_client, files[:1], survey="June").json()["survey"] == "June"
    assert context.storage.get_original_path(files[0]["sha256"]).read_bytes() == b"image"


def test_hash_does_not_grant_access_to_other_station_file(tus_client, other_tus_client):
    files = [tus_client.upload_held_file("a.jpg", b"in a job"), tus_client.upload_held_file("b.jpg", b"held")]
    post_held_files(tus_client, files[:1])
    assert look_up_files(other_tus_client, files) == [(False, [])] * 2
    for file in files:
        response = post_held_files(other_tus_client, [file])
        assert (response.status_code, file["name"] in response.json()["detail"]) == (404, True)


def test_submit_held_files_returns_404_for_incomplete_upload(tus_client):
    tus_client.patch_upload(tus_client.start_upload(10, sha256="a" * 64, hold=""), 0, b"half")
    assert post_held_files(tus_client, [{"name": "a.jpg", "sha256": "a" * 64}]).status_code == 404


def test_missing_original_is_restored_by_reupload(tus_client, context):
    file = tus_client.upload_held_file("a.jpg", b"photo")
    post_held_files(tus_client, [file])
    context.storage.get_original_path(file["sha256"]).unlink()
    assert look_up_files(tus_client, [file]) == [(False, [])]
    post_held_files(tus_client, [tus_client.upload_held_file("a.jpg", b"photo")])
    assert context.storage.get_original_path(file["sha256"]).read_bytes() == b"photo"


def test_file_classification_does_not_hold_write_lock(tus_client, context, monkeypatch):
    classified_names = []

    def acquire_write_lock_and_classify(path, name):
        with closing(sqlite3.connect(context.database.engine.url.database, timeout=0)) as connection:
            connection.execute("BEGIN IMMEDIATE")
        classified_names.append(name)
        return detect_file_kind(path, name)

    monkeypatch.setattr("wiltwatch_app.jobs.service.detect_file_kind", acquire_write_lock_and_classify)
    post_held_files(tus_client, [tus_client.upload_held_file("a.tif", b"held")]).raise_for_status()
    tus_client.patch_upload(tus_client.start_upload(5), 0, b"alone").raise_for_status()
    assert classified_names == ["a.tif", "mosaic.tif"]
