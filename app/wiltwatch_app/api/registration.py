"""Routes for the registration of a survey's photos."""

from fastapi import APIRouter

from wiltwatch_app.api.dependencies import Db, SurveyDep
from wiltwatch_app.pipeline import survey_registration

router = APIRouter(tags=["surveys"])


@router.get("/surveys/{survey_id}/registration")
def read_registration(survey: SurveyDep, db: Db) -> survey_registration.RegistrationSummary:
    """How many photos were measured against their neighbours, and how many have an unconfirmed height."""
    return survey_registration.summarise_registration(db, survey.id)


@router.post("/surveys/{survey_id}/registration", status_code=202)
def request_registration(survey: SurveyDep, db: Db) -> survey_registration.RegistrationRequest:
    """Measure the photos again. Trees keep their numbers and verdicts."""
    return survey_registration.queue_registration(db, survey.id)
