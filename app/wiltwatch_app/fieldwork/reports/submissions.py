"""Storage of submitted reports."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.reports import Report
from wiltwatch_app.fieldwork.reports.figures import ReportFigures


class ReportOut(BaseModel, from_attributes=True):
    id: int
    survey_id: int | None = Field(description="Null once the survey is deleted.")
    survey_name: str = Field(description="As it was at submission.")
    author: str
    submitted_at: datetime
    language: str
    xlsx_sha256: str


def save_report(
    db: Session, survey_id: int, figures: ReportFigures, *, author: str, language: str, xlsx: bytes, html: str
) -> ReportOut:
    """Store `xlsx` and `html`, the two renderings of `figures`."""
    report = Report(
        # The survey may have been deleted since `figures` were read.
        survey_id=get_row(db, Survey, survey_id).id,
        survey_name=figures.survey_name,
        author=author,
        submitted_at=figures.computed_at,
        language=language,
        xlsx_sha256=hashlib.sha256(xlsx).hexdigest(),
        xlsx=xlsx,
        html=html.encode(),
    )
    db.add(report)
    db.flush()
    return ReportOut.model_validate(report)


def list_reports(db: Session, page: PageRequest, survey_id: int | None = None) -> Sequence[ReportOut]:
    """Return one page of the reports of `survey_id`, or of all reports, newest first."""
    query = select(Report) if survey_id is None else select(Report).filter_by(survey_id=survey_id)
    reports = db.scalars(page.paginate_query(query, Report.id, descending=True))
    return [ReportOut.model_validate(report) for report in reports]


def delete_report(db: Session, report_id: int) -> None:
    db.delete(get_row(db, Report, report_id))
