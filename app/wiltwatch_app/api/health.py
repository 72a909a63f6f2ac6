"""Routes for service readiness and queue status."""

from fastapi import APIRouter
from pydantic import BaseModel

from wiltwatch_app.api.dependencies import Admin, Db
from wiltwatch_app.tasks import monitor

router = APIRouter(tags=["service"])


class Health(BaseModel):
    status: str = "ok"


@router.get("/health", name="health")
def check_health(db: Db) -> Health:
    """200 when the database answers. Redis and the workers may be down: jobs are still accepted."""
    monitor.check_database(db)
    return Health()


@router.get("/queue")
def read_queue(_caller: Admin, db: Db) -> monitor.QueueState:
    """If `oldest_wait_s` grows while no worker has a task, the workers or Redis are down."""
    return monitor.get_queue_state(db)
