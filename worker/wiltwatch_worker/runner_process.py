"""A runner in a child process, which is restarted when it exits and exits with its parent.

The child is spawned on every operating system, so its arguments must be picklable.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from sqlalchemy.exc import DBAPIError

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.tasks import leases, monitor
from wiltwatch_worker.runner import Runner, get_worker_name

log = logging.getLogger(__name__)

RESTART_DELAY_S = 0.5
STOP_TIMEOUT_S = 5
# Only Windows has SIGBREAK, which Ctrl-Break and service wrappers send.
STOP_SIGNALS = tuple(number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGBREAK"))

# Runs in the child, with a runner and the pipe from the parent. It must call `exit_with_parent` in a thread.
type MainLoop = Callable[[Runner, Connection], None]


class RunnerSupervisor:
    """Starts a child process that calls `initializer` and then `main_loop`, and restarts it when it exits."""

    def __init__(
        self,
        context: AppContext,
        handlers: leases.Handlers,
        initializer: Callable[[], None],
        main_loop: MainLoop,
    ) -> None:
        self._context = context
        self._handlers = handlers
        self._child_arguments = (context.settings, handlers, initializer, main_loop)
        self._stopped = threading.Event()
        self._restart_lock = threading.Lock()
        self._child, self._pipe = self._spawn_child()
        self._watcher = threading.Thread(target=self._monitor_child, name="supervise", daemon=True)
        self._watcher.start()

    def wake_child(self) -> None:
        with suppress(OSError):
            self._pipe.send_bytes(b"")

    def stop_child(self) -> None:
        with self._restart_lock:
            self._stopped.set()
            self._pipe.close()
        self._watcher.join(STOP_TIMEOUT_S)
        self._child.kill()

    def _spawn_child(self) -> tuple[BaseProcess, Connection]:
        spawn_context = multiprocessing.get_context("spawn")
        child_connection, parent_connection = spawn_context.Pipe(duplex=False)
        arguments = (*self._child_arguments, child_connection)
        child = spawn_context.Process(target=_run_child, args=arguments, name="runner")
        child.start()
        child_connection.close()
        return child, parent_connection

    def _monitor_child(self) -> None:
        while True:
            self._child.join()
            if self._stopped.is_set():
                return
            log.warning("The runner ended with code %s. Starting another.", self._child.exitcode)
            name = get_worker_name(self._child.pid)
            # If this fails, the lease is recovered when it expires.
            with suppress(DBAPIError):
                leases.recover_lost_tasks(self._context, self._handlers, dead_worker=name)
                with self._context.database.open_transaction() as db:
                    monitor.unregister_worker(db, name)
            self._stopped.wait(RESTART_DELAY_S)
            with self._restart_lock:
                if self._stopped.is_set():
                    return
                self._child, self._pipe = self._spawn_child()


def exit_on_stop_signals() -> None:
    """Make each of `STOP_SIGNALS` raise `SystemExit` in the parent, so that it can stop its children."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: sys.exit(0))


def exit_with_parent(runner: Runner, pipe: Connection, on_wake: Callable[[], None] = lambda: None) -> None:
    """Call `on_wake` for each message on `pipe`. When it closes, release the current tasks and exit."""
    # The pipe closes when the parent ends, even by kill -9.
    with suppress(EOFError, OSError):
        while True:
            pipe.recv_bytes()
            on_wake()
    runner.stop_processing()
    os._exit(0)


def _run_child(
    settings: Settings,
    handlers: leases.Handlers,
    initializer: Callable[[], None],
    main_loop: MainLoop,
    pipe: Connection,
) -> None:
    initializer()
    # Otherwise the garbage collector scans all modules every few photos, often while a survey is locked.
    gc.freeze()
    # Ctrl-C and service managers signal the whole group. The parent then closes the pipe.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    main_loop(Runner(AppContext(settings), handlers), pipe)
