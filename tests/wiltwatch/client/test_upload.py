import hashlib
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from PIL import Image

from testing.deployment import ROOT, Deployment
from testing.flaky_proxy import DisconnectingProxy
from testing.scenarios.upload import MAX_API_MB, read_peak_memory_mb, upload_with_disconnects
from testing.services import wait_until
from wiltwatch.client import Client, Progress, RefusedError, tus
from wiltwatch.client.local_files import HashCache, LocalFile
from wiltwatch_app.core.errors import InvalidInputError, UnavailableError
from wiltwatch_app.sample.forest import draw_forest


class RecordingProgress(Progress):
    def __init__(self):
        self.remaining_bytes, self.messages, self.on_advance = 0, [], lambda size_bytes: None

    def expect(self, size_bytes):
        self.remaining_bytes += size_bytes

    def advance(self, name, size_bytes):
        self.remaining_bytes -= size_bytes
        self.on_advance(size_bytes)

    def say(self, message):
        self.messages.append(message)


@pytest.fixture
def station_key(default_server):
    return default_server.create_api_key("station", uuid.uuid4().hex)


@pytest.fixture
def proxy(default_server):
    with DisconnectingProxy(default_server.port) as link:
        yield link


@pytest.fixture
def recorded_progress():
    return RecordingProgress()


@pytest.fixture
def client(proxy, station_key, recorded_progress):
    with Client(proxy.url, station_key, progress=recorded_progress, patience_s=120) as client:
        yield client


@pytest.fixture
def survey_name():
    return uuid.uuid4().hex


def write_file(directory, name, content=None):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(100_000) if content is None else content)
    return path


def list_file_names(job):
    return sorted(file["name"] for file in (*job["images"], *job["side_files"]))


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_upload_survives_disconnects_and_server_kill_in_bounded_memory(tmp_path, recorded_progress):
    with Deployment(tmp_path) as deployment:
        server = deployment.server
        idle_mb = read_peak_memory_mb(server.process.pid)
        result = upload_with_disconnects(deployment, tmp_path, megabytes=80, disconnect_count=10)
        assert (result.is_intact, result.disconnect_count) == (True, 10)
        assert result.sent_mb < 160
        assert read_peak_memory_mb(server.process.pid) < min(idle_mb + 25, MAX_API_MB)

        def kill_and_restart_server(_size_bytes):
            if recorded_progress.remaining_bytes < 10_000_000:
                recorded_progress.on_advance = lambda size_bytes: None
                server.kill_process_group()
                server.start_process()

        recorded_progress.on_advance = kill_and_restart_server
        path = write_file(tmp_path, "second.tif", os.urandom(30_000_000))
        with Client(
            deployment.url, deployment.create_api_key("station"), progress=recorded_progress, patience_s=180
        ) as client:
            client.submit([path])
        assert (
            deployment.context.storage.get_original_path(compute_sha256(path)).read_bytes()
            == path.read_bytes()
        )
        assert recorded_progress.messages[-1] == "The server is answering again."


def test_new_client_resumes_interrupted_upload(proxy, station_key, survey_name, tmp_path):
    write_file(tmp_path, "mosaic.tif", os.urandom(900_000))
    proxy.remaining_offsets = [600_000]
    with Client(proxy.url, station_key, patience_s=0) as first_client, pytest.raises(UnavailableError):
        first_client.upload_folder(tmp_path, survey_name, settle_s=0)
    with Client(proxy.url, station_key) as second_client:
        assert second_client.upload_folder(tmp_path, survey_name, settle_s=0).sent == 1
    assert proxy.sent_bytes < 1_300_000


def test_upload_folder_creates_job_per_directory_and_skips_stored_files(
    client, proxy, recorded_progress, survey_name, tmp_path
):
    for name in ("a/DJI_0001.JPG", "a/pos.csv", "b/DJI_0001.JPG", "b/DJI_0001.jgw", "b/崂山.png"):
        write_file(tmp_path, name)
    for name in ("a/._DJI_0001.JPG", ".Trash/old.jpg", "a/DJI_0001.DNG", "b/other.tfw"):
        write_file(tmp_path, name)

    first_result = client.upload_folder(tmp_path, survey_name, settle_s=0)
    expected = [["DJI_0001.JPG", "pos.csv"], ["DJI_0001.JPG", "DJI_0001.jgw", "崂山.png"]]
    assert ([list_file_names(job) for job in first_result.jobs], recorded_progress.remaining_bytes) == (
        expected,
        0,
    )
    assert ".dng" in str(recorded_progress.messages) and "other.tfw was not sent" in str(
        recorded_progress.messages
    )

    initial_sent_bytes = proxy.sent_bytes
    second_result = client.upload_folder(tmp_path, survey_name, settle_s=0)
    assert (second_result.jobs, second_result.skipped, second_result.job_ids) == ([], 3, first_result.job_ids)
    write_file(tmp_path, "a/pos.csv", b"corrected")
    assert [
        list_file_names(job) for job in client.upload_folder(tmp_path, survey_name, settle_s=0).jobs
    ] == expected[:1]
    assert client.upload_folder(tmp_path, survey_name, gsd=0.05, settle_s=0).sent == 3
    assert proxy.sent_bytes - initial_sent_bytes < 20_000


