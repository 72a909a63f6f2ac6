"""wiltwatch worker: run a Celery worker for the scaled deployment."""

import time
from typing import Annotated

import typer

from wiltwatch.garbage_collection import freeze_imports
from wiltwatch_app.core.errors import InvalidInputError


def start_worker(
    concurrency: Annotated[int, typer.Option(min=1, help="Tasks at once. One already uses every core.")] = 1,
) -> None:
    """Process jobs for a server. Give it the server's WILTWATCH_* settings."""
    with freeze_imports():
        from wiltwatch.logs import configure_logging
        from wiltwatch.startup import open_context, read_settings
        from wiltwatch_worker.celery_app import run_celery_workers
        from wiltwatch_worker.handlers import HANDLERS
        from wiltwatch_worker.runner_process import exit_on_stop_signals

    if read_settings().broker_url is None:
        raise InvalidInputError(
            "A worker needs WILTWATCH_BROKER_URL, as in redis://host:6379/0. "
            "Without a broker, 'wiltwatch serve' processes jobs by itself."
        )
    configure_logging()
    context = open_context()
    exit_on_stop_signals()
    with run_celery_workers(context, HANDLERS, configure_logging, concurrency):
        while True:
            # On Windows, SIGBREAK does not interrupt a sleep, so its handler runs only between sleeps.
            time.sleep(1)
