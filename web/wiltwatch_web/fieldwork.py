"""Field work pages: the crew sheet, the compartment report and the survey comparison."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from wiltwatch_app.api.dependencies import Db, SurveyDep
from wiltwatch_app.api.exports import TableOptions
from wiltwatch_app.compartments import service as compartments
from wiltwatch_app.db.base import MAX_ID, get_utc_now
from wiltwatch_app.exports.crew_sheet import load_crew_sheet
from wiltwatch_app.exports.projection import Projection
from wiltwatch_app.fieldwork.report import Outcome, build_compartment_reports, count_unlocated_items
from wiltwatch_app.trees.flight_times import list_earlier_surveys
from wiltwatch_web.rendering import render_page

router = APIRouter(prefix="/ui/surveys/{survey_id}")

REPORT_PAGE_SIZE = 200


class CrewSheetOptions(TableOptions):
    after: int = Field(0, ge=0, le=MAX_ID)


@router.get("/crew-sheet")
def show_crew_sheet(
    survey: SurveyDep, options: Annotated[CrewSheetOptions, Query()], request: Request, db: Db
) -> Response:
    sheet = load_crew_sheet(db, survey.id, options, options.after)
    projection = Projection(options.crs) if options.crs else None
    return render_page(
        request,
        "crew_sheet.html",
        survey=survey,
        data={"views": {tree_id: view.model_dump() for tree_id, view in sheet.best_views.items()}},
        trees=projection.add_datum_error(sheet.rows) if projection else sheet.rows,
        projection=projection,
        before=sheet.preceding_count,
        total=sheet.total_count,
        today=get_utc_now().astimezone().date(),
    )


@router.get("/compartments")
def show_compartment_report(
    survey: SurveyDep,
    request: Request,
    db: Db,
    outcome: Outcome | None = None,
    skip: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    reports = build_compartment_reports(db, survey.id, compartments.list_compartments(db))
    get_outcome_rank = list(Outcome).index
    sorted_reports = sorted(
        (row for row in reports if outcome in (None, row.outcome)),
        key=lambda row: (get_outcome_rank(row.outcome), -row.confirmed),
    )
    files = compartments.list_boundary_files(db)
    return render_page(
        request,
        "compartments.html",
        survey=survey,
        data={"fileNames": [file.file_name for file in files]},
        files=files,
        counts=Counter(row.outcome for row in reports),
        outcome=outcome,
        rows=sorted_reports[skip : skip + REPORT_PAGE_SIZE],
        next_skip=skip + REPORT_PAGE_SIZE if len(sorted_reports) > skip + REPORT_PAGE_SIZE else None,
        unplaced=count_unlocated_items(db, survey.id),
    )


@router.get("/compare")
def show_survey_comparison(survey: SurveyDep, request: Request, db: Db) -> Response:
    return render_page(request, "compare.html", survey=survey, others=list_earlier_surveys(db, survey.id))
