"""The Celery worker. A message only signals that tasks are due; the tasks themselves are in the database."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection

from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.tasks import leases
from wiltwatch_worker.dispatch import Dispatcher
from wiltwatch_worker.runner import Runner
from wiltwatch_worker.runner_process import RunnerSupervisor, exit_with_parent
from wiltwatch_worker.training_supervisor import TrainingSlot

log = logging.getLogger(__name__)

QUEUE_NAME = "wiltwatch"
WORK_TASK_NAME = "wiltwatch.work"
# One message occupies a worker for about this long, so that its broker connection is serviced in between.
TIME_SLICE_S = 3
POLL_INTERVAL_S = 3


def create_celery(settings: Settings) -> Celery:
    if not (settings.broker_url or "").startswith(("redis://", "rediss://", "redis+socket://")):
        raise InvalidInputError("WILTWATCH_BROKER_URL must look like redis://host:6379/0.")
    celery = Celery("wiltwatch", broker=settings.broker_url, set_as_current=False)
    celery.conf.update(
        task_default_queue=QUEUE_NAME,
        task_ignore_result=True,
        task_publish_retry=False,
        # Together these keep a busy worker from holding messages that an idle one could take.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_connect_timeout": 3,
            "socket_timeout": 10,
            "socket_keepalive": True,
        },
    )
    return celery


class Publisher:
    """Fills the broker queue up to the due task count, so that it stays bounded with no worker running."""

    def __init__(self, celery: Celery) -> None:
        self._celery = celery
        self._connection = celery.connection_for_write()
        self._is_broker_down = False

    def __call__(self, count: int) -> None:
        try:
            self._connection.ensure_connection(max_retries=0)
            for _ in range(count - self._connection.default_channel.client.llen(QUEUE_NAME)):
                self._celery.send_task(WORK_TASK_NAME, connection=self._connection, ignore_result=True)
        except (KombuError, RedisError, OSError) as error:
            if not self._is_broker_down:
                log.warning("Redis is unreachable, so tasks wait in the database: %s", error)
            self._is_broker_down = True
            self._connection.collect()
            self._connection = self._celery.connection_for_write()
        else:
            if self._is_broker_down:
                log.info("Redis is reachable again.")
            self._is_broker_down = False


@contextmanager
def run_celery_workers(
    context: AppContext, handlers: leases.Handlers, initializer: Callable[[], None], concurrency: int
) -> Iterator[None]:
    """Run `concurrency` worker processes for the duration of the `with` block.

    Celery's own process pool does not support Windows, so each process runs Celery's single-process pool.
    """
    # Validate `broker_url` before any process starts.
    create_celery(context.settings)
    with ExitStack() as stack:
        for _ in range(concurrency):
            stack.callback(RunnerSupervisor(context, handlers, initializer, _consume_messages).stop_child)
            stack.enter_context(TrainingSlot(context).run_in_background())
        yield


def _consume_messages(runner: Runner, pipe: Connection) -> None:
    threading.Thread(target=exit_with_parent, args=(runner, pipe), name="listen", daemon=True).start()
    context, run_lock = runner.context, threading.Lock()
    celery = create_celery(context.settings)

    def run_next_task() -> bool:
        with run_lock:
            return runner.run_next_task()

    def run_due_tasks() -> None:
        deadline = time.monotonic() + TIME_SLICE_S
        while run_next_task():
            if time.monotonic() > deadline:
                return context.database.notify(1)
        return None

    def poll_for_tasks() -> None:
        """Poll the database: Celery stops consuming after a failed ack, as when Redis restarts."""
        while True:
            time.sleep(POLL_INTERVAL_S)
            while run_next_task():
                pass

    celery.task(run_due_tasks, name=WORK_TASK_NAME, shared=False, lazy=False)
    # Otherwise Celery logs every message.
    logging.getLogger("celery").setLevel(logging.WARNING)
    # Workers also sweep the queue, so processing continues while the API is down.
    Dispatcher(context, runner.handlers, Publisher(celery)).start_thread()
    runner.start_heartbeat()
    threading.Thread(target=poll_for_tasks, name="poll", daemon=True).start()
    celery.set_current()
    # Unlike `celery.Worker`, it installs no signal handlers and does not configure logging.
    celery.WorkController(
        pool="solo", concurrency=1, without_gossip=True, without_mingle=True, without_heartbeat=True
    ).start()
