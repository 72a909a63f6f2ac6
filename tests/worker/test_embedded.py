import multiprocessing
import os
import signal
import time

from testing.deployment import submit_job, wait_for_job
from testing.services import wait_until
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.tasks.queue import Handler
from wiltwatch_worker import dispatch, embedded
from wiltwatch_worker.embedded import run_embedded_workers


def simulate_task(context, task):
    with context.database.open_read_session() as db:
        name = db.get(Image, task.image_id).name
    if name == "crash.jpg":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep({"hang.jpg": 600, "slow.jpg": 2.5}.get(name, 0))

    def mark_image_done(db):
        db.get(Image, task.image_id).status = Status.DONE

    return mark_image_done


def simulate_bundle(context, *tasks):
    saves = [simulate_task(context, task) for task in tasks]
    return lambda db: [save(db) for save in saves]


def process_images(station, *names):
    job = wait_for_job(station, submit_job(station, [(name, name.encode()) for name in names]), 120)
    return [image["error"] or image["status"] for image in job["images"]]


def run_fake_workers(context):
    handlers = {"inspect": Handler(simulate_bundle, accepts_batches=True)}
    return run_embedded_workers(context, handlers, initializer=os.getpid)


def test_embedded_runner_fails_only_image_that_crashes_or_hangs(context, station_client):
    context.settings.max_attempts, context.settings.task_timeout_s, context.settings.lease_s = 1, 1, 4
    with run_fake_workers(context):
        good, crash, hang, last = process_images(station_client, "a.jpg", "crash.jpg", "hang.jpg", "z.jpg")
    assert (good, last) == ("done", "done")
    assert crash.startswith("crash.jpg failed") and hang.startswith("hang.jpg failed")


def test_heartbeat_renews_lease_of_long_task(context, station_client, monkeypatch):
    context.settings.max_attempts, context.settings.lease_s = 1, 2
    monkeypatch.setattr(dispatch, "SWEEP_INTERVAL_S", 0.1)
    with run_fake_workers(context):
        assert process_images(station_client, "slow.jpg") == ["done"]


def test_dispatcher_wakes_idle_runner_on_commit(context, station_client, monkeypatch):
    monkeypatch.setattr(dispatch, "SWEEP_INTERVAL_S", 3600)
    with run_fake_workers(context):
        assert [process_images(station_client, name) for name in ("a.jpg", "b.jpg", "c.jpg")] == [
            ["done"]
        ] * 3


def test_worker_pool_adds_second_runner_on_backlog_and_stops_both(context, station_client, monkeypatch):
    monkeypatch.setattr(embedded, "get_thread_count", lambda: 2)

    def count_runners():
        return sum(child.name == "runner" for child in multiprocessing.active_children())

    with run_fake_workers(context):
        assert process_images(station_client, "a.jpg") == ["done"]
        assert count_runners() == 1
        assert process_images(station_client, *(f"{number}.jpg" for number in range(20))) == ["done"] * 20
        assert count_runners() == 2
    wait_until(lambda: count_runners() == 0, "the runners to end", 30)
