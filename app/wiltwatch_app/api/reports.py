"""Routes for submitted reports. Those that render a report are in `wiltwatch_web.reports.routes`."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from wiltwatch_app.api.dependencies import Admin, Db, PathId, Reviewer, SurveyDep
from wiltwatch_app.api.downloads import build_download_response, build_stream_route_options
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.reports import Report
from wiltwatch_app.exports.workbook import XLSX_MEDIA_TYPE
from wiltwatch_app.fieldwork.reports import submissions
from wiltwatch_app.fieldwork.reports.submissions import ReportOut

router = APIRouter(tags=["reports"])


@router.get("/reports")
def list_reports(_caller: Reviewer, paging: Paging, db: Db) -> Page[ReportOut]:
    """Newest first, with those of deleted surveys."""
    return paging.build_page(submissions.list_reports(db, paging), lambda report: report.id)


@router.get("/surveys/{survey_id}/reports")
def list_survey_reports(survey: SurveyDep, paging: Paging, db: Db) -> Page[ReportOut]:
    """Newest first."""
    return paging.build_page(submissions.list_reports(db, paging, survey.id), lambda report: report.id)


@router.get("/reports/{report_id}")
def get_report(_caller: Reviewer, report_id: PathId, db: Db) -> ReportOut:
    return ReportOut.model_validate(get_row(db, Report, report_id))


@router.get("/reports/{report_id}/xlsx", **build_stream_route_options(XLSX_MEDIA_TYPE))
def download_report(_caller: Reviewer, report_id: PathId, db: Db) -> StreamingResponse:
    """The bytes that were stored at submission."""
    report = get_row(db, Report, report_id)
    file_name = f"{report.survey_name}-report-{report.id}.xlsx"
    return build_download_response(iter([report.xlsx]), file_name, XLSX_MEDIA_TYPE)


@router.delete("/reports/{report_id}", status_code=204)
def delete_report(_caller: Admin, report_id: PathId, db: Db) -> None:
    """Its id is never reused."""
    submissions.delete_report(db, report_id)
