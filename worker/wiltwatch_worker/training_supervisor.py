"""A worker's slot for one training at a time. It runs concurrently with tasks, so detection continues."""

import logging
import subprocess
import threading
import time
from contextlib import suppress
from shutil import which

from sqlalchemy.exc import DBAPIError

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.subprocesses import spawn_python_module
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.db.models import Training
from wiltwatch_app.training import lifecycle as trainings
from wiltwatch_models.core.extras import can_train
from wiltwatch_models.core.messages import Message
from wiltwatch_worker.background_thread import BackgroundService
from wiltwatch_worker.training_process import TrainingProcessArgs

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 1
STOP_TIMEOUT_S = 3


class TrainingSlot(BackgroundService):
    """A thread that claims trainings, and holds the lease of each while a child process does the work."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._poll_for_trainings, name="training", daemon=True)
        # Workers without a GPU delay their claim, so that a worker with a GPU claims first.
        self._claim_delay_s = (
            2 * POLL_INTERVAL_S if context.settings.broker_url and not which("nvidia-smi") else 0
        )

    def start_thread(self) -> None:
        self._thread.start()

    def stop_thread(self) -> None:
        """Stop the thread. A running training is released, and resumes later from its checkpoint."""
        self._stopped.set()
        self._thread.join(STOP_TIMEOUT_S)

    def _poll_for_trainings(self) -> None:
        while not self._stopped.wait(POLL_INTERVAL_S):
            try:
                if training := self._claim_training():
                    with suppress(trainings.LeaseLostError):
                        self._supervise_training(training)
            except DBAPIError as error:
                log.warning("Cannot claim or supervise a training: %s", error.orig)
            except Exception:
                # Keep the thread alive: otherwise no further training would start.
                log.exception("The training slot failed.")

    def _claim_training(self) -> Training | None:
        if not trainings.has_claimable_training(self._context, can_train()) or self._stopped.wait(
            self._claim_delay_s
        ):
            return None
        return trainings.claim_training(self._context, can_train())

    def _supervise_training(self, training: Training) -> None:
        context = self._context
        log.info("Training %s starts, at attempt %s.", training.id, training.attempts)
        deadline = time.monotonic() + 60 * (training.minutes or 0) + context.settings.task_timeout_s
        arguments = TrainingProcessArgs(
            settings=context.settings, training_id=training.id, lease=str(training.lease)
        )
        # A new session (POSIX) or process group (Windows) keeps Ctrl-C from reaching the child, which would
        # consume an attempt.
        with spawn_python_module(
            "wiltwatch_worker.training_process",
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as child:
            try:
                assert child.stdin is not None
                child.stdin.write(arguments.model_dump_json().encode() + b"\n")
                while not self._stopped.wait(POLL_INTERVAL_S) and child.poll() is None:
                    if time.monotonic() > deadline:
                        with trainings.open_lease_transaction(context, training) as (_, locked_training):
                            return trainings.finish_training(
                                locked_training,
                                Status.FAILED,
                                Message("training_timeout", t"It ran past WILTWATCH_TASK_TIMEOUT_S."),
                            )
                    # The child keeps running through a database restart.
                    with suppress(DBAPIError):
                        trainings.renew_lease(context, training)
            finally:
                child.kill()
        # If the child finished or failed, it has recorded its status and cleared the lease, so this raises
        # `LeaseLostError`.
        trainings.release_training(context, training, count_attempt=not self._stopped.is_set())
        log.warning("Training %s was interrupted, with code %s.", training.id, child.returncode)
        return None
