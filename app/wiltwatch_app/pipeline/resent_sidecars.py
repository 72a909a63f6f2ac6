"""Recognition of a sidecar that was sent by itself, and then again with the images that it describes.

The first copy was matched by name to images of an earlier memory card, which the second copy disproves.
"""

from collections import defaultdict

from sqlalchemy import ColumnElement, exists, or_, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.db.images import IS_REPROCESSABLE, Image, RecordStatus, SideRecord
from wiltwatch_app.db.jobs import Job, JobFile, select_owner_id
from wiltwatch_app.imagery.sidecars import SidecarMetadata
from wiltwatch_app.pipeline.scheduling import enqueue_images
from wiltwatch_app.surveys import lock_survey


def dispute_resent_sidecars(db: Session, job: Job) -> set[int]:
    """Dispute the earlier standalone sidecars that give other images the positions of the images of `job`.

    Returns the ids of the affected images in the job's survey. Those of other surveys are requeued here.
    """
    affected_ids: set[int] = set()
    for file, withdrawn_record_ids in _find_resent_files(db, job).items():
        survey_id = lock_survey(db, file.job.survey_id).id
        is_bound = (SideRecord.file_id == file.id) & SideRecord.image_id.is_not(None)
        # The other rows too, since a card's photos may arrive in several jobs, or only in part.
        image_ids = _set_status(
            db, is_bound & (SideRecord.status == RecordStatus.ACCEPTED), RecordStatus.DISPUTED
        )
        image_ids |= _set_status(db, SideRecord.id.in_(withdrawn_record_ids), RecordStatus.WITHDRAWN)
        if survey_id == job.survey_id:
            affected_ids |= image_ids
        else:
            images = db.scalars(select(Image).where(Image.id.in_(image_ids), IS_REPROCESSABLE)).all()
            enqueue_images(db, images, job_id=None)
    return affected_ids


def _set_status(db: Session, clause: ColumnElement[bool], status: RecordStatus) -> set[int]:
    statement = update(SideRecord).where(clause).values(status=status).returning(SideRecord.image_id)
    return set(filter(None, db.scalars(statement)))


def _find_resent_files(db: Session, job: Job) -> dict[JobFile, list[int]]:
    """Return each such sidecar, with the ids of its records that are certainly of other images."""
    bound_records = (
        select(SideRecord, JobFile, Image.sha256)
        .join(JobFile, JobFile.id == SideRecord.file_id)
        .join(Image, Image.id == SideRecord.image_id)
    )
    job_files = select(JobFile).where(JobFile.job_id == job.id).subquery()
    own_query = bound_records.where(
        JobFile.job_id == job.id, JobFile.copied_from.is_(None), Image.id.in_(select(job_files.c.image_id))
    )
    own_rows = {record.image_key: (record, file, sha256) for record, file, sha256 in db.execute(own_query)}
    image_file = JobFile.__table__.alias()
    earlier_query = bound_records.join(Job, Job.id == JobFile.job_id).where(
        SideRecord.image_key.in_(own_rows),
        SideRecord.status != RecordStatus.WITHDRAWN,
        Job.id < job.id,
        ~exists().where(image_file.c.job_id == Job.id, image_file.c.image_id.is_not(None)),
        or_(Job.survey_id == job.survey_id, JobFile.sha256.in_(select(job_files.c.sha256))),
        # Otherwise one station could revert another station's correction by uploading a photo.
        or_(Job.account_id == job.account_id, select_owner_id(Image.id) == job.account_id),
    )
    record_ids_by_file: dict[JobFile, list[int]] = defaultdict(list)
    for record, file, image_sha256 in db.execute(earlier_query).all():
        own_record, own_file, own_image_sha256 = own_rows[record.image_key]
        if image_sha256 != own_image_sha256 and _get_position(record) == _get_position(own_record):
            # Two mosaics may share a world file, and another survey may hold edited copies of the photos.
            is_certain = file.kind == FileKind.POSITIONS and file.job.survey_id == job.survey_id
            record_ids_by_file[file] += [record.id] if is_certain and file.sha256 == own_file.sha256 else []
    return record_ids_by_file


def _get_position(record: SideRecord) -> tuple[float, ...] | None:
    metadata = SidecarMetadata.model_validate(record.content)
    return metadata.fix.lonlat if metadata.fix else metadata.world_file
