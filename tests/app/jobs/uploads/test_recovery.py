"""Uploads after damage, on a nearly full disk, after revocation, and under Windows' rule for open files."""

import hashlib
import shutil
import threading
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from testing.deployment import submit_job
from tests.label_datasets import make_test_png, make_voc_xml, make_zip
from tests.windows_file_rules import enforce_windows_file_rules
from wiltwatch_app.accounts import keys, users
from wiltwatch_app.core.roles import Role
from wiltwatch_app.jobs.originals import retry_pending_deletions
from wiltwatch_app.jobs.uploads.store import delete_expired_uploads

CONTENT = make_test_png([(100, 80, 148, 128)])
SHA256 = hashlib.sha256(CONTENT).hexdigest()
FILE_LIST = {"survey": "North", "files": [{"name": "a.png", "sha256": SHA256}]}
LABELS_ZIP = make_zip({"a.png": CONTENT, "a.xml": make_voc_xml(("diseased", (100, 80, 148, 128)))})


def send_form(tus_client):
    submit_job(tus_client.client, [("a.png", CONTENT)], survey="North")


def send_tus_upload(tus_client):
    url = tus_client.start_upload(len(CONTENT), survey="North")
    tus_client.patch_upload(url, 0, CONTENT).raise_for_status()


def send_held_upload(tus_client):
    assert not tus_client.client.post("/files/lookup", json=FILE_LIST).json()["items"][0]["stored"]
    tus_client.upload_held_file("a.png", CONTENT)
    tus_client.client.post("/files/jobs", json=FILE_LIST).raise_for_status()


@pytest.mark.parametrize("send_file", [send_form, send_tus_upload, send_held_upload])
def test_resending_file_repairs_original_and_reprocesses_image(
    context, tus_client, run_tasks, red_patch_model, send_file
):
    send_form(tus_client)
    assert tus_client.client.post("/files/lookup", json=FILE_LIST).json()["items"][0]["stored"]
    (original_path := context.storage.get_original_path(SHA256)).write_bytes(bytes(len(CONTENT)))
    run_tasks()
    assert tus_client.client.get("/jobs/1").json()["images"][0]["status"] == "failed"
    context.storage.get_derived_directory(1).mkdir(exist_ok=True)
    (stale_tile := context.storage.get_derived_directory(1) / "stale").touch()

    send_file(tus_client)
    run_tasks()
    assert (original_path.read_bytes(), stale_tile.exists()) == (CONTENT, False)
    assert len(tus_client.client.get("/jobs/2/detections").json()["items"]) == 1


def test_reimporting_labels_restores_missing_original(context, reviewer_client):
    url = f"/imports/{reviewer_client.post('/imports', content=LABELS_ZIP).json()['id']}/apply"
    reviewer_client.post(url, json={"survey": "North"}).raise_for_status()
    context.storage.get_original_path(SHA256).unlink()
    reviewer_client.post(url, json={"survey": "North"}).raise_for_status()
    assert context.storage.get_original_path(SHA256).read_bytes() == CONTENT


@pytest.fixture
def limit_disk(context, monkeypatch):
    """A function that simulates a disk with room for `capacity_bytes` of uploads."""

    def set_capacity(capacity_bytes):
        def get_disk_usage(_path):
            paths = context.settings.data_dir.glob("*/**/*")
            used_bytes = sum(path.stat().st_size for path in paths if path.is_file())
            return SimpleNamespace(free=context.settings.min_free_bytes + capacity_bytes - used_bytes)

        monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)

    return set_capacity


def test_submit_job_reclaims_staging_directory_only_of_killed_process(context, station_client, limit_disk):
    limit_disk(15_000)
    files = {"files": ("a.tif", bytes(10_000))}
    with context.storage.create_staging_directory() as directory:
        (directory / "part").write_bytes(bytes(9000))
        assert station_client.post("/jobs", files=files).status_code == 507
        # A killed process leaves the same files, and no held lock.
        snapshot = shutil.copytree(directory.parent, context.settings.data_dir.parent / "snapshot")
    shutil.copytree(snapshot, directory.parent, dirs_exist_ok=True)
    assert station_client.post("/jobs", files=files).status_code == 202
    assert list(directory.parent.iterdir()) == []


@pytest.mark.parametrize(("metadata", "expected_offset"), [({"hold": "true"}, 9000), ({}, 0)])
def test_create_upload_is_not_blocked_by_its_own_partial_upload(
    tus_client, limit_disk, metadata, expected_offset
):
    limit_disk(15_000)
    content = bytes(10_000)
    metadata = metadata | {"sha256": hashlib.sha256(content).hexdigest()}
    tus_client.patch_upload(tus_client.start_upload(10_000, **metadata), 0, content[:9000])
    assert tus_client.post_upload(10_000, filename="other.tif").status_code == 507

    headers = tus_client.post_upload(10_000, **metadata).raise_for_status().headers
    assert int(headers["Upload-Offset"]) == expected_offset
    response = tus_client.patch_upload(headers["Location"], expected_offset, content[expected_offset:])
    assert response.headers["Upload-Offset"] == "10000"


