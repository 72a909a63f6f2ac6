"""Counting a survey's images by status, without the failed ones that a later copy has replaced."""

from functools import cache

from pydantic import BaseModel, Field
from sqlalchemy import and_, exists, func, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, JobFile, Status


class ImageCounts(BaseModel):
    total: int = Field(description="The sum of the other counts.")
    waiting: int
    done: int
    failed: int = Field(description="A failed file no longer counts once a later copy of it is done.")
    cancelled: int


def count_images(db: Session, survey_id: int) -> ImageCounts:
    query = select(Image.status, func.count()).where(Image.survey_id == survey_id).group_by(Image.status)
    counts = dict.fromkeys(Status, 0) | dict(db.execute(query).all())
    if counts[Status.FAILED]:
        counts[Status.FAILED] -= len(_find_replaced_image_ids(db, survey_id))
    return ImageCounts(
        total=sum(counts.values()),
        waiting=sum(counts[status] for status in UNFINISHED_STATUSES),
        done=counts[Status.DONE],
        failed=counts[Status.FAILED],
        cancelled=counts[Status.CANCELLED],
    )


def _find_replaced_image_ids(db: Session, survey_id: int) -> set[int]:
    """Return the ids of the failed images for which a later job has a processed file of the same name.

    Files with identical content, such as empty ones, share an image. Each of their names needs a replacement.
    """
    files = (
        select(JobFile.name, JobFile.job_id, JobFile.image_id)
        .join(JobFile.image)
        .filter_by(survey_id=survey_id)
    )
    failed_files = files.where(Image.status == Status.FAILED)
    done_files = files.where(Image.status == Status.DONE).subquery()
    is_later_copy = and_(done_files.c.name == JobFile.name, done_files.c.job_id > JobFile.job_id)
    rows = db.execute(
        failed_files.add_columns(done_files.c.job_id).outerjoin_from(JobFile, done_files, is_later_copy)
    ).all()
    is_other_card = cache(lambda job_id, later_job_id: _have_name_conflict(db, job_id, later_job_id))
    replaced_files = {
        (name, job_id)
        for name, job_id, _, later_job_id in rows
        if later_job_id and not is_other_card(job_id, later_job_id)
    }
    unreplaced_ids = {image_id for name, job_id, image_id, _ in rows if (name, job_id) not in replaced_files}
    return {image_id for _, _, image_id, _ in rows} - unreplaced_ids


def _have_name_conflict(db: Session, job_id: int, later_job_id: int) -> bool:
    """Return whether the later job reuses a processed image's name for other content, like another card."""
    later_file = aliased(JobFile)
    has_conflict = exists().where(
        JobFile.job_id == job_id,
        JobFile.image_id == Image.id,
        Image.status == Status.DONE,
        later_file.job_id == later_job_id,
        later_file.name == JobFile.name,
        later_file.image_id != JobFile.image_id,
    )
    return bool(db.scalar(select(has_conflict)))
