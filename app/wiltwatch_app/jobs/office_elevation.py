"""Adding, listing and deleting the office's elevation models, and updating the photos that they cover."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, delete, exists, false, func, or_, select
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import NotFoundError, TooLargeError
from wiltwatch_app.core.settings import GB
from wiltwatch_app.db.elevation import ElevationFile
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Status, Survey
from wiltwatch_app.db.originals import lock_originals
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.geo.base import DEM_POSITION_SOURCE
from wiltwatch_app.geo.vertical_datum import VerticalDatum
from wiltwatch_app.imagery.elevation import Bounds, ElevationModel, compute_bounds, read_elevation
from wiltwatch_app.jobs.originals import OrphanedFiles, repair_originals
from wiltwatch_app.pipeline.registration import AWAITS_REGISTRATION, enqueue_registration
from wiltwatch_app.storage import StagedFile, Storage
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.tasks.queue import REGISTER_TASK_KIND
from wiltwatch_models.core.atomic_write import fsync_file

MAX_FILE_BYTES = 2 * GB
MAX_MODEL_COUNT = 1000


class ElevationModelOut(BaseModel):
    file_name: str = Field(examples=["srtm_n36e120.tif"])
    size_bytes: int
    cell_m: float = Field(examples=[30.0])
    lowest_m: float
    highest_m: float
    bbox: tuple[float, float, float, float] = Field(description="West, south, east and north, in WGS 84.")
    vertical_crs: str | None = Field(description="As the file declares it.", examples=["NAVD88 height"])
    vertical_datum: VerticalDatum | None = Field(
        description="What the heights count from. Null if neither the file nor the request stated it."
    )
    created_at: datetime

    @classmethod
    def from_file(cls, file: ElevationFile) -> Self:
        model = ElevationModel.model_validate(file.content)
        return cls(
            file_name=file.name,
            size_bytes=file.size_bytes,
            bbox=compute_bounds(model.grid),
            created_at=file.created_at,
            **model.model_dump(include={"cell_m", "lowest_m", "highest_m", "vertical_crs", "vertical_datum"}),
        )


class StoredElevationModel(ElevationModelOut):
    queued_photos: int = Field(0, description="How many photos of existing surveys will be placed again.")


def list_models(db: Session) -> list[ElevationModelOut]:
    files = db.scalars(select(ElevationFile).order_by(ElevationFile.name))
    return [ElevationModelOut.from_file(file) for file in files]


def prepare_model(
    context: AppContext, file: StagedFile, vertical_datum: VerticalDatum | None
) -> ElevationModel:
    """Validate and fsync the uploaded `file`. It reads every cell, so call it outside a transaction."""
    model = read_elevation(file.path, file.name)
    model.vertical_datum = vertical_datum or model.vertical_datum
    fsync_file(file.path)
    repair_originals(context, [file])
    return model


def save_model(
    db: Session, storage: Storage, file: StagedFile, model: ElevationModel
) -> tuple[StoredElevationModel, OrphanedFiles]:
    """Store `model`, replacing any of the same name. Return it, and the file that it replaced."""
    content = model.model_dump(mode="json")
    old_file = _find_file(db, file.name)
    if old_file and (old_file.sha256, old_file.content) == (file.sha256, content):
        return StoredElevationModel.from_file(old_file), OrphanedFiles()
    if not old_file and db.scalars(select(func.count(ElevationFile.id))).one() >= MAX_MODEL_COUNT:
        raise TooLargeError(
            "elevation_too_many_models",
            t"The office may have {MAX_MODEL_COUNT:,} elevation models. Remove one, or merge adjacent tiles.",
        )
    # A measured photo gains little from a model, so it takes it only when it is next processed.
    is_affected = _build_camera_clause(model.reach) & Image.measurement.is_(None)
    photo_count = _requeue_photos(
        db, [model.reach, *_list_camera_bounds(old_file)], is_affected | _build_user_clause(old_file)
    )
    lock_originals(db, exclusive=True)
    db.execute(delete(ElevationFile).where(ElevationFile.name == file.name))
    new_file = ElevationFile(name=file.name, sha256=file.sha256, size_bytes=file.size_bytes, content=content)
    db.add(new_file)
    db.flush()
    storage.store_originals([file])
    stored_model = StoredElevationModel.from_file(new_file).model_copy(update={"queued_photos": photo_count})
    return stored_model, OrphanedFiles([old_file.sha256] if old_file else [])


def delete_model(db: Session, name: str) -> OrphanedFiles:
    if (file := _find_file(db, name)) is None:
        raise NotFoundError("elevation_model_not_found", t"There is no elevation model named {name}.")
    _requeue_photos(db, _list_camera_bounds(file), _build_user_clause(file))
    db.execute(delete(ElevationFile).where(ElevationFile.id == file.id))
    return OrphanedFiles([file.sha256])


def _find_file(db: Session, name: str) -> ElevationFile | None:
    return db.scalar(select(ElevationFile).where(ElevationFile.name == name))


def _list_camera_bounds(file: ElevationFile | None) -> list[Bounds]:
    return [Bounds(*file.content["reach"])] if file else []


def _build_camera_clause(*reaches: Bounds) -> ColumnElement[bool]:
    """Return a clause: the camera of the enclosing query's `Image` is within one of `reaches`."""
    return or_(
        false(),
        *(
            Image.camera_lat.between(reach.south, reach.north)
            & Image.camera_lon.between(reach.west, reach.east)
            for reach in reaches
        ),
    )


def _build_user_clause(file: ElevationFile | None) -> ColumnElement[bool]:
    """Return a clause: the position of the enclosing query's `Image` may depend on `file`."""
    return _build_camera_clause(*_list_camera_bounds(file)) & (Image.position_source == DEM_POSITION_SOURCE)


def _requeue_photos(db: Session, reaches: list[Bounds], is_affected: ColumnElement[bool]) -> int:
    """Queue the registered photos that satisfy `is_affected`, in every survey, and return their number.

    A running registration within `reaches` has read the former models, so it is restarted.
    """
    is_near, photo_count = _build_camera_clause(*reaches), 0
    is_registration = (Task.image_id == Image.id) & (Task.kind == REGISTER_TASK_KIND)
    survey_query = select(Survey.id).where(
        ~Survey.sample, exists().where(Image.survey_id == Survey.id, is_near)
    )
    for survey_id in db.scalars(survey_query.order_by(Survey.id)).all():
        lock_survey(db, survey_id)
        running_query = select(Task).join(Image, is_registration).where(is_near)
        for task in db.scalars(
            running_query.where(Task.survey_id == survey_id, Task.status == Status.RUNNING)
        ).all():
            assert task.image_id is not None
            enqueue_registration(db, survey_id, [task.image_id], task.job_id)
            db.delete(task)
        image_ids = db.scalars(
            select(Image.id).where(
                Image.survey_id == survey_id,
                is_affected,
                Image.block_radius_m.is_not(None),
                Image.status.not_in((Status.FAILED, Status.CANCELLED)),
                ~AWAITS_REGISTRATION,
            )
        ).all()
        enqueue_registration(db, survey_id, image_ids, job_id=None)
        photo_count += len(image_ids)
    return photo_count
