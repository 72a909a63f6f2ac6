"""Copying to a moved job the sidecars of other jobs that georeference its images."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.db.images import Image, SideRecord
from wiltwatch_app.db.jobs import Job, JobFile, select_owner_id
from wiltwatch_app.geo.base import DEM_POSITION_SOURCE
from wiltwatch_app.imagery.elevation import ElevationOrigin
from wiltwatch_app.pipeline.elevation_records import (
    build_footprint_clause,
    get_camera_bounds,
    list_survey_models,
)
from wiltwatch_app.pipeline.sidecar_origins import build_permission_clause, get_origin, select_records


@dataclass(frozen=True)
class JobMetadata:
    """The sidecar records in force for a job's images before its move."""

    image_records: list[SideRecord]
    elevation_records: list[tuple[SideRecord, ElevationOrigin]]
    image_ids_by_file: Mapping[int, int]


def collect_job_metadata(db: Session, job: Job) -> JobMetadata:
    job_image_ids = select(JobFile.image_id).where(JobFile.job_id == job.id).correlate(None)
    record_query = select_records(job.survey_id).where(
        SideRecord.image_id.in_(job_image_ids), build_permission_clause(select_owner_id(SideRecord.image_id))
    )
    uses_model = exists().where(Image.id.in_(job_image_ids), Image.position_source == DEM_POSITION_SOURCE)
    return JobMetadata(
        image_records=list(db.scalars(record_query.order_by(SideRecord.id))),
        elevation_records=[
            (model.record, model.get_origin([job.id]))
            for model in list_survey_models(db, job.survey_id, job.account_id)
            if db.scalar(select(uses_model.where(build_footprint_clause(get_camera_bounds(model.record)))))
        ],
        image_ids_by_file={file.id: file.image_id for file in job.files if file.image_id},
    )


def transfer_job_metadata(
    db: Session, job: Job, metadata: JobMetadata, moved_image_ids: Collection[int]
) -> set[int]:
    """Store `metadata` under `job`, whose files now reference images of the target survey.

    The job then lists a copy of each other job's sidecar, so deleting that job or its survey loses nothing.
    Returns the ids of the images that received a record.
    """
    moved_ids = set(moved_image_ids)
    files_by_old_image_id = {
        metadata.image_ids_by_file[file.id]: file for file in job.files if file.image_id is not None
    }
    job_file_ids = select(JobFile.id).where(JobFile.job_id == job.id)
    is_job_record, is_moved = SideRecord.file_id.in_(job_file_ids), SideRecord.image_id.in_(moved_ids)
    has_job_image = SideRecord.image_id.in_(select(JobFile.image_id).where(JobFile.job_id == job.id))
    # An image that the target survey already had keeps the metadata that it has there.
    skipped_ids = set(db.scalars(select(SideRecord.image_id).where(has_job_image, ~is_moved)))
    copies: dict[int, JobFile] = {}
    new_records = []
    for record in metadata.image_records:
        assert record.image_id is not None
        file, image_file = record.file, files_by_old_image_id[record.image_id]
        is_own = file.job_id == job.id
        # The job's uploaded sidecars are read again in the target survey.
        is_reread = is_own and file.kind != FileKind.IMAGE and not file.copied_from
        if image_file.image_id in skipped_ids or is_reread or (is_own and record.image_id in moved_ids):
            continue
        if file.kind == FileKind.IMAGE:
            file = image_file
        elif not is_own:
            file = copies.setdefault(file.id, _copy_file(job, file))
        new_records.append(_copy_record(record, file, image_file.image_id))
    stored_sha256s = {file.sha256 for file in job.files}
    for record, origin in metadata.elevation_records:
        if record.file.sha256 not in stored_sha256s:
            stored_sha256s.add(record.file.sha256)
            new_records.append(
                _copy_record(record, _copy_file(job, record.file, elevation_origin=origin), None)
            )
    # No record may connect a file and an image of different surveys.
    db.execute(
        delete(SideRecord).where(
            SideRecord.image_id.is_not(None), (is_job_record & ~has_job_image) | (~is_job_record & is_moved)
        )
    )
    db.add_all(new_records)
    db.flush()
    db.expire(job, ["files"])
    return {record.image_id for record in new_records if record.image_id}


def _copy_file(job: Job, file: JobFile, **origin_fields: int) -> JobFile:
    return JobFile(
        job_id=job.id,
        name=file.name,
        kind=file.kind,
        sha256=file.sha256,
        size_bytes=file.size_bytes,
        copied_from=get_origin(file)._asdict() | origin_fields,
    )


def _copy_record(record: SideRecord, file: JobFile, image_id: int | None) -> SideRecord:
    return SideRecord(
        file=file, image_key=record.image_key, image_id=image_id, content=record.content, status=record.status
    )
