"""Task scheduling order: urgent tasks, then jobs round-robin, then background tasks."""

from sqlalchemy import ColumnElement, Select, bindparam, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.base import UtcDateTime, get_utc_now
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Job, Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.tasks.queue import INSPECT_TASK_KIND, REGISTER_TASK_KIND, Priority

# A batch of this size takes no longer than one large photo.
MAX_BATCH_SIZE = 32

_NOW = bindparam("now", type_=UtcDateTime)
_other_task = aliased(Task)

_IS_DUE: ColumnElement[bool] = (
    (Task.status == Status.QUEUED)
    & (Task.due_at <= _NOW)
    & or_(
        Task.key.is_(None), ~exists().where(_other_task.key == Task.key, _other_task.status == Status.RUNNING)
    )
    & or_(
        Task.patient_until.is_(None),
        Task.patient_until <= _NOW,
        ~exists().where(
            _other_task.survey_id == Task.survey_id,
            _other_task.status.in_(UNFINISHED_STATUSES),
            _other_task.job_id.is_not(None),
        ),
    )
)
_NEXT_JOB_ID = (
    select(Job.id)
    .where(
        Job.status.in_(UNFINISHED_STATUSES),
        exists().where(Task.job_id == Job.id, Task.priority == Priority.NORMAL.value, _IS_DUE),
    )
    .order_by(Job.served_at.nulls_first(), Job.id)
    .limit(1)
    .correlate(None)
    .scalar_subquery()
)

# Built once, because building a statement costs more than running it. Each uses an index.
_SELECT_DUE_TASK = select(Task).where(_IS_DUE).limit(1).execution_options(populate_existing=True)
_QUERIES_BY_PRIORITY: tuple[Select[Task], ...] = (
    _SELECT_DUE_TASK.where(Task.priority == Priority.URGENT.value).order_by(Task.due_at),
    # One image is finished before the next is begun, so that review can start early.
    _SELECT_DUE_TASK.where(Task.priority == Priority.NORMAL.value, Task.job_id == _NEXT_JOB_ID).order_by(
        Task.image_id, Task.id
    ),
    _SELECT_DUE_TASK.order_by(Task.priority, Task.job_id, Task.image_id, Task.id),
)
_SELECT_DUE_TASK_BY_ID = _SELECT_DUE_TASK.where(Task.id == bindparam("id"))
_COUNT_DUE_TASKS = select(func.count()).select_from(
    select(Task.id).where(_IS_DUE).limit(bindparam("max_count")).subquery()
)


def find_next_task(db: Session) -> Task | None:
    parameters = {"now": get_utc_now()}
    task = next(filter(None, (db.scalar(query, parameters) for query in _QUERIES_BY_PRIORITY)), None)
    if task is None or task.kind != REGISTER_TASK_KIND:
        return task
    # Registration needs the positions of the job's other photos, and would be repeated as each became known.
    inspection_query = _SELECT_DUE_TASK.filter_by(
        kind=INSPECT_TASK_KIND, priority=task.priority, job_id=task.job_id
    )
    return db.scalar(inspection_query.order_by(Task.image_id), parameters) or task


def collect_task_batch(db: Session, first_task: Task) -> list[Task]:
    """Return `first_task` and the next small due tasks of its kind and job. Requires the survey lock."""
    matching_query = _SELECT_DUE_TASK.where(Task.small, Task.id != first_task.id).filter_by(
        kind=first_task.kind,
        priority=first_task.priority,
        survey_id=first_task.survey_id,
        job_id=first_task.job_id,
    )
    batch_query = matching_query.order_by(Task.image_id, Task.id).limit(MAX_BATCH_SIZE - 1)
    return [first_task, *db.scalars(batch_query, {"now": get_utc_now()})]


def is_task_due(db: Session, task: Task) -> bool:
    return db.scalar(_SELECT_DUE_TASK_BY_ID, {"id": task.id, "now": get_utc_now()}) is not None


def count_due_tasks(db: Session, max_count: int) -> int:
    return db.scalars(_COUNT_DUE_TASKS, {"now": get_utc_now(), "max_count": max_count}).one()
