"""Cancelling a job, and retrying its failed or cancelled files."""

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError, make_not_found_error
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Job, JobFile, Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.pipeline.scheduling import enqueue_job_tasks
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.tasks import progress

RETRYABLE_STATUSES = (Status.FAILED, Status.CANCELLED)


def lock_job(db: Session, job: Job) -> None:
    """Lock the job's survey, and refresh `job` from the database."""
    survey_id = job.survey_id
    lock_survey(db, survey_id)
    if db.get(Job, job.id, populate_existing=True) is None:
        raise make_not_found_error("job", job.id)
    if job.survey_id != survey_id:
        raise ConflictError("job_moved", t"Job {job.id} has just been moved. Try again.")


def cancel_job(db: Session, job: Job) -> None:
    """Cancel `job`, retaining its completed results. Idempotent."""
    lock_job(db, job)
    if job.status in UNFINISHED_STATUSES:
        cancel_job_tasks(db, job)
        progress.finalize_job(db, job, Status.CANCELLED)
    elif job.status != Status.CANCELLED:
        raise ConflictError(
            "job_already_ended", t"Job {job.id} has already ended, so it cannot be cancelled."
        )


def cancel_job_tasks(db: Session, job: Job) -> None:
    """Cancel the job's tasks, or reassign them to another unfinished job that shares their image."""
    unfinished_clauses = (Task.job_id == job.id, Task.status.in_(UNFINISHED_STATUSES))
    successor_job_id = (
        select(JobFile.job_id)
        .join(Job)
        .where(JobFile.image_id == Task.image_id, Job.id != job.id, Job.status.in_(UNFINISHED_STATUSES))
        .order_by(Job.id)
        .limit(1)
        .correlate(Task)
        .scalar_subquery()
    )
    db.execute(
        update(Task).where(*unfinished_clauses, successor_job_id.is_not(None)).values(job_id=successor_job_id)
    )
    db.execute(
        update(Image)
        .where(
            Image.id.in_(select(Task.image_id).where(*unfinished_clauses)),
            Image.status.in_(UNFINISHED_STATUSES),
        )
        .values(status=Status.CANCELLED)
    )
    db.execute(
        update(Task).where(*unfinished_clauses).values(status=Status.CANCELLED, lease=None, lease_until=None)
    )


def retry_job(db: Session, job: Job) -> None:
    """Requeue the job's failed and cancelled files. Completed images are not reprocessed."""
    lock_job(db, job)
    retryable_clauses = (Task.job_id == job.id, Task.status.in_(RETRYABLE_STATUSES))
    # A job with a position list also processes images that other jobs submitted.
    belongs_to_job = or_(
        Image.id.in_(select(JobFile.image_id).where(JobFile.job_id == job.id)),
        Image.id.in_(select(Task.image_id).where(*retryable_clauses)),
    )
    images = db.scalars(
        select(Image).where(
            belongs_to_job, Image.survey_id == job.survey_id, Image.status.in_(RETRYABLE_STATUSES)
        )
    ).all()
    sidecars = [file for file in job.files if file.image_id is None]
    should_reread_sidecars = any(file.error or job.status == Status.CANCELLED for file in sidecars)
    if not (images or should_reread_sidecars or job.status == Status.CANCELLED):
        raise ConflictError("job_nothing_to_retry", t"Nothing in job {job.id} has failed or was cancelled.")
    for file in sidecars:
        file.error = None
    db.execute(delete(Task).where(*retryable_clauses))
    if job.status not in UNFINISHED_STATUSES:
        job.status, job.finished_at = Status.QUEUED, None
    enqueue_job_tasks(db, job, images, read_sidecars=should_reread_sidecars)
