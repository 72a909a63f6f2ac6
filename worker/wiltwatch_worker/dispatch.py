"""Notifies workers of due tasks: immediately after a commit, and again at each periodic sweep."""

import logging
import threading
import time
from collections.abc import Callable

from sqlalchemy.exc import DBAPIError

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.statistics import refresh_statistics
from wiltwatch_app.jobs.originals import retry_pending_deletions
from wiltwatch_app.jobs.uploads.store import delete_expired_uploads
from wiltwatch_app.tasks import leases, scheduling
from wiltwatch_worker.background_thread import BackgroundService

log = logging.getLogger(__name__)

SWEEP_INTERVAL_S = 2
CLEANUP_INTERVAL_S = 3600
MAX_NOTIFICATIONS = 32


class Dispatcher(BackgroundService):
    """Calls `wake_workers` from its own thread, so a slow or unreachable broker never blocks a request."""

    def __init__(
        self, context: AppContext, handlers: leases.Handlers, wake_workers: Callable[[int], None]
    ) -> None:
        self._context = context
        self._handlers = handlers
        self._wake_workers = wake_workers
        self._due_count = 0
        self._stopped = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run_loop, name="dispatch", daemon=True)
        self._next_cleanup_at = 0.0

    def start_thread(self) -> None:
        self._context.database.notify = self._notify_due_tasks
        self._thread.start()

    def stop_thread(self) -> None:
        self._stopped = True
        self._notify_due_tasks(1)

    def _notify_due_tasks(self, count: int) -> None:
        with self._condition:
            self._due_count += count
            self._condition.notify()

    def _run_loop(self) -> None:
        next_sweep_at = time.monotonic()
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._due_count, timeout=next_sweep_at - time.monotonic())
                due_count, self._due_count = self._due_count, 0
            if self._stopped:
                return
            try:
                if is_sweep := time.monotonic() >= next_sweep_at:
                    next_sweep_at = time.monotonic() + SWEEP_INTERVAL_S
                    due_count = self._sweep_queue()
                if due_count:
                    self._wake_workers(min(due_count, MAX_NOTIFICATIONS))
                if is_sweep:
                    refresh_statistics(self._context.database)
            except DBAPIError as error:
                log.warning("Cannot sweep the queue: %s", error.orig)
            except Exception:
                # Keep the thread alive: otherwise tasks with expired leases would never be recovered.
                log.exception("The sweep failed.")

    def _sweep_queue(self) -> int:
        leases.recover_lost_tasks(self._context, self._handlers)
        if time.monotonic() >= self._next_cleanup_at:
            self._next_cleanup_at = time.monotonic() + CLEANUP_INTERVAL_S
            self._context.storage.delete_stale_staging_directories()
            delete_expired_uploads(self._context.storage)
            retry_pending_deletions(self._context)
        with self._context.database.open_read_session() as db:
            return scheduling.count_due_tasks(db, MAX_NOTIFICATIONS)
