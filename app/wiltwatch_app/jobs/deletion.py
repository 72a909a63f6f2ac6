"""Deleting a job or a survey, and moving a job to another survey."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, delete, exists, or_, select
from sqlalchemy.orm import Session

from wiltwatch_app import surveys
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.db.database import SYNCHRONIZE_BY_FETCH
from wiltwatch_app.db.images import Image, SideRecord
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Job, JobFile, Survey
from wiltwatch_app.db.originals import load_photo_sha256s
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.geo.base import DEM_POSITION_SOURCE
from wiltwatch_app.jobs import lifecycle as job_lifecycle
from wiltwatch_app.jobs.originals import OrphanedFiles
from wiltwatch_app.jobs.review_work import describe_review_work
from wiltwatch_app.pipeline.name_conflicts import save_name_conflicts
from wiltwatch_app.pipeline.scheduling import enqueue_images
from wiltwatch_app.tasks import progress
from wiltwatch_app.trees import removal


def delete_job(db: Session, job: Job, discard_verdicts: bool) -> OrphanedFiles:
    """Delete `job`. Images shared with another job, and trees with views in other images, are retained."""
    job_lifecycle.lock_job(db, job)
    survey_id, exclusive_image_ids = job.survey_id, list_exclusive_image_ids(db, job)
    if not discard_verdicts and (work := describe_review_work(db, Image.id.in_(exclusive_image_ids))):
        raise ConflictError(
            "job_has_review_work", t"Job {job.id} has {work}. Delete it with discard_verdicts=true."
        )
    file_sha256s, photo_sha256s = {file.sha256 for file in job.files}, load_photo_sha256s(db, survey_id)
    affected_image_ids = list_affected_image_ids(db, job)
    save_name_conflicts(db, list_job_images(db, job))
    job_lifecycle.cancel_job_tasks(db, job)
    delete_images(db, exclusive_image_ids)
    db.execute(delete(Job).where(Job.id == job.id))
    reprocess_affected_images(db, survey_id, affected_image_ids)
    deleted_photo_sha256s = photo_sha256s - load_photo_sha256s(db, survey_id)
    return OrphanedFiles(file_sha256s | deleted_photo_sha256s, exclusive_image_ids)


def delete_survey(db: Session, survey: Survey, discard_verdicts: bool) -> OrphanedFiles:
    surveys.lock_survey(db, survey.id)
    in_survey = Image.survey_id == survey.id
    if not (discard_verdicts or survey.sample) and (work := describe_review_work(db, in_survey)):
        raise ConflictError(
            "survey_has_review_work", t"{survey.name} has {work}. Delete it with discard_verdicts=true."
        )
    orphaned_files = OrphanedFiles(
        set(db.scalars(select(JobFile.sha256).join(Job).where(Job.survey_id == survey.id)))
        | load_photo_sha256s(db, survey.id),
        db.scalars(select(Image.id).where(in_survey)).all(),
    )
    db.execute(delete(Survey).where(Survey.id == survey.id))
    return orphaned_files


def list_job_images(db: Session, job: Job) -> Sequence[Image]:
    image_ids = select(JobFile.image_id).where(JobFile.job_id == job.id)
    return db.scalars(select(Image).where(Image.id.in_(image_ids))).all()


def list_exclusive_image_ids(db: Session, job: Job) -> Sequence[int]:
    """Return the ids of the images that belong to `job` and to no other job."""
    job_image_ids = select(JobFile.image_id).where(JobFile.job_id == job.id)
    is_shared = exists().where(JobFile.image_id == Image.id, JobFile.job_id != job.id)
    return db.scalars(
        select(Image.id).where(Image.id.in_(job_image_ids), ~is_shared).order_by(Image.id)
    ).all()


def list_affected_image_ids(db: Session, job: Job) -> Sequence[int]:
    """Return the ids of the images whose position or GSD may come from `job`, or that have a task in it."""
    file_ids = select(JobFile.id).where(JobFile.job_id == job.id)
    clauses: list[ColumnElement[bool]] = [
        Image.id.in_(select(SideRecord.image_id).where(SideRecord.file_id.in_(file_ids))),
        Image.id.in_(
            select(Task.image_id).where(Task.job_id == job.id, Task.status.in_(UNFINISHED_STATUSES))
        ),
    ]
    if job.gsd_m or job.crs:
        clauses.append(Image.id.in_(select(JobFile.image_id).where(JobFile.job_id == job.id)))
    if any(file.kind == FileKind.ELEVATION for file in job.files):
        clauses.append(Image.position_source == DEM_POSITION_SOURCE)
    return db.scalars(select(Image.id).where(Image.survey_id == job.survey_id, or_(*clauses))).all()


def delete_images(db: Session, image_ids: Sequence[int]) -> None:
    removal.delete_image_views(db, image_ids)
    db.execute(delete(Image).where(Image.id.in_(image_ids)), execution_options=SYNCHRONIZE_BY_FETCH)


def reprocess_affected_images(db: Session, survey_id: int, affected_image_ids: Sequence[int]) -> None:
    """Requeue `affected_image_ids` to undo the removed job, or delete the survey if it has no jobs left."""
    if not db.scalar(select(exists().where(Job.survey_id == survey_id))):
        db.execute(delete(Survey).where(Survey.id == survey_id))
        return
    remaining_query = select(Image).where(Image.survey_id == survey_id, Image.id.in_(affected_image_ids))
    enqueue_images(db, db.scalars(remaining_query).all(), job_id=None)
    progress.finalize_completed_jobs(db, survey_id)
