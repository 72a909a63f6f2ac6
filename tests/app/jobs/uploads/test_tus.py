import base64
import hashlib
import os
import random
import socket
import time
from email.utils import parsedate_to_datetime

import pytest
from sqlalchemy.exc import OperationalError
from tusclient.client import TusClient

from testing.services import wait_until
from wiltwatch_app.jobs import service as job_service
from wiltwatch_app.jobs.uploads.store import delete_expired_uploads

CONTENT = random.Random(1).randbytes(300_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()
SIZE_BYTES = len(CONTENT)


def test_tuspy_client_resumes_upload_and_creates_job(default_server, tmp_path):
    (path := tmp_path / "file").write_bytes(CONTENT)
    station = default_server.create_client("station", "tuspy")
    client = TusClient(f"{default_server.url}/uploads", {"Authorization": station.headers["Authorization"]})
    metadata = {"filename": "崂山 1.tif", "sha256": SHA256, "survey": "by tuspy", "gsd": "0.05"}
    options = {"chunk_size": 70_000, "upload_checksum": True}
    first_uploader = client.uploader(str(path), metadata=metadata, **options)
    first_uploader.upload(stop_at=140_000)
    assert station.get("/jobs").json()["items"] == []

    second_uploader = client.uploader(str(path), url=first_uploader.url, **options)
    assert second_uploader.offset == 140_000
    second_uploader.upload()

    job = station.get(f"/jobs/{second_uploader.request.response_headers['wiltwatch-job']}").json()
    assert (job["survey"], job["images"][0]["name"]) == ("by tuspy", "崂山 1.tif")
    assert default_server.context.storage.get_original_path(SHA256).read_bytes() == CONTENT


def test_stalled_patch_neither_blocks_nor_corrupts_later_patch(default_server, tus_client):
    tus_client.client = default_server.create_client("station")
    url = tus_client.start_upload(
        3_000_000, survey="dead link", sha256=hashlib.sha256(b"a" * 3_000_000).hexdigest()
    )
    request_head = (
        f"PATCH {url} HTTP/1.1\r\n"
        "Host: test\r\n"
        f"Authorization: {tus_client.client.headers['Authorization']}\r\n"
        "Tus-Resumable: 1.0.0\r\n"
        "Content-Type: application/offset+octet-stream\r\n"
        "Upload-Offset: 0\r\n"
        "Content-Length: 3000000\r\n"
        "\r\n"
    )
    with socket.create_connection(("127.0.0.1", default_server.port), timeout=60) as connection:
        connection.sendall(request_head.encode() + b"a" * 2**20)
        offset = wait_until(
            lambda: int(tus_client.head_upload(url).headers["Upload-Offset"]), "the first bytes"
        )
        assert tus_client.patch_upload(url, offset, b"a" * (2_000_000 - offset)).status_code == 204
        connection.sendall(b"b" * (3_000_000 - 2**20))
        assert connection.recv(12) == b"HTTP/1.1 409"
    assert "Wiltwatch-Job" in tus_client.patch_upload(url, 2_000_000, b"a" * 1_000_000).headers


def test_options_reports_tus_capabilities_and_old_version_returns_412(tus_client, context):
    headers = tus_client.client.options("/uploads").headers
    assert headers["Tus-Extension"] == "creation,checksum,expiration,termination"
    assert (headers["Tus-Version"], int(headers["Tus-Max-Size"])) == (
        "1.0.0",
        context.settings.max_file_bytes,
    )
    old_version_response = tus_client.client.post(
        "/uploads", headers={"Tus-Resumable": "0.2.2", "Upload-Length": "1"}
    )
    assert (old_version_response.status_code, old_version_response.headers["Tus-Version"]) == (412, "1.0.0")


def test_method_override_header_converts_post_to_patch(tus_client):
    headers = {"Tus-Resumable": "1.0.0", "Upload-Offset": "0", "X-HTTP-Method-Override": "PATCH"}
    headers["Content-Type"] = "application/offset+octet-stream"
    assert (
        tus_client.client.post(tus_client.start_upload(SIZE_BYTES), content=b"abc", headers=headers).headers[
            "Upload-Offset"
        ]
        == "3"
    )


def test_patch_rejects_invalid_chunks_without_changing_offset(tus_client):
    url = tus_client.start_upload(SIZE_BYTES)
    tus_client.patch_upload(url, 0, CONTENT[:100])
    checksum = f"sha1 {base64.b64encode(hashlib.sha1(CONTENT[100:]).digest()).decode()}"
    rejections = [
        (409, tus_client.patch_upload(url, 0, CONTENT)),
        (409, tus_client.patch_upload(url, 101, b"x")),
        (413, tus_client.patch_upload(url, 100, CONTENT)),
        (413, tus_client.patch_upload(url, 100, iter([CONTENT]))),
        (415, tus_client.patch_upload(url, 100, b"x", **{"Content-Type": "text/plain"})),
        (400, tus_client.patch_upload(url, 100, b"x", **{"Upload-Checksum": "crc32 AAAA"})),
        (460, tus_client.patch_upload(url, 100, CONTENT[100:-1], **{"Upload-Checksum": checksum})),
    ]
    for expected_status, response in rejections:
        assert (response.status_code, response.headers["Tus-Resumable"]) == (expected_status, "1.0.0")
    upload_headers = tus_client.head_upload(url).headers
    assert (upload_headers["Upload-Offset"], upload_headers["Cache-Control"]) == ("100", "no-store")
    assert (
        tus_client.patch_upload(url, 100, CONTENT[100:], **{"Upload-Checksum": checksum}).status_code == 204
    )


def test_sha256_mismatch_returns_460_and_deletes_upload(tus_client, context):
    url = tus_client.start_upload(SIZE_BYTES, sha256=SHA256)
    response = tus_client.patch_upload(url, 0, CONTENT[::-1])
    assert (response.status_code, "mosaic.tif" in response.json()["detail"]) == (460, True)
    assert (tus_client.head_upload(url).status_code, tus_client.client.get("/jobs").json()["items"]) == (
        404,
        [],
    )
    assert list(context.storage.uploads_directory.glob("*/*")) == []


@pytest.mark.parametrize(
    ("length", "metadata", "status", "cause"),
    [
        (10**15, {}, 413, "limit"),
        (1, {"filename": ""}, 422, "filename"),
        (1, {"gsd": "8"}, 422, "0.08"),
        (1, {"sha256": "../x"}, 422, "hexadecimal"),
        (1, {"hold": ""}, 422, "sha256"),
    ],
)
def test_create_upload_rejects_invalid_length_or_metadata(tus_client, length, metadata, status, cause):
    response = tus_client.post_upload(length, **metadata)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_upload_returns_507_on_full_disk_and_is_resumable(tus_client, context, monkeypatch):
    url = tus_client.start_upload(SIZE_BYTES, sha256=SHA256)
    tus_client.patch_upload(url, 0, CONTENT[:100])
    with monkeypatch.context() as patch:
        patch.setattr(context.settings, "min_free_bytes", 10**18)
        assert (
            tus_client.post_upload(1).status_code,
            tus_client.patch_upload(url, 100, CONTENT[100:]).status_code,
        ) == (507, 507)
    assert "Wiltwatch-Job" in tus_client.patch_upload(url, 100, CONTENT[100:]).headers


def test_head_creates_job_once_after_failed_commit(tus_client, context, monkeypatch):
    url, create_job = tus_client.start_upload(SIZE_BYTES), job_service.create_job

    def create_job_and_fail_commit(*arguments):
        create_job(*arguments)
        raise OperationalError("COMMIT", None, Exception("gone"))

    with monkeypatch.context() as patch:
        patch.setattr(job_service, "create_job", create_job_and_fail_commit)
        assert tus_client.patch_upload(url, 0, CONTENT).status_code == 503
    assert [tus_client.head_upload(url).headers["Wiltwatch-Job"] for _ in range(2)] == ["1", "1"]
    assert context.storage.get_original_path(SHA256).read_bytes() == CONTENT


def test_upload_is_accessible_and_deletable_only_by_owner(tus_client, other_tus_client):
    url = tus_client.start_upload(SIZE_BYTES)
    for response in (
        other_tus_client.head_upload(url),
        other_tus_client.patch_upload(url, 0, b"x"),
        other_tus_client.delete_upload(url),
    ):
        assert response.status_code == 404
    assert (tus_client.delete_upload(url).status_code, tus_client.head_upload(url).status_code) == (204, 404)


def test_delete_expired_uploads_retains_active_upload(tus_client, context):
    stale_url, active_url = tus_client.start_upload(SIZE_BYTES), tus_client.start_upload(SIZE_BYTES)
    for path in context.storage.uploads_directory.rglob("*"):
        os.utime(path, (0, time.time() - 8 * 24 * 3600))
    expires_at = parsedate_to_datetime(tus_client.patch_upload(active_url, 0, b"x").headers["Upload-Expires"])
    delete_expired_uploads(context.storage)
    assert (
        tus_client.head_upload(stale_url).status_code,
        tus_client.head_upload(active_url).status_code,
    ) == (404, 200)
    assert expires_at.timestamp() - time.time() == pytest.approx(7 * 24 * 3600, abs=120)


def test_create_upload_rejects_misspelled_metadata_key(tus_client):
    for key, known_key in (("gsd_m", "gsd"), ("Survey", "survey"), ("sha-256", "sha256")):
        response = tus_client.post_upload(1, **{key: "1"})
        assert (response.status_code, response.json()["fields"]["known_key"]) == (422, known_key)
    assert tus_client.post_upload(1, filetype="image/tiff", type="", relativePath="a").status_code == 201
