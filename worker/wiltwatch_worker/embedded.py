"""The embedded runners: child processes of `wiltwatch serve`, which it wakes through a pipe."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection

from wiltwatch_app.context import AppContext
from wiltwatch_app.tasks import leases
from wiltwatch_models.core.threads import get_thread_count
from wiltwatch_worker.dispatch import Dispatcher
from wiltwatch_worker.runner import Runner
from wiltwatch_worker.runner_process import RunnerSupervisor, exit_with_parent
from wiltwatch_worker.training_supervisor import TrainingSlot

BACKLOG_TASKS = 10


@contextmanager
def run_embedded_workers(
    context: AppContext, handlers: leases.Handlers, initializer: Callable[[], None]
) -> Iterator[None]:
    """Run the workers for the duration of the `with` block. Each child process calls `initializer` first."""
    pool = _WorkerPool(partial(RunnerSupervisor, context, handlers, initializer, _run_tasks_on_wake))
    try:
        with (
            Dispatcher(context, handlers, pool.wake_workers).run_in_background(),
            TrainingSlot(context).run_in_background(),
        ):
            yield
    finally:
        pool.stop_workers()


class _WorkerPool:
    """One runner process, and a second after the first backlog, so inference overlaps decoding and saving."""

    def __init__(self, create_supervisor: Callable[[], RunnerSupervisor]) -> None:
        self._create_supervisor = create_supervisor
        self._supervisors = [create_supervisor()]
        self._can_grow = get_thread_count() > 1
        self._lock = threading.Lock()

    def wake_workers(self, count: int) -> None:
        with self._lock:
            if self._can_grow and count >= BACKLOG_TASKS:
                self._supervisors.append(self._create_supervisor())
                self._can_grow = False
        for supervisor in self._supervisors:
            supervisor.wake_child()

    def stop_workers(self) -> None:
        with self._lock:
            self._can_grow = False
        for supervisor in self._supervisors:
            supervisor.stop_child()


def _run_tasks_on_wake(runner: Runner, pipe: Connection) -> None:
    # Lower the priority: on a laptop, inference shares the CPU with a reviewer's interactive requests. At an
    # even lower priority, a busy server would starve the runner while it holds SQLite's write lock.
    if hasattr(os, "nice"):
        os.nice(5)
    wake_event = threading.Event()
    threading.Thread(
        target=exit_with_parent, args=(runner, pipe, wake_event.set), name="listen", daemon=True
    ).start()
    runner.start_heartbeat()
    while True:
        wake_event.clear()
        if not runner.run_next_task():
            wake_event.wait()
