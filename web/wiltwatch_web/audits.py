"""The pages for missed trees: the audit's result, and the plots of the sweep or of an audit."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from wiltwatch_app.api.dependencies import Db, SurveyDep
from wiltwatch_app.audits.results import load_survey_estimate
from wiltwatch_app.audits.schemas import MAX_PLOT_COUNT
from wiltwatch_app.audits.service import list_audits
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.review.summary import summarise_survey
from wiltwatch_web.rendering import render_page

router = APIRouter(prefix="/ui/surveys/{survey_id}")


@router.get("/missed")
def show_missed_trees(survey: SurveyDep, request: Request, db: Db) -> Response:
    return render_page(
        request,
        "missed.html",
        survey=survey,
        audit=load_survey_estimate(db, survey.id),
        newest_audit=next(iter(list_audits(db, survey.id, PageRequest(limit=1))), None),
        counts=summarise_survey(db, survey.id).counts,
        max_plot_count=MAX_PLOT_COUNT,
    )


@router.get("/plots")
def show_plots(
    survey: SurveyDep, request: Request, audit_id: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None
) -> Response:
    return render_page(request, "plots.html", survey=survey, data={"auditId": audit_id}, audit_id=audit_id)
