"""How many of a survey's photos have a confirmed height, and their registration on request."""

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.geo.base import CAMERA_SOURCES, UNCONFIRMED_SOURCES
from wiltwatch_app.pipeline.scheduling import enqueue_images
from wiltwatch_app.surveys import lock_survey


class RegistrationSummary(BaseModel):
    photos: int = Field(description="Searched photos that have a GPS position.", examples=[120])
    measured: int = Field(
        description="Those whose pose was measured from overlapping photos.", examples=[117]
    )
    unconfirmed: int = Field(
        description="Those whose height neither overlapping photos nor an elevation model confirm.",
        examples=[3],
    )
    unregistered: int = Field(
        description="Those never compared with their neighbours, as in a survey of 0.1.0."
    )


class RegistrationRequest(BaseModel):
    queued: int = Field(description="How many photos will be measured again.", examples=[120])


def _build_photo_clauses(survey_id: int) -> list[ColumnElement[bool]]:
    return [
        Image.survey_id == survey_id,
        Image.status == Status.DONE,
        Image.current_run_id.is_not(None),
        Image.position_source.in_(CAMERA_SOURCES),
    ]


def summarise_registration(db: Session, survey_id: int) -> RegistrationSummary:
    query = select(
        func.count().label("photos"),
        func.count(Image.measurement).label("measured"),
        func.count().filter(Image.position_source.in_(UNCONFIRMED_SOURCES)).label("unconfirmed"),
        func.count().filter(Image.block_radius_m.is_(None)).label("unregistered"),
    )
    return RegistrationSummary(**db.execute(query.where(*_build_photo_clauses(survey_id))).mappings().one())


def queue_registration(db: Session, survey_id: int) -> RegistrationRequest:
    """Queue the survey's finished photos. The tasks belong to no job, so new uploads take priority."""
    lock_survey(db, survey_id)
    images = db.scalars(select(Image).where(*_build_photo_clauses(survey_id)).order_by(Image.id)).all()
    enqueue_images(db, images, job_id=None)
    return RegistrationRequest(queued=len(images))
