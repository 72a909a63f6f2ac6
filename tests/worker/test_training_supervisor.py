import subprocess
import sys

import pytest

from testing.services import wait_until
from tests.model_archives import make_model_files, make_model_zip
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.db.models import Training
from wiltwatch_app.training import lifecycle as trainings
from wiltwatch_worker import training_supervisor


def test_celery_worker_runs_comparison_in_training_slot(scaled_server):
    admin = scaled_server.create_client("admin", "modeller")
    queued = admin.post("/models", content=make_model_zip(make_model_files())).raise_for_status().json()
    url = f"/trainings/{queued['id']}"
    wait_until(lambda: admin.get(url).json()["finished_at"], "the comparison")
    comparison = admin.get(f"/models/{queued['model_version']}/comparison").raise_for_status().json()
    assert comparison["base"]["version"] == queued["base_version"]


@pytest.fixture
def child_processes(monkeypatch, row_factory):
    """Queue a training whose subprocess blocks on stdin, and return the list of started subprocesses."""
    processes = []

    def start_idle_process(_name, **options):
        processes.append(subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], **options))
        return processes[-1]

    monkeypatch.setattr(training_supervisor, "spawn_python_module", start_idle_process)
    monkeypatch.setattr(training_supervisor, "POLL_INTERVAL_S", 0.02)
    row_factory.insert_row(
        Training(account_id=row_factory.create_account().id, base_version="a", model_version="b")
    )
    return processes


def get_status_and_attempts(context):
    with context.database.open_read_session() as db:
        training = db.get_one(Training, 1)
        return training.status, training.attempts


def test_training_slot_consumes_attempt_on_crash_but_not_on_shutdown(context, child_processes):
    with training_supervisor.TrainingSlot(context).run_in_background():
        wait_until(lambda: child_processes, "the first process")
        child_processes[0].kill()
        wait_until(lambda: len(child_processes) == 2, "the second process")
        assert get_status_and_attempts(context) == (Status.RUNNING, 2)
    assert (get_status_and_attempts(context), child_processes[1].poll() is not None) == (
        (Status.QUEUED, 1),
        True,
    )


def test_training_slot_kills_subprocess_on_cancel(context, child_processes):
    with training_supervisor.TrainingSlot(context).run_in_background():
        wait_until(lambda: child_processes, "the process")
        with context.database.open_transaction() as db:
            trainings.cancel_training(trainings.lock_training(db, 1))
        child_processes[0].wait(60)
        assert get_status_and_attempts(context) == (Status.CANCELLED, 1)


def test_training_slot_kills_subprocess_on_timeout(context, child_processes):
    context.settings.task_timeout_s = 0.01
    with training_supervisor.TrainingSlot(context).run_in_background():
        wait_until(lambda: get_status_and_attempts(context)[0] == Status.FAILED, "the failure")
        assert child_processes[0].wait(60) != 0
