"""Finding, creating, renaming and locking surveys."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError, make_not_found_error
from wiltwatch_app.core.names import MAX_NAME_LENGTH, normalize_name
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_models.core.messages import Message


def lock_survey(db: Session, survey_id: int) -> Survey:
    """Lock the survey row, before any other lock, to serialize changes to its jobs, images and tasks."""
    survey = db.scalar(
        select(Survey)
        .where(Survey.id == survey_id)
        .with_for_update(key_share=True)
        .execution_options(populate_existing=True)
    )
    if survey is None:
        raise make_not_found_error("survey", survey_id)
    return survey


def list_surveys(db: Session, page: PageRequest, name: str | None = None) -> Sequence[Survey]:
    """Return a page of surveys, newest first, or only the survey `name`."""
    query = select(Survey).where(Survey.name == normalize_survey_name(name)) if name else select(Survey)
    return db.scalars(page.paginate_query(query, Survey.id, descending=True)).all()


def list_real_survey_names(db: Session) -> Sequence[str]:
    """Return the names of all surveys except the generated sample, newest first."""
    return db.scalars(select(Survey.name).where(~Survey.sample).order_by(Survey.id.desc())).all()


def normalize_survey_name(text: str) -> str:
    return normalize_name(text, Message("label_survey_name", t"A survey's name"))


def build_default_survey_name(station: Account) -> str:
    """Return the survey name for a job without one: the station's name and the server's local date."""
    date_suffix = f" {get_utc_now().astimezone():%Y-%m-%d}"
    return station.name[: MAX_NAME_LENGTH - len(date_suffix)] + date_suffix


def get_or_create_survey(db: Session, name: str) -> Survey:
    """Return the survey `name`, creating it if necessary. It is locked as by `lock_survey`."""
    name = normalize_survey_name(name)
    query = select(Survey).where(Survey.name == name).with_for_update(key_share=True)
    if existing_survey := db.scalar(query):
        return existing_survey
    try:
        with db.begin_nested():
            db.add(survey := Survey(name=name))
    except IntegrityError:
        return db.scalars(query).one()
    return survey


def rename_survey(db: Session, survey: Survey, name: str) -> None:
    name = normalize_survey_name(name)
    if db.scalar(select(Survey.id).where(Survey.name == name, Survey.id != survey.id)):
        raise ConflictError("survey_name_taken", t"There is already a survey named {name}.")
    survey.name = name
