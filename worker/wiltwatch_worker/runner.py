"""Claims and runs tasks, for both the embedded runner and Celery."""

import errno
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import DBAPIError

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import DiskFullError, UnavailableError, WiltwatchError
from wiltwatch_app.db.outages import is_database_outage
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.tasks import lease_state, leases, monitor
from wiltwatch_app.tasks.queue import Priority
from wiltwatch_models.core.messages import Message

log = logging.getLogger(__name__)

OUTAGE_RETRY_DELAY_S = 5
DISK_FULL_RETRY_DELAY_S = 300


def get_worker_name(pid: int | None = None) -> str:
    return f"{socket.gethostname()}:{pid or os.getpid()}"


def is_outage(error: Exception) -> bool:
    """Return whether `error` is an infrastructure failure, which retries the task instead of failing it."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_database_outage(error) or isinstance(error, DiskFullError | UnavailableError)


def _format_task_label(tasks: list[Task]) -> str:
    suffix = f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
    return f"Task {tasks[0].id}{suffix} ({tasks[0].kind})"


class Runner:
    """Runs one task or bundle at a time, so that a file that crashes the process can be identified."""

    def __init__(self, context: AppContext, handlers: leases.Handlers) -> None:
        self.context = context
        self.handlers = handlers
        self.name = get_worker_name()
        self._current: tuple[list[Task], float] | None = None
        self._stopped = threading.Event()

    def run_next_task(self) -> bool:
        """Claim and run one task or bundle. Return False if none was claimed."""
        if self._stopped.is_set():
            return False
        try:
            tasks = leases.claim_tasks(self.context, self.handlers, self.name)
        except DBAPIError as error:
            log.warning("Cannot claim a task: %s", error.orig)
            return False
        if not tasks:
            return False
        self._current = tasks, time.monotonic()
        try:
            self._run_tasks(tasks)
        finally:
            self._current = None
        return True

    def start_heartbeat(self) -> None:
        """Start a thread that renews the current task's lease and updates the admin's worker list."""
        threading.Thread(target=self._run_heartbeat_loop, name="lease", daemon=True).start()

    def stop_processing(self) -> None:
        """Release the current tasks, so that the process can exit immediately. Thread-safe."""
        self._stopped.set()
        with suppress(DBAPIError):
            if current := self._current:
                leases.release_tasks(self.context, current[0])
            with self.context.database.open_transaction() as db:
                monitor.unregister_worker(db, self.name)

    def _run_tasks(self, tasks: list[Task]) -> None:
        task, label = tasks[0], _format_task_label(tasks)
        fail_task = partial(leases.fail_task, self.context, self.handlers, task)
        log_fields = {"task_id": task.id, "kind": task.kind, "job_id": task.job_id, "image_id": task.image_id}
        task_log, started_at = logging.LoggerAdapter(log, log_fields), time.monotonic()
        try:
            # Background tasks write large derived files, which must also leave the reserved disk space free.
            if task.priority == Priority.BACKGROUND and task.image_id:
                self.context.storage.check_free_space(0)
            save = self.handlers[task.kind].run(self.context, *tasks)
            if leases.complete_tasks(self.context, tasks, save):
                task_log.info("%s took %.2f s.", label, time.monotonic() - started_at)
            else:
                task_log.info("%s was cancelled or taken over, so its result is dropped.", label)
        except Exception as error:
            if is_outage(error):
                task_log.warning("%s must wait: %s", label, error)
                delay_s = (
                    DISK_FULL_RETRY_DELAY_S if isinstance(error, DiskFullError) else OUTAGE_RETRY_DELAY_S
                )
                self._record_outcome(partial(leases.release_tasks, self.context, tasks, delay_s))
            elif len(tasks) > 1:
                task_log.info("%s will be run one by one, after an error: %r", label, error)
                self._record_outcome(partial(leases.release_tasks, self.context, tasks))
            elif isinstance(error, WiltwatchError):
                task_log.warning("%s failed: %s", label, error)
                self._record_outcome(partial(fail_task, error.message, is_permanent=True))
            else:
                task_log.exception("%s raised an error.", label)
                # The exception's message may contain paths and SQL, which must not be exposed to a station.
                error_type = type(error).__name__
                cause = Message("task_crashed", t"It raised {error_type}; the worker's log has the details.")
                self._record_outcome(partial(fail_task, cause, is_permanent=False))

    def _record_outcome(self, write_outcome: Callable[[], None]) -> None:
        """Call `write_outcome`, retrying during a database outage, when no other work is possible anyway."""
        while not self._stopped.is_set():
            try:
                return write_outcome()
            except DBAPIError as error:
                if not is_outage(error):
                    # The lease then expires, which consumes an attempt.
                    return log.exception("Cannot record the end of a task.")
                self._stopped.wait(1)
        return None

    def _run_heartbeat_loop(self) -> None:
        settings = self.context.settings
        while not self._stopped.is_set():
            current = self._current
            if current and time.monotonic() - current[1] > settings.task_timeout_s:
                # Only exiting stops a decoder that hangs in C code. The process is then restarted.
                log.error(
                    "%s ran past WILTWATCH_TASK_TIMEOUT_S. Ending this worker.",
                    _format_task_label(current[0]),
                )
                os._exit(1)
            try:
                with self.context.database.open_transaction() as db:
                    if current:
                        lease_state.renew_lease(self.context, db, current[0])
                    monitor.record_heartbeat(db, self.name)
            except DBAPIError as error:
                log.warning("Cannot renew the lease: %s", error.orig)
            self._stopped.wait(min(settings.lease_s / 4, monitor.HEARTBEAT_INTERVAL_S))
