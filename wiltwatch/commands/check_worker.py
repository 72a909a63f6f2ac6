"""wiltwatch check-worker: a health check for a machine or container that runs a worker."""

import socket

from wiltwatch_app.core.errors import UnavailableError


def check_worker() -> None:
    """Check that a worker runs here. Exits with 0 if one on this machine has reported lately."""
    from wiltwatch.startup import open_existing_context
    from wiltwatch_app.tasks.monitor import get_queue_state

    with open_existing_context(upgrade=False).database.open_read_session() as db:
        workers = get_queue_state(db).workers
    host = socket.gethostname()
    if not any(worker.alive and worker.name.rpartition(":")[0] == host for worker in workers):
        raise UnavailableError(f"No worker on {host} has reported lately.")