def test_upload_folder_applies_position_lists_per_directory(client, default_server, survey_name, tmp_path):
    def add_photo(card, number):
        (tmp_path / card).mkdir(exist_ok=True)
        Image.frombytes("RGB", (64, 64), os.urandom(64 * 64 * 3)).save(tmp_path / card / f"DSC_{number}.jpg")

    def upload_and_wait_for_jobs():
        return [
            client.wait(job["id"]) for job in client.upload_folder(tmp_path, survey_name, settle_s=0).jobs
        ]

    def get_longitude(image):
        return reviewer.get(f"/images/{image['id']}/locate", params={"x": 32, "y": 32}).json()["lon"]

    reviewer = default_server.create_client("reviewer")
    for card, lon in (("a", 120.5), ("b", 120.6)):
        rows = "".join(f"DSC_{number}.jpg,36.2,{lon},300\n" for number in (1, 2))
        write_file(tmp_path, f"{card}/pos.csv", f"name,latitude,longitude,altitude\n{rows}".encode())
    # The second card is partly copied, so its list names a photo that only the first card contains.
    for card, number in (("a", 1), ("a", 2), ("b", 1)):
        add_photo(card, number)
    jobs = upload_and_wait_for_jobs()
    add_photo("b", 2)
    jobs += upload_and_wait_for_jobs()
    longitudes = [get_longitude(image) for job in jobs for image in job["images"]]
    assert longitudes == pytest.approx([120.5, 120.5, 120.6, 120.6], abs=1e-4)


def test_watch_waits_for_growing_file_and_reports_job_status(
    client, recorded_progress, survey_name, tmp_path
):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(client.upload_folder, tmp_path, survey_name, settle_s=1, watch=True, stop=stop)
        try:
            growing_path = write_file(tmp_path, "card/growing.jpg", b"")
            write_file(tmp_path, "card/whole.jpg")

            def append_and_check_for_job():
                with growing_path.open("ab") as file:
                    file.write(b"more")
                return "Job" in str(recorded_progress.messages)

            wait_until(append_and_check_for_job, "the whole file's job")
            wait_until(
                lambda: "growing.jpg is not an image" in str(recorded_progress.messages),
                "the second job to end",
            )
        finally:
            stop.set()
    submitted_images = [
        (image["name"], image["sha256"]) for job in future.result().jobs for image in job["images"]
    ]
    assert submitted_images == [
        (name, compute_sha256(tmp_path / "card" / name)) for name in ("whole.jpg", "growing.jpg")
    ]


def test_upload_folder_submits_only_new_content_of_rewritten_file(
    client, recorded_progress, survey_name, tmp_path
):
    path = write_file(tmp_path, "mosaic.tif", os.urandom(3 * tus.READ_BUFFER_BYTES))

    def rewrite_file(size_bytes):
        if size_bytes:
            recorded_progress.on_advance = lambda size_bytes: None
            path.write_bytes(os.urandom(2 * tus.READ_BUFFER_BYTES))

    recorded_progress.on_advance = rewrite_file
    result = client.upload_folder(tmp_path, survey_name, settle_s=0)
    assert [image["sha256"] for job in result.jobs for image in job["images"]] == [compute_sha256(path)]
    assert result.problems == []


def test_submit_rehashes_file_after_checksum_mismatch(client, tmp_path, monkeypatch):
    path, original_file_digest, wrong_digests = (
        write_file(tmp_path, "a.jpg"),
        hashlib.file_digest,
        [hashlib.sha256(b"noise")],
    )
    monkeypatch.setattr(
        hashlib,
        "file_digest",
        lambda *args: wrong_digests.pop() if wrong_digests else original_file_digest(*args),
    )
    assert client.submit([path])["images"][0]["sha256"] == compute_sha256(path)


def test_upload_folder_continues_after_rejected_file(client, survey_name, tmp_path, monkeypatch):
    write_file(tmp_path, "good.jpg")
    with write_file(tmp_path, "huge.tif").open("ab") as sparse_file:
        sparse_file.truncate(201 * 10**9)
    original_get_sha256 = HashCache.get_sha256
    monkeypatch.setattr(
        HashCache,
        "get_sha256",
        lambda self, file: "a" * 64 if file.name == "huge.tif" else original_get_sha256(self, file),
    )
    result = client.upload_folder(tmp_path, survey_name, settle_s=0)
    (tmp_path / "huge.tif").unlink()
    assert [list_file_names(job) for job in result.jobs] == [["good.jpg"]]
    assert ["huge.tif is over the limit" in problem for problem in result.problems] == [True]


