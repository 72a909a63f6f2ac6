"""The elevation models that a survey's photos may use: those sent in its jobs, and the office's."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, or_, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ForbiddenError, InvalidInputError
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.elevation import ElevationFile
from wiltwatch_app.db.images import Image, SideRecord
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Job, JobFile, Survey, select_owner_id
from wiltwatch_app.geo.base import CAMERA_SOURCES, DEM_POSITION_SOURCE
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.geo.vertical_datum import classify_vertical_crs
from wiltwatch_app.imagery.elevation import (
    Bounds,
    ElevationModel,
    ElevationOrigin,
    ElevationSource,
    compute_camera_bounds,
    read_vertical_crs,
)
from wiltwatch_app.pipeline.sidecar_origins import build_permission_clause, get_origin, select_records
from wiltwatch_app.storage import Storage


class SurveyModel(NamedTuple):
    """An elevation model that was sent in a job."""

    record: SideRecord
    job_has_images: bool

    def get_origin(self, image_job_ids: Collection[int]) -> ElevationOrigin:
        """Return the model's origin relative to a photo that was sent in the jobs `image_job_ids`."""
        file = self.record.file
        if self.job_has_images and file.job_id not in image_job_ids:
            return ElevationOrigin.OTHER_PHOTOS
        if file.copied_from:
            return ElevationOrigin(file.copied_from["elevation_origin"])
        is_station = file.job.account.role == Role.STATION
        return ElevationOrigin.STATION if is_station else ElevationOrigin.REVIEWER


def list_survey_models(db: Session, survey_id: int, owner_id: int) -> list[SurveyModel]:
    """Return the survey's models that apply to the photos of the account `owner_id`, newest first."""
    image_file = JobFile.__table__.alias()
    has_images = exists().where(image_file.c.job_id == Job.id, image_file.c.image_id.is_not(None))
    query = select_records(survey_id).where(SideRecord.image_key.is_(None), build_permission_clause(owner_id))
    models = [SurveyModel(*row) for row in db.execute(query.add_columns(has_images))]
    return sorted(models, key=lambda model: get_origin(model.record.file), reverse=True)


def load_survey_source(storage: Storage, record: SideRecord) -> ElevationSource:
    path, content = storage.get_original_path(record.file.sha256), record.content
    if "vertical_datum" not in content:
        # Version 0.1.0 stored neither field. An unreadable file fails only the photos that sample it.
        content = content | {"reach": get_camera_bounds(record), "vertical_datum": None}
        with suppress(InvalidInputError, OSError):
            content["vertical_datum"] = classify_vertical_crs(read_vertical_crs(path, record.file.name))
    return ElevationSource(ElevationModel.model_validate(content), path)


def get_camera_bounds(record: SideRecord) -> Bounds:
    if reach := record.content.get("reach"):
        return Bounds(*reach)
    return compute_camera_bounds(MapPlacement.model_validate(record.content["grid"]))


def load_office_sources(db: Session, storage: Storage, survey_id: int) -> list[ElevationSource]:
    """Return the office's models, newest first. The sample survey shows no real ground, and gets none."""
    is_real_survey = exists().where(Survey.id == survey_id, ~Survey.sample)
    return [
        ElevationSource(
            ElevationModel.model_validate(file.content),
            storage.get_original_path(file.sha256),
            ElevationOrigin.OFFICE_WIDE,
        )
        for file in db.scalars(select(ElevationFile).where(is_real_survey).order_by(ElevationFile.id.desc()))
    ]


def build_footprint_clause(bounds: Bounds) -> ColumnElement[bool]:
    """Return a clause: the footprint of the enclosing query's `Image` intersects `bounds`."""
    return (
        (Image.west <= bounds.east)
        & (Image.east >= bounds.west)
        & (Image.south <= bounds.north)
        & (Image.north >= bounds.south)
    )


def store_survey_model(db: Session, job: Job, file: JobFile, model: ElevationModel) -> set[int]:
    """Store the `model` that was read from `file`. Return the ids of the images that it may change."""
    is_station = job.account.role == Role.STATION
    existing_models = list_survey_models(db, job.survey_id, job.account_id)
    is_resent = bool(existing_models) and existing_models[0].record.file.sha256 == file.sha256
    if is_station and not is_resent:
        _check_not_superseded(file, model, existing_models)
    db.add(SideRecord(file_id=file.id, content=model.model_dump(mode="json")))
    if is_resent:
        return set()
    is_affected = or_(
        Image.position_source.in_(set(CAMERA_SOURCES) - {DEM_POSITION_SOURCE}),
        (Image.position_source == DEM_POSITION_SOURCE) & build_footprint_clause(model.reach),
        Image.status.in_(UNFINISHED_STATUSES) & Image.position_source.is_(None),
    )
    if is_station:
        is_affected &= select_owner_id(Image.id) == job.account_id
    return set(db.scalars(select(Image.id).where(Image.survey_id == job.survey_id, is_affected)))


def _check_not_superseded(
    file: JobFile, model: ElevationModel, existing_models: Sequence[SurveyModel]
) -> None:
    """Raise `ForbiddenError` if a reviewer's model would take precedence over all of a station's `model`."""
    for existing_model in existing_models:
        record = existing_model.record
        if (
            existing_model.get_origin(()) == ElevationOrigin.REVIEWER
            and get_camera_bounds(record).contains(model.reach)
            and record.content["cell_m"] <= model.cell_m
        ):
            raise ForbiddenError(
                "elevation_from_office",
                t"{file.name} was not used: the survey has an elevation model from the office. Only a "
                t"reviewer or an admin can replace it.",
            )