def test_upload_labels_is_not_blocked_by_its_own_held_archive(reviewer_client, limit_disk):
    limit_disk(1.5 * len(LABELS_ZIP))
    statuses = [
        reviewer_client.post(f"/imports?name={name}", content=LABELS_ZIP).status_code
        for name in ("a.zip", "b.zip", "a.zip")
    ]
    assert statuses == [201, 507, 201]


def revoke_key(db):
    keys.revoke_api_key(keys.list_keys(db)[-1])


def disable_account(db):
    users.update_account(db, users.find_account(db, "reviewer"), disabled=True)


def demote_account(db):
    users.update_account(db, users.find_account(db, "reviewer"), role=Role.STATION)


@pytest.mark.parametrize(
    ("route", "withdraw_access", "expected_status"),
    [
        ("jobs", revoke_key, 401),
        ("uploads", revoke_key, 401),
        ("json", disable_account, 401),
        ("imports", demote_account, 403),
    ],
)
def test_request_fails_if_access_is_withdrawn_while_body_arrives(
    context, app, tus_client, reviewer_client, route, withdraw_access, expected_status
):
    async def call_app(scope, receive, send):
        async def withdraw_then_receive():
            with context.database.open_transaction() as db:
                withdraw_access(db)
            return await receive()

        await app(scope, withdraw_then_receive, send)

    tus_client.client = reviewer_client
    upload_url = tus_client.start_upload(len(CONTENT))
    tus_client.client = client = TestClient(call_app, headers=reviewer_client.headers)
    client.portal = reviewer_client.portal
    response = {
        "jobs": lambda: client.post("/jobs", files={"files": ("a.png", CONTENT)}),
        "uploads": lambda: tus_client.patch_upload(upload_url, 0, CONTENT),
        "json": lambda: client.post("/files/lookup", json=FILE_LIST),
        "imports": lambda: client.post("/imports", content=LABELS_ZIP),
    }[route]()
    assert response.status_code == expected_status
    storage = context.storage
    assert [*storage.originals_directory.iterdir(), *storage.incoming_directory.iterdir()] == []


def test_upload_completes_while_its_files_are_briefly_open_on_windows(context, tus_client, monkeypatch):
    enforce_windows_file_rules(monkeypatch)
    url = tus_client.start_upload(len(CONTENT))
    [directory] = context.storage.uploads_directory.glob("*/*")
    for name, duration_s in (("upload.json", 0.2), ("data", 0.5)):
        threading.Timer(duration_s, (directory / name).open("rb").close).start()
    assert tus_client.patch_upload(url, 0, CONTENT).headers["Wiltwatch-Job"] == "1"
    assert context.storage.get_original_path(SHA256).read_bytes() == CONTENT

    assert (tus_client.delete_upload(url).status_code, tus_client.head_upload(url).status_code) == (204, 404)
    context.settings.upload_days = -1
    delete_expired_uploads(context.storage)
    assert not directory.exists()


def test_import_leaves_no_files_on_windows(context, reviewer_client, monkeypatch):
    enforce_windows_file_rules(monkeypatch)
    assert reviewer_client.post("/imports", content=make_zip({"a.xml": "<annotation>"})).status_code == 422
    url = f"/imports/{reviewer_client.post('/imports', content=LABELS_ZIP).json()['id']}"
    assert reviewer_client.post(f"{url}/apply", json={"survey": "North"}).json()["added"] == 1
    reviewer_client.delete(url)
    assert list(context.storage.incoming_directory.iterdir()) == []


@pytest.mark.parametrize("is_resent", [False, True])
def test_delete_job_defers_deletion_of_open_files_on_windows(context, admin_client, monkeypatch, is_resent):
    enforce_windows_file_rules(monkeypatch)
    submit_job(admin_client, [("a.png", CONTENT), ("b.png", b"other")])
    storage = context.storage
    storage.get_derived_directory(1).mkdir()
    with storage.get_original_path(SHA256).open("rb"), (storage.get_derived_directory(1) / "tile").open("wb"):
        assert admin_client.delete("/jobs/1").status_code == 204
        retry_pending_deletions(context)
        assert [path.name for path in storage.originals_directory.glob("*/*")] == [SHA256]
        if is_resent:
            submit_job(admin_client, [("a.png", CONTENT)])
    retry_pending_deletions(context)
    assert storage.get_original_path(SHA256).exists() == is_resent
    assert [*storage.derived_directory.iterdir(), *storage.pending_deletions_directory.iterdir()] == []
