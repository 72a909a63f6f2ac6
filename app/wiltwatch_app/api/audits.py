"""Routes for audits, the sweep and their plots."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel

from wiltwatch_app.api.dependencies import ContextDep, Db, PathId, Reviewer, SurveyDep
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.audits import plots, results, service, sweep
from wiltwatch_app.audits.schemas import (
    AuditChange,
    AuditIn,
    AuditOut,
    AuditPlotOut,
    PlotHandOut,
    PlotHandOutIn,
    PlotOut,
)
from wiltwatch_app.db.audits import Audit
from wiltwatch_app.db.database import get_row

router = APIRouter(tags=["audits"])


class CompletionIn(BaseModel):
    """It has no fields."""


def _get_audit(_caller: Reviewer, audit_id: PathId, db: Db) -> Audit:
    return get_row(db, Audit, audit_id)


AuditDep = Annotated[Audit, Depends(_get_audit)]


@router.post("/surveys/{survey_id}/audits", status_code=201)
def create_audit(reviewer: Reviewer, survey_id: PathId, body: AuditIn, context: ContextDep) -> AuditOut:
    """Draw a random sample of plots. Review the suspected trees first: any confirmed later are misses."""
    audit_id = service.draw_audit(context, survey_id, body, author=reviewer)
    with context.database.open_read_session() as db:
        return results.describe_audit(db, get_row(db, Audit, audit_id))


@router.get("/surveys/{survey_id}/audits")
def list_audits(survey: SurveyDep, paging: Paging, db: Db) -> Page[AuditOut]:
    """Newest first."""
    audits = [results.describe_audit(db, audit) for audit in service.list_audits(db, survey.id, paging)]
    return paging.build_page(audits, lambda audit: audit.id)


@router.get("/audits/{audit_id}")
def get_audit(audit: AuditDep, db: Db) -> AuditOut:
    """It cannot see trees that are invisible from the air, or that its reviewers miss too."""
    return results.describe_audit(db, audit)


@router.patch("/audits/{audit_id}")
def extend_audit(audit: AuditDep, body: AuditChange, db: Db) -> AuditOut:
    """Draw more plots, up to a total of `plot_count`."""
    service.extend_audit(db, audit, body.plot_count)
    return results.describe_audit(db, audit)


@router.get("/audits/{audit_id}/plots")
def list_audit_plots(audit: AuditDep, paging: Paging, db: Db) -> Page[AuditPlotOut]:
    """Search them in this order: a skipped plot widens the interval."""
    return paging.build_page(service.list_audit_plots(db, audit, paging), lambda plot: plot.number)


@router.post("/audit-plots/{plot_id}/completion", status_code=201)
def complete_plot(reviewer: Reviewer, plot_id: PathId, db: Db, _body: CompletionIn | None = None) -> PlotOut:
    """Say that a plot of an audit or of the sweep was searched in full. Its box becomes a checked area."""
    return PlotOut.model_validate(plots.complete_plot(db, plot_id, author=reviewer))


@router.delete("/audit-plots/{plot_id}/completion", status_code=204)
def reopen_plot(_reviewer: Reviewer, plot_id: PathId, db: Db) -> None:
    plots.reopen_plot(db, plot_id)


@router.post("/surveys/{survey_id}/sweep", status_code=204, response_class=Response)
def plan_sweep(survey: SurveyDep, db: Db, context: ContextDep) -> None:
    """Queue a task that plans the next plots of unchecked ground, most suspicious first."""
    sweep.request_sweep(db, context.storage, survey.id)


@router.post("/surveys/{survey_id}/plot-hand-outs")
def assign_plots(reviewer: Reviewer, survey: SurveyDep, body: PlotHandOutIn, db: Db) -> PlotHandOut:
    """The next plots of an audit or of the sweep. Nobody else gets them while you hold them."""
    return plots.assign_plots(db, survey.id, body, reviewer)
