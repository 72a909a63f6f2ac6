"""Detection of position list rows and world files that match same-named images from two memory cards.

A sidecar uploaded without images is matched to the survey's existing images. If images with the same names
are then uploaded without a sidecar, it may describe those instead of correcting the earlier ones.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Exists, Row, exists, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.db.images import IS_REPROCESSABLE, Image, RecordStatus, SideRecord
from wiltwatch_app.db.jobs import Job, JobFile, select_owner_id
from wiltwatch_app.imagery.file_names import get_image_keys
from wiltwatch_app.pipeline.scheduling import enqueue_images

_job_file_alias = JobFile.__table__.alias()


class NameConflict(NamedTuple):
    record_id: int
    sidecar_name: str
    matched_image_id: int
    conflicting_image_id: int


def find_name_conflicts(db: Session, images: Sequence[Image]) -> dict[int, list[NameConflict]]:
    """Return the name conflicts by image id, oldest first. All `images` must belong to one survey."""
    keys = {image.id: get_image_keys(image.name) for image in images}
    rows = db.execute(
        select(SideRecord, JobFile, Job.account_id, select_owner_id(SideRecord.image_id))
        .join(SideRecord.file)
        .join(JobFile.job)
        .where(Job.survey_id == images[0].survey_id, SideRecord.image_id.is_not(None))
        .where(
            SideRecord.image_key.in_(set(chain(*keys.values()))), ~_build_job_has_file_clause(FileKind.IMAGE)
        )
        .order_by(SideRecord.id)
    ).all()
    return {
        image.id: _find_image_conflicts(
            db, image, [row for row in rows if row[0].image_key in keys[image.id]]
        )
        for image in images
    }


def _find_image_conflicts(
    db: Session, image: Image, rows: Sequence[Row[SideRecord, JobFile, int, int]]
) -> list[NameConflict]:
    if not rows:
        return []
    similar_files = db.execute(
        select(
            JobFile,
            Job.account_id,
            _build_job_has_file_clause(FileKind.POSITIONS),
            _build_job_has_file_clause(FileKind.WORLD_FILE),
        )
        .join(JobFile.job)
        .where(
            Job.survey_id == image.survey_id,
            JobFile.name.icontains(get_image_keys(image.name)[1], autoescape=True),
        )
    ).all()
    return [
        NameConflict(record.id, sidecar.name, record.image_id, photo.image_id)
        for record, sidecar, sidecar_sender, owner in rows
        for photo, photo_sender, has_list, has_world_file in similar_files
        if not (has_list if sidecar.kind == FileKind.POSITIONS else has_world_file)
        if record.image_id and photo.image_id and photo.image_id != record.image_id
        if photo.id > sidecar.id and record.image_key in get_image_keys(photo.name)
        # Otherwise one station could revert another station's correction by uploading a photo.
        if photo_sender in (sidecar_sender, owner)
    ]


def save_name_conflicts(db: Session, images: Sequence[Image]) -> list[NameConflict]:
    """Mark the records in the name conflicts of `images` as disputed, and return those conflicts.

    A record then stays disputed when either image is moved or deleted.
    """
    conflicts = list(chain(*find_name_conflicts(db, images).values())) if images else []
    if record_ids := {conflict.record_id for conflict in conflicts}:
        is_accepted = SideRecord.id.in_(record_ids) & (SideRecord.status == RecordStatus.ACCEPTED)
        db.execute(update(SideRecord).where(is_accepted).values(status=RecordStatus.DISPUTED))
    return conflicts


def requeue_conflicting_images(db: Session, new_images: Sequence[Image], job_id: int | None) -> None:
    """Requeue earlier images whose sidecar record also matches one of `new_images`.

    Call when `new_images` are first inspected.
    """
    new_image_ids = {image.id for image in new_images}
    if earlier_image_ids := {
        conflict.matched_image_id
        for conflict in save_name_conflicts(db, new_images)
        if conflict.conflicting_image_id in new_image_ids
    }:
        image_query = select(Image).where(Image.id.in_(earlier_image_ids), IS_REPROCESSABLE)
        enqueue_images(db, db.scalars(image_query).all(), job_id)


def _build_job_has_file_clause(kind: FileKind) -> Exists:
    """Return an EXISTS clause: the enclosing query's `Job` has a file of `kind`."""
    return exists().where(_job_file_alias.c.job_id == Job.id, _job_file_alias.c.kind == kind)
