"""The API routes that render a report in the reader's language, and the report's pages."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from wiltwatch_app.api.dependencies import ContextDep, Db, PathId, Reviewer, SurveyDep, run_in_transaction
from wiltwatch_app.api.downloads import build_download_response, build_stream_route_options
from wiltwatch_app.api.pagination import Paging
from wiltwatch_app.api.query_parameters import ExactQuery
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.reports import Report
from wiltwatch_app.exports.workbook import XLSX_MEDIA_TYPE
from wiltwatch_app.fieldwork.reports import submissions
from wiltwatch_app.fieldwork.reports.figures import MAX_GROUP_LEVELS, ReportFigures, compute_report_figures
from wiltwatch_app.fieldwork.reports.overview_map import build_overview_map
from wiltwatch_web.i18n import get_request_language
from wiltwatch_web.rendering import render_page
from wiltwatch_web.reports.rendering import render_html, render_xlsx

api_router = APIRouter(prefix="/surveys/{survey_id}", tags=["reports"])
page_router = APIRouter(prefix="/ui")

RECENT_REPORT_COUNT = 5


class ReportOptions(BaseModel):
    by: list[str] = Field(
        [],
        max_length=MAX_GROUP_LEVELS,
        description="Compartment attributes to total by, outermost first. By default, the township and the "
        "village, where they have usual names. An empty name turns that off.",
    )
    language: Literal["en", "zh-Hans"] | None = Field(None, description="By default, from Accept-Language.")


class ReportQuery(ExactQuery, ReportOptions):
    pass


@api_router.get("/exports/xlsx", **build_stream_route_options(XLSX_MEDIA_TYPE))
def export_xlsx(
    survey: SurveyDep, options: Annotated[ReportQuery, Query()], request: Request, db: Db
) -> StreamingResponse:
    """The report as it stands now: totals by attribute, stage and crew, laboratory results and misses."""
    xlsx = render_xlsx(compute_report_figures(db, survey, options.by), get_request_language(request))
    return build_download_response(iter([xlsx]), f"{survey.name}-report.xlsx", XLSX_MEDIA_TYPE)


@api_router.post("/reports", status_code=201)
async def submit_report(
    caller: Reviewer,
    survey_id: PathId,
    request: Request,
    context: ContextDep,
    body: ReportOptions | None = None,
) -> submissions.ReportOut:
    """Freezes the workbook and the printable page as they stand now."""
    options = body or ReportOptions()
    language = options.language or get_request_language(request)

    # Rendering takes place outside the write transaction, which on SQLite would block every other writer.
    def render_report() -> tuple[ReportFigures, bytes, str]:
        with context.database.open_read_session() as db:
            figures = compute_report_figures(db, get_row(db, Survey, survey_id), options.by)
            overview_map = build_overview_map(db, survey_id, figures)
        html = render_html(figures, overview_map, language, caller.name)
        return figures, render_xlsx(figures, language, caller.name), html

    async with request.app.state.readers:
        figures, xlsx, html = await run_in_threadpool(render_report)
    return await run_in_transaction(
        request,
        lambda db: submissions.save_report(
            db, survey_id, figures, author=caller.name, language=language, xlsx=xlsx, html=html
        ),
    )


@page_router.get("/surveys/{survey_id}/report")
def show_draft_report(
    survey: SurveyDep, options: Annotated[ReportOptions, Query()], request: Request, db: Db
) -> Response:
    figures = compute_report_figures(db, survey, options.by)
    reports = submissions.list_reports(db, PageRequest(RECENT_REPORT_COUNT), survey.id)
    return render_page(
        request,
        "reports/draft.html",
        survey=survey,
        data={"groupBy": figures.group_by},
        figures=figures,
        level_count=MAX_GROUP_LEVELS,
        reports=reports[:RECENT_REPORT_COUNT],
        content=render_html(
            figures, build_overview_map(db, survey.id, figures), get_request_language(request)
        ),
    )


@page_router.get("/reports")
def show_submitted_reports(_caller: Reviewer, paging: Paging, request: Request, db: Db) -> Response:
    page = paging.build_page(submissions.list_reports(db, paging), lambda report: report.id)
    return render_page(request, "reports/list.html", reports=page.items, has_next_page=page.next is not None)


@page_router.get("/reports/{report_id}")
def show_submitted_report(_caller: Reviewer, report_id: PathId, request: Request, db: Db) -> Response:
    report = get_row(db, Report, report_id)
    survey = get_row(db, Survey, report.survey_id) if report.survey_id else None
    return render_page(
        request, "reports/submitted.html", survey=survey, report=report, content=report.html.decode()
    )
