"""Computing job progress, and finalizing completed jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import bindparam, case, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.database import SYNCHRONIZE_BY_FETCH
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Job, JobFile, Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.tasks import webhooks

# Once a job is waiting only for a survey-level task, other jobs may defer that task by at most this long.
MAX_FINAL_DEFERRAL = timedelta(seconds=5)

_HAS_UNFINISHED_TASK = exists().where(Task.job_id == Job.id, Task.status.in_(UNFINISHED_STATUSES))
_HAS_IMAGE = exists().where(JobFile.job_id == Job.id, JobFile.image_id == Image.id)
# A job with a sidecar also processes images that other jobs submitted.
_HAS_IMAGE_TASK = exists().where(Task.job_id == Job.id, Task.image_id == Image.id)
_SELECT_IDLE_JOBS = select(Job, _HAS_IMAGE.where(~Image.linked) | _HAS_IMAGE_TASK.where(~Image.linked)).where(
    Job.survey_id == bindparam("survey_id"),
    Job.status.in_(UNFINISHED_STATUSES),
    # CASE forces the evaluation order, so that a busy job's images are not scanned after each of its tasks.
    case((_HAS_UNFINISHED_TASK, False), else_=~_HAS_IMAGE.where(Image.status.in_(UNFINISHED_STATUSES))),
)

_DONE_TASK_FRACTION = (
    select(func.avg(case((Task.status == Status.DONE, 1.0), else_=0.0)))
    .where(Task.image_id == Image.id, Task.job_id.is_not(None))
    .scalar_subquery()
)
_FILE_PROGRESS = case(
    (or_(Image.status.in_((Status.DONE, Status.FAILED)), Image.id.is_(None)), 1.0),
    (Image.status == Status.RUNNING, func.coalesce(_DONE_TASK_FRACTION, 0.0)),
    else_=0.0,
)
_SELECT_JOB_PROGRESS = (
    select(
        JobFile.job_id,
        func.avg(_FILE_PROGRESS),
        func.count(Image.id),
        func.count().filter(or_(Image.status == Status.FAILED, JobFile.error.is_not(None))),
    )
    .outerjoin(Image, JobFile.image_id == Image.id)
    .where(JobFile.job_id.in_(bindparam("jobs", expanding=True)))
    .group_by(JobFile.job_id)
)


@dataclass(frozen=True)
class JobProgress:
    progress: float
    image_count: int
    failed_images: int


def finalize_completed_jobs(db: Session, survey_id: int) -> None:
    """Finalize the survey's jobs with no pending tasks or images. The caller holds the survey lock."""
    is_awaiting_linking = False
    for job, has_unlinked_images in db.execute(_SELECT_IDLE_JOBS, {"survey_id": survey_id}).all():
        is_awaiting_linking |= has_unlinked_images
        if not has_unlinked_images:
            finalize_job(db, job, _determine_final_status(db, job))
    if is_awaiting_linking:
        deadline = get_utc_now() + MAX_FINAL_DEFERRAL
        deferred_task_update = update(Task).where(
            Task.survey_id == survey_id, Task.status == Status.QUEUED, Task.patient_until > deadline
        )
        db.execute(deferred_task_update.values(patient_until=deadline))


def reopen_jobs(db: Session, image_ids: Sequence[int]) -> None:
    """Set done jobs that contain any of `image_ids` back to running: the images have unlinked detections."""
    job_ids = select(JobFile.job_id).where(JobFile.image_id.in_(image_ids))
    done_job_update = update(Job).where(Job.id.in_(job_ids), Job.status == Status.DONE)
    db.execute(
        done_job_update.values(status=Status.RUNNING, finished_at=None),
        execution_options=SYNCHRONIZE_BY_FETCH,
    )


def finalize_job(db: Session, job: Job, status: Status) -> None:
    job.status, job.finished_at = status, get_utc_now()
    db.execute(delete(Task).where(Task.job_id == job.id, Task.status == Status.DONE))
    if webhooks.get_webhook(db):
        job_progress = compute_job_progress(db, [job])[job.id]
        webhooks.enqueue_job_event(db, job, job_progress.image_count, job_progress.failed_images)


def compute_job_progress(db: Session, jobs: Sequence[Job]) -> dict[int, JobProgress]:
    """Return progress by job id. Files weigh equally; a running one adds its fraction of done tasks."""
    rows = db.execute(_SELECT_JOB_PROGRESS, {"jobs": [job.id for job in jobs]})
    aggregates = {
        job_id: (float(mean_progress), image_count, failed_count)
        for job_id, mean_progress, image_count, failed_count in rows
    }
    progress_by_job = {}
    for job in jobs:
        mean_progress, image_count, failed_count = aggregates.get(job.id, (0.0, 0, 0))
        is_complete = job.status in (Status.DONE, Status.FAILED)
        progress_by_job[job.id] = JobProgress(
            1.0 if is_complete else min(round(mean_progress, 4), 0.99), image_count, failed_count
        )
    return progress_by_job


def _determine_final_status(db: Session, job: Job) -> Status:
    """Return FAILED if no image of `job` succeeded (or no sidecar, if it has no images), else DONE."""
    files = db.execute(
        select(Image.status, JobFile.error)
        .select_from(JobFile)
        .outerjoin(Image, JobFile.image_id == Image.id)
        .where(JobFile.job_id == job.id)
    ).all()
    image_successes = [status == Status.DONE for status, _ in files if status]
    return Status.DONE if any(image_successes or [error is None for _, error in files]) else Status.FAILED
