"""Loading what the stored sidecars and job fields state about each image."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session, contains_eager

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.images import Image, RecordStatus, SideRecord
from wiltwatch_app.db.jobs import JobFile, select_owner_id
from wiltwatch_app.imagery.file_names import get_image_keys
from wiltwatch_app.imagery.georeferencing import (
    SIDECAR_REMEDY_MESSAGE,
    MetadataOverrides,
)
from wiltwatch_app.imagery.sidecars import (
    SidecarMetadata,
    build_name_index,
    match_image,
)
from wiltwatch_app.pipeline.elevation_records import (
    list_survey_models,
    load_office_sources,
    load_survey_source,
)
from wiltwatch_app.pipeline.name_conflicts import NameConflict, find_name_conflicts
from wiltwatch_app.pipeline.sidecar_origins import (
    Origin,
    build_permission_clause,
    get_origin,
    select_image_names,
    select_records,
)
from wiltwatch_app.storage import Storage
from wiltwatch_models.core.messages import Message


class LoadedOverrides(NamedTuple):
    """An image's latest overrides, and the ids of the records uploaded before it, for `bind_records`."""

    overrides: MetadataOverrides
    unbound_record_ids: list[int]


def load_metadata_overrides(
    db: Session, storage: Storage, images: Sequence[Image]
) -> dict[int, LoadedOverrides]:
    """Return the overrides by image id. All `images` must belong to one survey."""
    owner_query = select(Image.id, select_owner_id(Image.id)).where(
        Image.id.in_(image.id for image in images)
    )
    owner_by_image = dict(db.execute(owner_query).all())
    overrides_by_image: dict[int, LoadedOverrides] = {}
    for owner in set(owner_by_image.values()):
        owned_images = [image for image in images if owner_by_image.get(image.id) == owner]
        overrides_by_image |= _load_owner_overrides(db, storage, owned_images, owner)
    return overrides_by_image


def _load_owner_overrides(
    db: Session, storage: Storage, images: Sequence[Image], owner_id: int
) -> dict[int, LoadedOverrides]:
    survey_id, keys = images[0].survey_id, {image.id: get_image_keys(image.name) for image in images}
    permission_clause = build_permission_clause(owner_id)
    is_unbound_match = SideRecord.image_id.is_(None) & SideRecord.image_key.in_(set(chain(*keys.values())))
    record_query = select_records(survey_id).where(
        or_(SideRecord.image_id.in_(keys), is_unbound_match), permission_clause
    )
    # A record's id changes when its file is read again, so it does not give the order of submission.
    records = sorted(
        db.scalars(record_query.order_by(SideRecord.id)), key=lambda record: get_origin(record.file)
    )
    file_query = select(JobFile).join(JobFile.job).where(JobFile.image_id.in_(keys), permission_clause)
    files = db.scalars(file_query.options(contains_eager(JobFile.job))).all()
    conflicts = find_name_conflicts(db, images)
    survey_models = [
        (model, load_survey_source(storage, model.record))
        for model in list_survey_models(db, survey_id, owner_id)
    ]
    office_sources = load_office_sources(db, storage, survey_id)
    overrides_by_image = {}
    for image in images:
        image_records = [
            record
            for record in records
            if (record.image_id == image.id if record.image_id else record.image_key in keys[image.id])
        ]
        origins = [get_origin(file) for file in files if file.image_id == image.id]
        job_ids = {origin.job_id for origin in origins}
        survey_sources = [
            source._replace(origin=model.get_origin(job_ids)) for model, source in survey_models
        ]
        overrides, unbound_record_ids = _merge_records(db, image, image_records, origins, conflicts[image.id])
        overrides_by_image[image.id] = LoadedOverrides(
            replace(overrides, elevation_sources=(*survey_sources, *office_sources)), unbound_record_ids
        )
    return overrides_by_image


def _merge_records(
    db: Session, image: Image, records: list[SideRecord], origins: list[Origin], conflicts: list[NameConflict]
) -> LoadedOverrides:
    conflicting_record_ids = {conflict.record_id for conflict in conflicts}
    unused_sidecar_names = [
        conflict.sidecar_name for conflict in conflicts if conflict.conflicting_image_id == image.id
    ]
    notes = [
        Message(
            "sidecar_matched_earlier",
            t"{name} was not used: it was matched to an earlier photo of this name. {SIDECAR_REMEDY_MESSAGE}",
        )
        for name in unused_sidecar_names
    ]
    overrides, unbound_record_ids = MetadataOverrides(notes=tuple(notes[-1:])), []
    for record in records:
        name, status = record.file.name, record.status
        if status == RecordStatus.WITHDRAWN:
            note = Message(
                "sidecar_withdrawn",
                t"{name} was not used: it was sent again with another photo of this name.",
            )
            overrides = replace(overrides, notes=(note,))
            continue
        if record.image_id is None:
            if ambiguity := _describe_ambiguity(db, record, image):
                overrides = replace(overrides, notes=(ambiguity,))
                continue
            unbound_record_ids.append(record.id)
            status = _get_binding_status(image)
        metadata, origin = SidecarMetadata.model_validate(record.content), get_origin(record.file)
        is_disputed = status == RecordStatus.DISPUTED or record.id in conflicting_record_ids
        if is_disputed:
            is_corrected = any(other.crs and other.job_id > origin.job_id for other in origins)
            georeference = metadata.build_georeference(name, None if is_corrected else origin.crs)
            overrides = replace(overrides, disputed=(*overrides.disputed, georeference))
        else:
            overrides = replace(metadata.merge_into_overrides(overrides), notes=())
        # The CRS uploaded with a disputed world file applies only if that world file is accepted.
        if metadata.fix or not is_disputed:
            origins.append(origin)
    for origin in sorted(origins, key=lambda origin: origin.job_id):
        overrides = replace(overrides, gsd_m=origin.gsd_m or overrides.gsd_m, crs=origin.crs or overrides.crs)
    return LoadedOverrides(overrides, unbound_record_ids)


def _get_binding_status(image: Image) -> RecordStatus:
    """An image that was inspected before it met a record, as after a move, shares only a name with it."""
    return RecordStatus.DISPUTED if image.width else RecordStatus.ACCEPTED


def _describe_ambiguity(db: Session, record: SideRecord, image: Image) -> Message | None:
    """Return an error message if the unbound `record` matches other images as well as `image`, else None."""
    sender = record.file.job.account
    similar_names = select_image_names(image.survey_id).where(
        JobFile.name.icontains(get_image_keys(image.name)[1], autoescape=True)
    )
    if sender.role == Role.STATION:
        similar_names = similar_names.where(select_owner_id(Image.id) == sender.id)
    try:
        match_image(
            str(record.image_key),
            record.file.name,
            [build_name_index((row.id, row.name) for row in db.execute(similar_names))],
        )
    except InvalidInputError as error:
        return error.message
    return None


def bind_records(db: Session, record_ids: list[int], image: Image) -> None:
    """Bind `record_ids` to `image` permanently, regardless of later images with the same name.

    Call it before `image.width` is first set.
    """
    if record_ids:
        db.execute(
            update(SideRecord)
            .where(SideRecord.id.in_(record_ids))
            .values(image_id=image.id, status=_get_binding_status(image))
        )
