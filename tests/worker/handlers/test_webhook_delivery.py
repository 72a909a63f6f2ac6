import base64
import hmac
import json
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sqlalchemy import select

from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.tasks import Task
from wiltwatch_worker.handlers.webhook_delivery import RETRY_DELAYS_S


class RecordingRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path, self.headers, body))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(admin_client):
    with HTTPServer(("127.0.0.1", 0), RecordingRequestHandler) as server:
        server.received, server.statuses = [], []
        url = f"http://127.0.0.1:{server.server_port}/private-path"
        server.secret = admin_client.put("/webhook", json={"url": url}).json()["secret"]
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def submit_and_cancel_job(station_client):
    def submit_and_cancel_one_job():
        job = station_client.post("/jobs", files={"files": ("a.jpg", b"a")}, data={"survey": "崂山"}).json()
        return station_client.post(f"/jobs/{job['id']}/cancel").json()

    return submit_and_cancel_one_job


def skip_retry_delay(context):
    """Make the queued webhook task due now. Return its remaining delay, or None if there is no task."""
    with context.database.open_transaction() as db:
        if task := db.scalar(select(Task).where(Task.kind == "webhook")):
            remaining_delay, task.due_at = task.due_at - get_utc_now(), get_utc_now()
            return remaining_delay
    return None


@pytest.mark.both_databases
def test_job_completion_delivers_one_signed_webhook(receiver, station_client, run_tasks, admin_client):
    job = station_client.post("/jobs", files={"files": ("a.jpg", b"")}, data={"survey": "崂山"}).json()
    run_tasks()

    ((_, headers, body),) = receiver.received
    event = json.loads(body)
    assert event["type"] == "job.failed"
    assert event["data"].items() >= {"id": job["id"], "survey": "崂山", "failed_images": 1}.items()
    key = base64.b64decode(receiver.secret.removeprefix("whsec_"))
    signed_content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == f"v1,{base64.b64encode(hmac.digest(key, signed_content, 'sha256')).decode()}"
    )
    assert int(headers["webhook-timestamp"]) == pytest.approx(time.time(), abs=120)
    webhook_state = admin_client.get("/webhook").json()
    assert (
        bool(webhook_state["last_attempt_at"]),
        webhook_state["last_error"],
        "secret" in webhook_state,
    ) == (True, None, False)


def test_deliver_webhook_ignores_redirect_and_retries_same_message(
    receiver, submit_and_cancel_job, run_tasks, context, admin_client, caplog
):
    receiver.statuses = [307]
    submit_and_cancel_job()
    run_tasks()
    assert "redirects are not followed" in admin_client.get("/webhook").json()["last_error"]
    assert "The webhook failed" in caplog.text and "private-path" not in caplog.text

    skip_retry_delay(context)
    run_tasks()
    first, second = ((path, headers["webhook-id"], body) for path, headers, body in receiver.received)
    assert first == second
    assert (admin_client.get("/webhook").json()["last_error"], skip_retry_delay(context)) == (None, None)


def test_deliver_webhook_stops_after_last_retry_delay(
    receiver, submit_and_cancel_job, run_tasks, context, admin_client
):
    receiver.statuses = [503] * 100
    submit_and_cancel_job()
    total_delay = timedelta()
    while (remaining_delay := skip_retry_delay(context)) is not None:
        total_delay += remaining_delay
        run_tasks()
    assert (len(receiver.received), total_delay.days) == (len(RETRY_DELAYS_S) + 1, 2)
    assert "last attempt" in admin_client.get("/webhook").json()["last_error"]


def test_remove_webhook_discards_queued_messages(receiver, submit_and_cancel_job, run_tasks, admin_client):
    submit_and_cancel_job()
    admin_client.delete("/webhook")
    run_tasks()
    assert (receiver.received, admin_client.get("/webhook").json()["url"]) == ([], None)


@pytest.mark.parametrize(
    "url", ["", "gis.example/hook", "ftp://gis.example", "https://", "http://a b", "http://a:x"]
)
def test_set_webhook_rejects_invalid_url(admin_client, url):
    response = admin_client.put("/webhook", json={"url": url})
    assert (response.status_code, "https://host/path" in response.json()["detail"]) == (422, True)
