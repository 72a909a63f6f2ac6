import os
import signal
from pathlib import Path

from testing.deployment import Deployment, submit_job, wait_for_job
from testing.services import wait_until
from tests.worker.test_embedded import process_images, simulate_task
from wiltwatch_app.tasks.queue import Handler
from wiltwatch_worker import celery_app


def disable_polling():
    celery_app.POLL_INTERVAL_S = 3600


def test_worker_runs_tasks_in_spawned_child_restarts_it_and_stops_on_sigterm(tmp_path, redis):
    with Deployment(tmp_path, workers=1, broker_url=redis.url) as deployment:
        admin, (worker,) = deployment.create_client("admin"), deployment.workers

        def list_runner_pids():
            return {int(row["name"].rpartition(":")[2]) for row in admin.get("/queue").json()["workers"]}

        (first_pid,) = wait_until(list_runner_pids, "the runner")
        # A forked child would have its parent's command line.
        assert b"multiprocessing.spawn" in Path(f"/proc/{first_pid}/cmdline").read_bytes()

        os.kill(first_pid, signal.SIGKILL)
        job = wait_for_job(admin, submit_job(admin, [("notes.jpg", b"text")]))
        assert (job["status"], job["failed_images"]) == ("failed", 1)
        assert len(list_runner_pids() - {first_pid}) == 1

        worker.process.terminate()
        assert worker.process.wait(60) == 0
        assert list_runner_pids() == set()
        assert "Traceback" not in worker.log_path.read_text()


def test_worker_process_runs_task_on_message_without_polling(context, station_client, redis):
    context.settings.broker_url = redis.url
    handlers = {"inspect": Handler(simulate_task)}
    with celery_app.run_celery_workers(context, handlers, disable_polling, concurrency=1):
        assert process_images(station_client, "a.jpg") == ["done"]