def test_upload_folder_fails_immediately_on_invalid_key_or_field(client, proxy, survey_name, tmp_path):
    with pytest.raises(RefusedError, match=r"For 8 cm, send 0\.08"):
        client.upload_folder(tmp_path, survey_name, gsd=8, watch=True)
    with pytest.raises(RefusedError, match="survey's name"):
        client.upload_folder(tmp_path, "")
    with (
        Client(proxy.url, "ww_wrong") as invalid_key_client,
        pytest.raises(RefusedError, match="wrong or revoked"),
    ):
        invalid_key_client.upload_folder(tmp_path, survey_name, watch=True)


def test_client_reports_page_url_and_missing_certificate(proxy, station_key, tmp_path, monkeypatch):
    with (
        Client(f"{proxy.url}/ui", station_key) as wrong_url_client,
        pytest.raises(RefusedError, match="path of a page"),
    ):
        wrong_url_client.account()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root.crt"))
    with pytest.raises(InvalidInputError, match="SSL_CERT_FILE"):
        Client(proxy.url, station_key)


def test_hash_cache_is_invalidated_by_file_change(tmp_path):
    path, cache_path = write_file(tmp_path, "a.jpg", b"one"), tmp_path / "cache" / "hashes.sqlite"
    snapshot, expected = LocalFile.from_path(path), compute_sha256(path)
    HashCache(cache_path).get_sha256(snapshot)
    path.write_bytes(b"other")
    assert (
        HashCache(cache_path).get_sha256(snapshot),
        HashCache(cache_path).get_sha256(LocalFile.from_path(path)),
    ) == (expected, compute_sha256(path))
    assert HashCache(path / "cannot be made").get_sha256(LocalFile.from_path(path)) == compute_sha256(path)


def test_upload_command_uploads_directory_and_reports_failures(
    client, proxy, station_key, survey_name, tmp_path
):
    def run_upload_command(*options):
        command = [
            sys.executable,
            "-m",
            "wiltwatch",
            "upload",
            tmp_path / "card",
            "--survey",
            survey_name,
            *options,
        ]
        environment = {
            "WILTWATCH_URL": proxy.url,
            "WILTWATCH_KEY": station_key,
            "XDG_CONFIG_HOME": str(tmp_path),
        }
        return subprocess.run(
            command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300
        )

    write_file(tmp_path, "card/[bold]empty.jpg", b"")
    Image.fromarray(draw_forest(600, 600, wilted=4, gsd_m=0.08, seed=2).pixels).save(tmp_path / "card/a.jpg")
    upload_result, wait_result = (
        run_upload_command("--settle", "0.1"),
        run_upload_command("--settle", "0", "--wait"),
    )
    assert (upload_result.returncode, upload_result.stdout) == (
        0,
        "Sent 2, already on the server 0, not sent 0.\n",
    )
    assert (wait_result.returncode, wait_result.stdout) == (
        1,
        "Sent 0, already on the server 2, not sent 0.\n",
    )
    assert "1 of 2 images processed.\n  [bold]empty.jpg is empty" in wait_result.stderr
    job_id = int(upload_result.stderr.split()[1].rstrip(":"))
    assert {detection["image_name"] for detection in client.detections(job_id)} == {"a.jpg"}

    proxy.remaining_offsets = [proxy.sent_bytes + 1]
    unreachable_result = run_upload_command()
    assert (unreachable_result.returncode, unreachable_result.stderr[:28]) == (
        1,
        "Error: The link to 127.0.0.1",
    )


def test_upload_folder_follows_renamed_survey_and_moved_job(default_server, client, survey_name, tmp_path):
    def upload_card(name="card"):
        result = client.upload_folder(tmp_path / name, survey_name, settle_s=0)
        assert result.problems == []
        return [(job["survey"], list_file_names(job)) for job in result.jobs]

    for name in ("card/b/1.jpg", "card/c/2.jpg", "other/3.jpg"):
        write_file(tmp_path, name)
    first_job, second_job = client.upload_folder(tmp_path / "card", survey_name, settle_s=0).jobs
    new_name, move_target = f"{survey_name} renamed", f"{survey_name} moved"
    with closing(default_server.create_client("admin")) as admin_client:
        admin_client.post(f"/jobs/{second_job['id']}/move", json={"survey": move_target}).raise_for_status()
        admin_client.patch(f"/surveys/{first_job['survey_id']}", json={"name": new_name}).raise_for_status()
        assert upload_card() == []

        # Subdirectory "a" is uploaded before any known file has been looked up.
        write_file(tmp_path, "card/a/4.jpg")
        write_file(tmp_path, "card/c/2.jgw", b"1 0 0 -1 0 0")
        assert upload_card() == [(new_name, ["4.jpg"]), (move_target, ["2.jgw", "2.jpg"])]
        assert (
            upload_card(),
            admin_client.get("/surveys", params={"name": survey_name}).json()["items"],
        ) == ([], [])
    assert upload_card("other") == [(survey_name, ["3.jpg"])]
    assert upload_card() == []
