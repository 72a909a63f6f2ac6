"""Moves a job, with its images and their metadata, trees and verdicts, to another survey."""

from collections.abc import Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from wiltwatch_app import surveys
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.database import SYNCHRONIZE_BY_FETCH
from wiltwatch_app.db.images import IS_REPROCESSABLE, Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Job, Status, Survey
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.jobs import lifecycle as job_lifecycle
from wiltwatch_app.jobs.deletion import (
    delete_images,
    list_affected_image_ids,
    list_exclusive_image_ids,
    list_job_images,
    reprocess_affected_images,
)
from wiltwatch_app.jobs.originals import OrphanedFiles
from wiltwatch_app.jobs.review_work import describe_review_work
from wiltwatch_app.jobs.sidecar_copies import collect_job_metadata, transfer_job_metadata
from wiltwatch_app.pipeline.name_conflicts import save_name_conflicts
from wiltwatch_app.pipeline.scheduling import enqueue_job_tasks
from wiltwatch_app.trees import removal


def move_job(db: Session, job: Job, survey_name: str) -> OrphanedFiles:
    """Move `job` with its images, trees and verdicts. An image shared with another job is copied."""
    job_lifecycle.lock_job(db, job)
    source_survey_id, target_survey = job.survey_id, surveys.get_or_create_survey(db, survey_name)
    if target_survey.id == source_survey_id:
        return OrphanedFiles()
    if target_survey.sample != job.survey.sample:
        raise ConflictError(
            "job_move_sample", t"Generated sample imagery and real imagery cannot share a survey."
        )
    exclusive_image_ids = list_exclusive_image_ids(db, job)
    target_hashes = select(Image.sha256).where(Image.survey_id == target_survey.id).correlate(None)
    duplicate_image_ids = db.scalars(
        select(Image.id).where(Image.id.in_(exclusive_image_ids), Image.sha256.in_(target_hashes))
    ).all()
    if work := describe_review_work(db, Image.id.in_(duplicate_image_ids)):
        raise ConflictError(
            "move_loses_review_work",
            t"Job {job.id} has {work}. {target_survey.name} already has the same images, so they would be "
            t"lost. Delete one of the two jobs.",
        )
    moved_image_ids = sorted(set(exclusive_image_ids) - set(duplicate_image_ids))
    affected_image_ids = list_affected_image_ids(db, job)
    # The target survey may have neighbours and sidecars for them. Listed before their tasks are cancelled.
    requeued_image_ids = db.scalars(
        select(Image.id).where(
            Image.id.in_(moved_image_ids), Image.status.in_((Status.DONE, *UNFINISHED_STATUSES))
        )
    ).all()
    save_name_conflicts(db, list_job_images(db, job))
    metadata = collect_job_metadata(db, job)

    job_lifecycle.cancel_job_tasks(db, job)
    removal.move_image_trees(db, moved_image_ids, target_survey)
    _reassign_job_rows(db, job, moved_image_ids, target_survey)
    created_images = _relink_job_files(db, job)
    changed_image_ids = transfer_job_metadata(db, job, metadata, moved_image_ids)
    delete_images(db, duplicate_image_ids)
    requeued_images = db.scalars(
        select(Image).where(
            Image.id.in_(requeued_image_ids)
            | (Image.id.in_(changed_image_ids - set(moved_image_ids)) & IS_REPROCESSABLE)
        )
    ).all()
    _requeue_moved_job(db, job, [*requeued_images, *created_images])
    reprocess_affected_images(db, source_survey_id, affected_image_ids)
    return OrphanedFiles(image_ids=duplicate_image_ids)


def _reassign_job_rows(db: Session, job: Job, moved_image_ids: Sequence[int], target_survey: Survey) -> None:
    for table, image_id in ((Image, Image.id), (Task, Task.image_id)):
        db.execute(
            update(table).where(image_id.in_(moved_image_ids)).values(survey_id=target_survey.id),
            execution_options=SYNCHRONIZE_BY_FETCH,
        )
    db.execute(delete(Task).where(Task.job_id == job.id))
    job.survey, job.moved = target_survey, True
    db.flush()


def _relink_job_files(db: Session, job: Job) -> list[Image]:
    """Link each file to the target survey's image with the same SHA-256. Return the created images."""
    images = {
        image.sha256: image for image in db.scalars(select(Image).where(Image.survey_id == job.survey_id))
    }
    created_images = []
    for file in job.files:
        if file.image_id is None:
            file.error = None
            continue
        if file.sha256 not in images:
            images[file.sha256] = Image(
                survey_id=job.survey_id,
                sha256=file.sha256,
                name=file.name,
                size_bytes=file.size_bytes,
                status=Status.CANCELLED,
            )
            created_images.append(images[file.sha256])
        if file.image_id != images[file.sha256].id:
            file.image = images[file.sha256]
    db.flush()
    return created_images


def _requeue_moved_job(db: Session, job: Job, images: list[Image]) -> None:
    """Requeue `job` with `images`, unless it is cancelled: a cancelled job requires an explicit retry."""
    if job.status != Status.CANCELLED:
        job.status, job.finished_at = Status.QUEUED, None
        enqueue_job_tasks(db, job, images, read_sidecars=any(file.image_id is None for file in job.files))
