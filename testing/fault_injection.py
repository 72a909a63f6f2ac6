"""Fault injection for the fault benchmark. Each fault acts only on processes that the benchmark started."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from testing.deployment import Deployment, ManagedProcess
from testing.services import Postgres, Redis
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.db.tasks import Task

Fault = Callable[[], None]

BUSY_WORKER_TIMEOUT_S = 10


@dataclass
class FaultInjector:
    deployment: Deployment
    rng: Random
    # Tasks that a worker held at the moment when it was killed or paused.
    interrupted_task_count: int = 0
    # A killed process remains in `Task.worker` until the lease expires.
    _killed_pids: set[int] = field(default_factory=set)

    def list_embedded_faults(self) -> list[Fault]:
        return [self.kill_server, self.kill_server_and_runner, self.kill_runner, self.pause_worker]

    def list_scaled_faults(self, postgres: Postgres, redis: Redis) -> list[Fault]:
        def restart_redis() -> None:
            redis.kill_server()
            time.sleep(1)
            redis.start_server()

        def restart_postgres() -> None:
            self._sleep_random_delay()
            postgres.kill_server()
            postgres.start_server()

        return [
            self.kill_server,
            self.kill_worker,
            self.kill_runner,
            self.pause_worker,
            redis.flush_all,
            restart_redis,
            restart_postgres,
        ]

    def kill_server(self) -> None:
        """Send SIGKILL to the `serve` process only, and restart it."""
        self._sleep_random_delay()
        self.deployment.server.process.kill()
        self.deployment.server.process.wait()
        self.deployment.server.start_process()

    def kill_server_and_runner(self) -> None:
        """Send SIGKILL to `serve` and its runner, as in a power failure, and restart them."""
        self._suspend_busy_worker()
        self.deployment.server.kill_process_group()
        self.deployment.server.start_process()

    def kill_runner(self) -> None:
        """Send SIGKILL to the child process that runs tasks, as the OOM killer would."""
        if pid := self._suspend_busy_worker():
            os.kill(pid, signal.SIGKILL)
            self._killed_pids.add(pid)

    def kill_worker(self) -> None:
        """Send SIGKILL to a Celery worker and its child process, and restart the worker."""
        pid = self._suspend_busy_worker()
        worker = self._find_managed_process(pid) if pid else self.deployment.workers[0]
        assert worker
        worker.kill_process_group()
        worker.start_process()

    def pause_worker(self) -> None:
        if pid := self._suspend_busy_worker():
            # Long enough for the lease to expire and for the sweep to detect that.
            time.sleep(self.deployment.context.settings.lease_s + 3)
            os.kill(pid, signal.SIGCONT)

    def _sleep_random_delay(self) -> None:
        """Sleep for up to 0.2 s, so that some faults occur during an upload and others during processing."""
        time.sleep(self.rng.uniform(0, 0.2))

    def _suspend_busy_worker(self) -> int | None:
        """Send SIGSTOP to a process that holds a task, so that the fault always interrupts work.

        Returns its pid, or None after `BUSY_WORKER_TIMEOUT_S`.
        """
        deadline = time.monotonic() + BUSY_WORKER_TIMEOUT_S
        while time.monotonic() < deadline:
            for pid in self._list_busy_pids():
                os.kill(pid, signal.SIGSTOP)
                if pid in self._list_busy_pids():
                    self.interrupted_task_count += 1
                    return pid
                os.kill(pid, signal.SIGCONT)
            time.sleep(0.01)
        return None

    def _list_busy_pids(self) -> list[int]:
        """Return the pids of this deployment's live processes that hold a task."""
        with suppress(DBAPIError), self.deployment.context.database.open_read_session() as db:
            worker_names = db.scalars(select(Task.worker).where(Task.status == Status.RUNNING))
            pids = [int(name.rpartition(":")[2]) for name in worker_names if name]
            return [pid for pid in pids if pid not in self._killed_pids and self._find_managed_process(pid)]
        return []

    def _find_managed_process(self, pid: int) -> ManagedProcess | None:
        with suppress(ProcessLookupError):
            process_group_id = os.getpgid(pid)
            commands = (self.deployment.server, *self.deployment.workers)
            return next((command for command in commands if command.process.pid == process_group_id), None)
        return None
