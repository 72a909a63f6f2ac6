"""Listing and renaming surveys."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from wiltwatch_app import surveys
from wiltwatch_app.api.dependencies import Db, Reviewer, SurveyDep
from wiltwatch_app.api.pagination import Page, Paging

router = APIRouter(tags=["surveys"])


class SurveyIn(BaseModel):
    name: str = Field(examples=["North slope, May"])


class SurveyOut(SurveyIn):
    model_config = ConfigDict(from_attributes=True)

    id: int = Field(examples=[2])
    sample: bool = Field(description="Generated imagery, not a real forest.", examples=[False])
    created_at: datetime


@router.get("/surveys")
def list_surveys(
    _caller: Reviewer,
    db: Db,
    paging: Paging,
    name: Annotated[str | None, Query(description="Only the survey with this name.")] = None,
) -> Page[SurveyOut]:
    """Newest first."""
    page_surveys = surveys.list_surveys(db, paging, name)
    return paging.build_page(
        [SurveyOut.model_validate(survey) for survey in page_surveys], lambda survey: survey.id
    )


@router.get("/surveys/{survey_id}")
def read_survey(survey: SurveyDep) -> SurveyOut:
    return SurveyOut.model_validate(survey)


@router.patch("/surveys/{survey_id}")
def rename_survey(survey: SurveyDep, body: SurveyIn, db: Db) -> SurveyOut:
    """`wiltwatch upload` follows the rename. Other jobs that give the old name start a new survey."""
    surveys.rename_survey(db, survey, body.name)
    return SurveyOut.model_validate(survey)
