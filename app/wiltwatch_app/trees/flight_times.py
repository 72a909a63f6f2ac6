"""When surveys were flown. An image with no capture time counts as taken when it was uploaded."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ScalarSelect, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Survey

IMAGE_TIME = func.coalesce(Image.taken_at, Image.created_at)


@dataclass(frozen=True)
class Flight:
    started_at: datetime
    # If false, `started_at` is the upload time, which is only an upper bound.
    is_dated: bool

    def is_flown_later_than(self, other: Flight) -> bool:
        """Return whether this flight is known to follow `other`. Two undated flights are in upload order."""
        return self.started_at > other.started_at and (self.is_dated or not other.is_dated)


def build_flight_start_query(survey_id: int) -> ScalarSelect[datetime]:
    return select(func.min(IMAGE_TIME)).where(Image.survey_id == survey_id).scalar_subquery()


def load_flights(db: Session, *survey_ids: int) -> dict[int, Flight]:
    """Return the flight of each of `survey_ids` that has images, or of every survey if none is given."""
    query = select(Image.survey_id, func.min(IMAGE_TIME), func.count(Image.taken_at)).group_by(
        Image.survey_id
    )
    rows = db.execute(query.where(Image.survey_id.in_(survey_ids)) if survey_ids else query)
    return {survey_id: Flight(started_at, dated_count > 0) for survey_id, started_at, dated_count in rows}


def check_survey_order(db: Session, earlier: Survey, later: Survey) -> None:
    """Raise `InvalidInputError` if the two surveys are the same, or if `earlier` was flown after `later`."""
    if earlier.id == later.id:
        raise InvalidInputError(
            "comparison_with_itself", t"A survey cannot be compared with itself. Choose another."
        )
    if _is_flown_after(load_flights(db, earlier.id, later.id), earlier.id, later.id):
        raise InvalidInputError(
            "comparison_wrong_order",
            t"{earlier.name} was flown after {later.name}, so it cannot be the earlier survey. "
            t"Surveys whose images have no date are in the order of their upload.",
        )


def list_earlier_surveys(db: Session, survey_id: int) -> list[Survey]:
    """Return the other surveys that were not flown after `survey_id`, newest first."""
    flights = load_flights(db)
    surveys = db.scalars(select(Survey).where(Survey.id != survey_id).order_by(Survey.id.desc()))
    return [survey for survey in surveys if not _is_flown_after(flights, survey.id, survey_id)]


def _is_flown_after(flights: dict[int, Flight], survey_id: int, other_id: int) -> bool:
    return (
        survey_id in flights
        and other_id in flights
        and flights[survey_id].is_flown_later_than(flights[other_id])
    )
