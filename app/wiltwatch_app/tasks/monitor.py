"""Queue status and worker heartbeats."""

from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.message_schemas import ErrorReport
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.jobs import Status, Survey
from wiltwatch_app.db.tasks import Task, Worker
from wiltwatch_app.tasks.queue import Priority
from wiltwatch_models.core.extras import can_train

# Workers send a heartbeat at least this often, and are considered dead after three missed heartbeats.
HEARTBEAT_INTERVAL_S = 10
HEARTBEAT_TIMEOUT = timedelta(seconds=3 * HEARTBEAT_INTERVAL_S)
WORKER_RETENTION = timedelta(days=1)
MAX_LISTED_FAILURES = 50


class TaskOut(ErrorReport):
    model_config = ConfigDict(from_attributes=True)

    id: int
    kind: str = Field(examples=["inspect"])
    survey_id: int
    job_id: int | None
    image_id: int | None
    attempts: int


class WorkerOut(BaseModel):
    name: str = Field(description="Host name and process id.", examples=["office-pc:4312"])
    alive: bool
    started_at: datetime
    seen_at: datetime
    task: TaskOut | None


class QueueState(BaseModel):
    queued: int
    running: int
    failed: int
    oldest_wait_s: float = Field(description="The wait of the oldest due task, background work aside.")
    workers: list[WorkerOut]
    failures: list[TaskOut] = Field(description="The latest tasks that failed for good.")


def record_heartbeat(db: Session, name: str) -> None:
    db.execute(delete(Worker).where(Worker.seen_at < get_utc_now() - WORKER_RETENTION))
    db.merge(Worker(name=name, seen_at=get_utc_now(), can_train=can_train()))


def unregister_worker(db: Session, name: str) -> None:
    db.execute(delete(Worker).where(Worker.name == name))


def is_training_unavailable(db: Session) -> bool:
    """Whether workers are running and none of them can train."""
    can_train_values = set(
        db.scalars(select(Worker.can_train).where(Worker.seen_at > get_utc_now() - HEARTBEAT_TIMEOUT))
    )
    return can_train_values == {False}


def get_queue_state(db: Session) -> QueueState:
    counts = dict(db.execute(select(Task.status, func.count()).group_by(Task.status)).all())
    oldest_due_at = db.scalar(
        select(func.min(Task.due_at)).where(
            Task.status == Status.QUEUED, Task.priority != Priority.BACKGROUND.value
        )
    )
    tasks_by_worker = {
        task.worker: TaskOut.model_validate(task)
        for task in db.scalars(select(Task).where(Task.status == Status.RUNNING))
    }
    failure_query = (
        select(Task).where(Task.status == Status.FAILED).order_by(Task.id.desc()).limit(MAX_LISTED_FAILURES)
    )
    return QueueState(
        queued=counts.get(Status.QUEUED, 0),
        running=counts.get(Status.RUNNING, 0),
        failed=counts.get(Status.FAILED, 0),
        oldest_wait_s=max(0, (get_utc_now() - oldest_due_at).total_seconds()) if oldest_due_at else 0,
        workers=[
            WorkerOut(
                name=worker.name,
                alive=get_utc_now() - worker.seen_at < HEARTBEAT_TIMEOUT,
                started_at=worker.started_at,
                seen_at=worker.seen_at,
                task=tasks_by_worker.get(worker.name),
            )
            for worker in db.scalars(select(Worker).order_by(Worker.name))
        ],
        failures=[TaskOut.model_validate(task) for task in db.scalars(failure_query)],
    )


def check_database(db: Session) -> None:
    """Run a query, which raises if the database is unreachable or has no schema."""
    db.scalar(select(Survey.id).limit(1))
