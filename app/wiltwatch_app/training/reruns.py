"""Searching a survey again with the active model. `wiltwatch_app.trees.ingestion` carries its trees over."""

from pydantic import BaseModel, Field
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Survey
from wiltwatch_app.jobs.imported_runs import IMPORTED_MODEL_VERSION
from wiltwatch_app.pipeline.scheduling import enqueue_images
from wiltwatch_app.registry import service as registry
from wiltwatch_app.storage import Storage
from wiltwatch_app.surveys import lock_survey


class Rerun(BaseModel):
    model_version: str
    images: int = Field(
        description="How many were queued. Those that this model has searched are left alone."
    )


class OutdatedSurvey(BaseModel):
    id: int
    name: str
    images: int = Field(description="Those whose latest search was by another model than the active one.")
    waiting: int = Field(description="Those among them that are being searched again.")


def _build_outdated_images_query(version: str) -> Select[Image]:
    return select(Image).join(Run, Run.id == Image.current_run_id).where(Run.model_version != version)


def queue_rerun(db: Session, storage: Storage, survey: Survey) -> Rerun:
    """Queue the survey's outdated images. The tasks belong to no job, so new uploads take priority."""
    lock_survey(db, survey.id)
    version = registry.get_active_version(db, storage)
    idle_images_query = _build_outdated_images_query(version).where(
        Image.survey_id == survey.id, Image.status.not_in(UNFINISHED_STATUSES)
    )
    images = db.scalars(idle_images_query.order_by(Image.id)).all()
    enqueue_images(db, images, job_id=None)
    return Rerun(model_version=version, images=len(images))


def count_outdated_images(db: Session, storage: Storage, survey_id: int | None = None) -> int:
    """Count the idle images that another model than the active one searched, in `survey_id` or in all
    surveys. Imported images, which no model searched, are not counted.
    """
    query = _build_outdated_images_query(registry.get_active_version(db, storage)).where(
        Run.model_version != IMPORTED_MODEL_VERSION, Image.status.not_in(UNFINISHED_STATUSES)
    )
    if survey_id:
        query = query.where(Image.survey_id == survey_id)
    return db.scalars(query.with_only_columns(func.count())).one()


def find_outdated_surveys(db: Session, storage: Storage) -> list[OutdatedSurvey]:
    waiting_count = func.count().filter(Image.status.in_(UNFINISHED_STATUSES))
    rows = db.execute(
        _build_outdated_images_query(registry.get_active_version(db, storage))
        .join(Image.survey)
        .with_only_columns(
            Survey.id, Survey.name, func.count().label("images"), waiting_count.label("waiting")
        )
        .group_by(Survey.id, Survey.name)
        .order_by(Survey.id.desc())
    )
    return [OutdatedSurvey(**row) for row in rows.mappings()]
