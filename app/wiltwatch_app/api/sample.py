"""The route that creates the synthetic sample survey, for users with no imagery."""

from fastapi import APIRouter

from wiltwatch_app.api.dependencies import ContextDep, Reviewer
from wiltwatch_app.api.surveys import SurveyOut
from wiltwatch_app.sample.survey import create_sample_survey

router = APIRouter(tags=["surveys"])


@router.post("/sample-survey", status_code=201)
def make_sample_survey(reviewer: Reviewer, context: ContextDep) -> SurveyOut:
    """Draws a forest and sends it in as a job. Asking again gives the same survey."""
    return SurveyOut.model_validate(create_sample_survey(context, reviewer))
