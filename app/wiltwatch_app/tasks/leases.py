"""The task lifecycle: claimed with a lease, then completed, failed or released.

Each transition requires the survey lock and a valid lease, so a worker that was suspended, disconnected or
superseded cannot save results.

Small tasks are claimed in a batch under one lease, because a transaction costs more than one such task.
A batch consumes no attempt: after any failure, each of its tasks is retried individually.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.database import DUE_TASK_COUNT_KEY
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Job, JobFile, Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.tasks import lease_state, progress, scheduling
from wiltwatch_app.tasks.queue import Handler, Priority, SaveCallback, delete_image_tasks
from wiltwatch_models.core.messages import Message

Handlers = Mapping[str, Handler]

_SELECT_LEASED_TASKS = select(Task).where(
    Task.id.in_(bindparam("ids", expanding=True)), Task.lease == bindparam("lease")
)
_START_JOB = (
    update(Job)
    .where(Job.id == bindparam("job"))
    .values(status=Status.RUNNING, served_at=bindparam("time"))
    .execution_options(synchronize_session=False)
)
_START_IMAGES = (
    update(Image)
    .where(Image.id.in_(bindparam("images", expanding=True)), Image.status == Status.QUEUED)
    .values(status=Status.RUNNING)
    .execution_options(synchronize_session=False)
)


def claim_tasks(context: AppContext, handlers: Handlers, worker: str) -> list[Task]:
    """Lease one task, or a batch of small tasks, to `worker`. Return an empty list if none is due."""
    while True:
        with context.database.open_transaction() as db:
            task = scheduling.find_next_task(db)
            if task is None:
                return []
            # On PostgreSQL another worker may have selected the same task.
            if context.database.is_sqlite or (
                _try_lock_survey(db, task) and scheduling.is_task_due(db, task)
            ):
                is_batched = task.small and task.kind in handlers and handlers[task.kind].accepts_batches
                tasks = scheduling.collect_task_batch(db, task) if is_batched else [task]
                _start_tasks(context, db, tasks, worker)
                return tasks


def complete_tasks(context: AppContext, claimed_tasks: Sequence[Task], save: SaveCallback | None) -> bool:
    """Call `save` and mark `claimed_tasks` done in one transaction. Return False if the lease was lost."""
    with context.database.open_transaction() as db:
        tasks = _lock_leased_tasks(db, claimed_tasks)
        # Cancelling or moving a job can split a batch.
        if len(tasks) < len(claimed_tasks) or len({(task.survey_id, task.job_id) for task in tasks}) > 1:
            for task in tasks:
                _requeue_task(db, task, 0)
            return False
        for task in tasks:
            # A job's completed tasks are retained until it ends, because its progress is computed from them.
            if task.job_id is None:
                db.delete(task)
            else:
                lease_state.clear_lease(task, Status.DONE)
        db.flush()
        if save:
            save(db)
        progress.finalize_completed_jobs(db, claimed_tasks[0].survey_id)
        return True


def fail_task(
    context: AppContext, handlers: Handlers, claimed_task: Task, message: Message, *, is_permanent: bool
) -> None:
    with context.database.open_transaction() as db:
        for task in _lock_leased_tasks(db, [claimed_task]):
            if is_permanent:
                _mark_task_failed(db, handlers, task, message)
            else:
                _retry_or_fail_task(context, db, handlers, task, message)


def release_tasks(context: AppContext, claimed_tasks: Sequence[Task], delay_s: float = 0) -> None:
    """Requeue `claimed_tasks` to run after `delay_s` seconds, and decrement `Task.attempts`.

    Used on shutdown, on a database or disk outage, and when a batch fails. Tasks whose lease has been lost
    are skipped.
    """
    with context.database.open_transaction() as db:
        for task in _lock_leased_tasks(db, claimed_tasks):
            lease_state.decrement_attempts(task)
            _requeue_task(db, task, delay_s)


def recover_lost_tasks(context: AppContext, handlers: Handlers, dead_worker: str | None = None) -> None:
    """Retry or fail the running tasks of `dead_worker` or, if it is None, those whose lease has expired."""
    with context.database.open_read_session() as db:
        is_lost = (
            Task.worker == dead_worker if dead_worker else lease_state.build_expired_clause(context, db, Task)
        )
        tasks = db.scalars(select(Task).where(Task.status == Status.RUNNING, is_lost)).all()
    for lost_task in tasks:
        with context.database.open_transaction() as db:
            for task in _lock_leased_tasks(db, [lost_task]):
                if task.lease_until == lost_task.lease_until:
                    cause = Message(
                        "worker_stopped",
                        t"The worker stopped while processing it. It may be damaged, or need more memory.",
                    )
                    _retry_or_fail_task(context, db, handlers, task, cause)


def _try_lock_survey(db: Session, task: Task) -> bool:
    try:
        lock_survey(db, task.survey_id)
    except NotFoundError:
        return False
    return True


def _build_lease_params(claimed_tasks: Sequence[Task]) -> dict[str, object]:
    return {"ids": [task.id for task in claimed_tasks], "lease": claimed_tasks[0].lease}


def _lock_leased_tasks(db: Session, claimed_tasks: Sequence[Task]) -> Sequence[Task]:
    return (
        db.scalars(_SELECT_LEASED_TASKS, _build_lease_params(claimed_tasks)).all()
        if _try_lock_survey(db, claimed_tasks[0])
        else []
    )


def _start_tasks(context: AppContext, db: Session, tasks: Sequence[Task], worker: str) -> None:
    lease_state.grant_lease(context, db, tasks)
    for task in tasks:
        task.worker, task.small = worker, False
    first_task = tasks[0]
    if first_task.job_id:
        db.execute(_START_JOB, {"job": first_task.job_id, "time": get_utc_now()})
    if first_task.image_id and first_task.priority != Priority.BACKGROUND:
        db.execute(_START_IMAGES, {"images": [task.image_id for task in tasks]})


def _requeue_task(db: Session, task: Task, delay_s: float) -> None:
    lease_state.clear_lease(task, Status.QUEUED)
    task.due_at = get_utc_now() + timedelta(seconds=delay_s)
    db.info[DUE_TASK_COUNT_KEY] = db.info.get(DUE_TASK_COUNT_KEY, 0) + 1


def _retry_or_fail_task(
    context: AppContext, db: Session, handlers: Handlers, task: Task, message: Message
) -> None:
    if not lease_state.has_attempts_left(context, task):
        _mark_task_failed(db, handlers, task, _build_last_attempt_message(db, task, message))
    else:
        task.error = message
        _requeue_task(db, task, delay_s=context.settings.retry_wait_s * (2 ** max(task.attempts - 1, 0) - 1))


def _build_last_attempt_message(db: Session, task: Task, cause: Message) -> Message:
    if task.image_id is None:
        return Message(
            "task_attempts_exhausted",
            t"The task '{task.kind}' failed at attempt {task.attempts}, the last. {cause}",
        )
    name = db.get_one(Image, task.image_id).name
    return Message("image_attempts_exhausted", t"{name} failed at attempt {task.attempts}, the last. {cause}")


def _mark_task_failed(db: Session, handlers: Handlers, task: Task, message: Message) -> None:
    lease_state.clear_lease(task, Status.FAILED)
    task.error = message
    if task.image_id and task.priority != Priority.BACKGROUND:
        image = db.get_one(Image, task.image_id)
        image.status, image.error = Status.FAILED, message
        delete_image_tasks(db, [image.id])
    elif task.job_id and task.priority != Priority.BACKGROUND:
        sidecar_update = update(JobFile).where(JobFile.job_id == task.job_id, JobFile.image_id.is_(None))
        db.execute(sidecar_update.values(error=message))
    if (handler := handlers.get(task.kind)) and handler.on_failure:
        handler.on_failure(db, task)
    progress.finalize_completed_jobs(db, task.survey_id)
