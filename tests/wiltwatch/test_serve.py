import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from testing.deployment import ROOT, Deployment, submit_job, wait_for_job
from testing.services import wait_until
from wiltwatch_app.accounts import sessions, setup
from wiltwatch_models.core.threads import get_thread_count
from wiltwatch_worker.embedded import BACKLOG_TASKS


def run_cli(deployment, *arguments, stdin_text=None, **settings):
    command = [sys.executable, "-m", "wiltwatch", *arguments]
    environment = deployment.environment | settings
    return subprocess.run(
        command,
        cwd=ROOT,
        env=environment,
        input=stdin_text,
        start_new_session=True,
        capture_output=True,
        text=True,
        timeout=120,
    )


def list_process_group_pids(group_id):
    pids = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _parent, process_group_id = path.read_text().rpartition(")")[2].split()[:3]
            if int(process_group_id) == group_id and state != "Z":
                pids.append(path.parent.name)
    return pids


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_serve_prints_setup_link_and_leaves_no_orphan_processes(tmp_path):
    with Deployment(tmp_path) as deployment:
        admin, server = deployment.create_client("admin"), deployment.server
        setup_url, token = deployment.startup_url.split("?token=")
        assert setup_url == f"{deployment.url}/ui/setup"
        with deployment.context.database.open_transaction() as db:
            setup.create_admin(db, token, "Mei", "needles and cones")

        def stop_server(signal_number):
            wait_until(lambda: admin.get("/queue").json()["workers"], "the runner")
            assert len(list_process_group_pids(server.process.pid)) > 1
            os.kill(server.process.pid, signal_number)
            wait_until(
                lambda: not list_process_group_pids(server.process.pid), "the child processes to exit", 60
            )
            return server.process.wait()

        assert stop_server(signal.SIGTERM) == 0
        server.start_process()
        deployment.wait_until_ready()
        assert deployment.startup_url == f"{deployment.url}/ui/sign-in"
        stop_server(signal.SIGKILL)
        assert "Traceback" not in server.log_path.read_text()


@pytest.mark.skipif(get_thread_count() == 1, reason="one core gets one runner")
def test_backlog_starts_second_runner(tmp_path):
    with Deployment(tmp_path) as deployment:
        admin = deployment.create_client("admin")

        def count_runners():
            return len(admin.get("/queue").json()["workers"])

        wait_for_job(admin, submit_job(admin, [("alone.jpg", b"text")], survey="quiet"))
        wait_until(count_runners, "the first runner")
        assert count_runners() == 1
        files = [(f"{index}.jpg", b"text %d" % index) for index in range(BACKLOG_TASKS)]
        job = wait_for_job(admin, submit_job(admin, files, survey="busy"))
        assert job["failed_images"] == BACKLOG_TASKS
        wait_until(lambda: count_runners() == 2, "the second runner")


def test_keys_create_prints_only_key_valid_until_revoked(default_server):
    create_result = run_cli(default_server, "keys", "create", "by-command", "--role", "station")
    key = create_result.stdout.removesuffix("\n")
    with httpx2.Client(base_url=default_server.url, headers={"Authorization": f"Bearer {key}"}) as client:
        assert client.get("/me").json()["name"] == "by-command"
        (line,) = (
            output_line
            for output_line in run_cli(default_server, "keys", "list").stdout.splitlines()
            if key[:9] in output_line
        )
        run_cli(default_server, "keys", "revoke", line.split()[0])
        assert client.get("/me").status_code == 401


def test_password_command_resets_password(default_server):
    default_server.create_api_key("admin", "Forgetful")
    run_cli(default_server, "password", "forgetful", stdin_text="needles and cones\n" * 2)
    assert sessions.create_session_from_password(
        default_server.context, "Forgetful", "needles and cones", "office"
    )


def test_startup_errors_print_one_line_naming_the_setting(default_server):
    port_in_use = run_cli(default_server, "serve", "--port", str(default_server.port))
    invalid_setting = run_cli(default_server, "keys", "list", WILTWATCH_MAX_JOB_FILES="many")
    no_broker = run_cli(default_server, "worker")
    for result, cause in [
        (port_in_use, "--port"),
        (invalid_setting, "MAX_JOB_FILES"),
        (no_broker, "BROKER_URL"),
    ]:
        assert (result.returncode, result.stderr.count("\n"), cause in result.stderr) == (1, 1, True)


def test_keys_commands_report_missing_data_directory(default_server, tmp_path):
    environment = {"WILTWATCH_DATA_DIR": str(tmp_path / "data")}
    assert "There is no data in" in run_cli(default_server, "keys", "list", **environment).stderr
    assert not (tmp_path / "data").exists()
    create_result = run_cli(default_server, "keys", "create", "early", "--role", "station", **environment)
    assert (create_result.stdout[:3], "new data in" in create_result.stderr) == ("ww_", True)


def test_cli_import_loads_no_slow_dependencies():
    packages = {"numpy", "sqlalchemy", "fastapi", "httpx2"}
    code = f"import sys, wiltwatch.cli; print(*{packages} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == ""


@pytest.mark.parametrize(("role", "length", "status"), [(None, 10**9, 401), ("station", 10**12, 413)])
def test_upload_is_rejected_before_100_continue(default_server, role, length, status):
    request_head = (
        "POST /jobs HTTP/1.1\r\nHost: test\r\nContent-Type: multipart/form-data; boundary=x\r\n"
        f"Authorization: Bearer {default_server.create_api_key(role) if role else 'wrong'}\r\n"
        f"Content-Length: {length}\r\nExpect: 100-continue\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", default_server.port), timeout=60) as connection:
        connection.sendall(request_head.encode())
        assert connection.makefile("rb").read().startswith(f"HTTP/1.1 {status}".encode())


def test_aborted_upload_leaves_no_staged_files(default_server):
    incoming = default_server.context.storage.incoming_directory
    request_head = (
        "POST /jobs HTTP/1.1\r\nHost: test\r\nContent-Type: multipart/form-data; boundary=x\r\n"
        f"Authorization: Bearer {default_server.create_api_key('station')}\r\nContent-Length: 9000000\r\n\r\n"
        '--x\r\nContent-Disposition: form-data; name="files"; filename="a.jpg"\r\n\r\n'
    )
    with socket.create_connection(("127.0.0.1", default_server.port)) as connection:
        connection.sendall(request_head.encode() + b"p" * 3_000_000)
        wait_until(lambda: list(incoming.glob("*/*")), "the file to begin")
    assert wait_until(lambda: not list(incoming.iterdir()), "the partial file to be deleted", 60)


def test_invalid_files_fail_with_file_name_in_both_deployments(server):
    station = server.create_client("station")
    job = wait_for_job(
        station, submit_job(station, [("empty.jpg", b""), ("notes.png", b"text")], survey="bad files")
    )
    assert (job["status"], job["failed_images"]) == ("failed", 2)
    assert all(image["name"] in image["error"] and "attempt" not in image["error"] for image in job["images"])
