"""Enqueueing tasks, and the task handler interface."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from typing import Any

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.batches import iter_id_batches
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.database import DUE_TASK_COUNT_KEY, SYNCHRONIZE_BY_FETCH
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Status
from wiltwatch_app.db.tasks import Task


class Priority(IntEnum):
    # Short tasks that block a job's completion, such as linking.
    URGENT = 0
    # A job's own tasks. Jobs are scheduled round-robin.
    NORMAL = 1
    # Blocks no job, and its failure does not propagate.
    BACKGROUND = 2


# Up to these sizes, an image's tasks may be batched.
SMALL_FILE_BYTES = 2**20
SMALL_IMAGE_PIXELS = 1024**2

INSPECT_TASK_KIND = "inspect"
REGISTER_TASK_KIND = "register"

SaveCallback = Callable[[Session], None]


@dataclass(frozen=True)
class Handler:
    """The callbacks for one task kind.

    `run` does the slow work outside any transaction, and returns a callback that saves its results. The
    callback runs in the transaction that completes the task, with the survey locked, and only if the lease is
    still held. `run` may therefore be repeated, and must be idempotent. A WiltwatchError fails the task
    immediately; any other exception consumes one attempt. `on_failure` runs in the transaction that records
    the failure.

    With `accepts_batches`, `run` may receive several small tasks of one job as additional positional
    arguments. They are saved together. After any failure, each is rerun individually.
    """

    run: Callable[[AppContext, Task], SaveCallback | None]
    on_failure: Callable[[Session, Task], None] | None = None
    accepts_batches: bool = False


def enqueue_task(
    db: Session,
    kind: str,
    *,
    survey_id: int,
    job_id: int | None = None,
    image_id: int | None = None,
    payload: dict[str, Any] | None = None,
    priority: Priority = Priority.NORMAL,
    key: str | None = None,
    delay_s: float = 0,
    max_defer_s: float = 0,
) -> None:
    """Add a task to the caller's transaction.

    A job is not finished while it has a task. Of the tasks with the same `key`, at most one is queued and at
    most one is running. For up to `max_defer_s` seconds, the task is deferred while its survey has unfinished
    job tasks.
    """
    task = Task(
        kind=kind,
        survey_id=survey_id,
        job_id=job_id,
        image_id=image_id,
        payload=payload or {},
        priority=int(priority),
        key=key,
        due_at=get_utc_now() + timedelta(seconds=delay_s),
        patient_until=get_utc_now() + timedelta(seconds=max_defer_s) if max_defer_s else None,
    )
    enqueue_tasks(db, [task])


def enqueue_tasks(db: Session, tasks: Sequence[Task]) -> None:
    """Add `tasks`, skipping any whose key matches a queued task."""
    db.info[DUE_TASK_COUNT_KEY] = db.info.get(DUE_TASK_COUNT_KEY, 0) + len(tasks)
    keys = [task.key for task in tasks if task.key]
    # The row lock prevents a worker from claiming the duplicate before the caller's changes are visible.
    duplicate_query = (
        select(Task.key).where(Task.key.in_(keys), Task.status == Status.QUEUED).with_for_update()
    )
    queued_keys = set(db.scalars(duplicate_query)) if keys else set()
    db.add_all(task for task in tasks if task.key not in queued_keys)


def enqueue_image_tasks(db: Session, kind: str, images: Sequence[Image], job_id: int | None) -> None:
    """Insert one task per image in a single statement, so that a large job does not block other writers."""
    if images:
        db.info[DUE_TASK_COUNT_KEY] = db.info.get(DUE_TASK_COUNT_KEY, 0) + len(images)
        insert_statement = insert(Task).values(kind=kind, job_id=job_id, priority=Priority.NORMAL.value)
        rows = [
            {
                "survey_id": image.survey_id,
                "image_id": image.id,
                "small": image.size_bytes <= SMALL_FILE_BYTES,
            }
            for image in images
        ]
        db.execute(insert_statement, rows)


def delete_image_tasks(db: Session, image_ids: Collection[int]) -> None:
    """Delete the images' unfinished non-background tasks. A running one loses its lease and result."""
    delete_statement = delete(Task).where(
        Task.status.in_(UNFINISHED_STATUSES), Task.priority != Priority.BACKGROUND.value
    )
    for batch in iter_id_batches(image_ids):
        db.execute(delete_statement.where(Task.image_id.in_(batch)), execution_options=SYNCHRONIZE_BY_FETCH)
