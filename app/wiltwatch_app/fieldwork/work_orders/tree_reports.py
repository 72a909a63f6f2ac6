"""Trees that a crew finds on the ground. Only the office's decision turns a report into a tree."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal
from uuid import uuid4

import numpy as np
from pydantic import AliasPath, BaseModel, Field
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, undefer

from wiltwatch_app.core.errors import ConflictError, InvalidInputError, NotFoundError, make_not_found_error
from wiltwatch_app.core.names import Text
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.verdicts import Decision
from wiltwatch_app.db.work_orders import ReportStatus, TreeReport, WorkOrder
from wiltwatch_app.fieldwork.work_orders import service
from wiltwatch_app.fieldwork.work_orders.recording import require_open_at
from wiltwatch_app.fieldwork.work_orders.schemas import PhotoOut
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.review import corrections, verdicts
from wiltwatch_app.review.filters import Positive, TreeFilter
from wiltwatch_app.review.schemas import AuthorName
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees import lookup
from wiltwatch_app.trees.field_evidence import AccuracyM, DiameterCm, Latitude, Longitude, ObservationTime
from wiltwatch_app.trees.field_records import RecordId, is_fellable

REPORTED_CROWN_WIDTH_M = 5


class TreeReportIn(BaseModel):
    lon: Longitude
    lat: Latitude
    accuracy_m: AccuracyM | None = None
    observed_at: ObservationTime | None = None
    dbh_cm: DiameterCm | None = None
    note: Text | None = None
    id: RecordId | None = Field(None, description="Makes a repeat harmless.")


class TreeReportOut(BaseModel, from_attributes=True):
    id: str = Field(validation_alias="client_id")
    work_order_id: int
    crew: str = Field(validation_alias=AliasPath("order", "crew", "name"))
    lon: float
    lat: float
    accuracy_m: float | None
    dbh_cm: float | None
    note: str | None
    observed_at: datetime
    author: AuthorName
    status: ReportStatus
    tree_id: int | None = Field(description="The tree, once the office has accepted the report.")
    photos: list[PhotoOut]


class ReportDecision(BaseModel):
    status: Literal[ReportStatus.ACCEPTED, ReportStatus.REJECTED]
    tree_id: Positive | None = Field(
        None, description="The known tree that the crew saw. By default, a new tree is added at the position."
    )


def get_reporting_order(db: Session, caller: Account, order_id: int) -> WorkOrder:
    """Return order `order_id` if it is the caller's, even if closed: a phone may send its reports late."""
    order = get_row(db, WorkOrder, order_id)
    if caller.role is Role.CREW and order.crew_id != caller.id:
        raise make_not_found_error("workorder", order_id)
    return order


def add_tree_report(db: Session, order: WorkOrder, report_in: TreeReportIn, author: Account) -> TreeReport:
    lock_survey(db, order.survey_id)
    client_id, columns = report_in.id or uuid4().hex, report_in.model_dump(exclude={"id"}, exclude_none=True)
    if existing := db.scalar(select(TreeReport).where(TreeReport.client_id == client_id)):
        is_repeat = all(getattr(existing, name) == value for name, value in columns.items())
        if not is_repeat or existing.order.crew_id != order.crew_id:
            raise ConflictError(
                "tree_report_id_taken", t"The id {client_id} belongs to another report. Give each its own."
            )
        return existing
    if author.role is Role.CREW:
        require_open_at(order, report_in.observed_at)
    db.add(report := TreeReport(client_id=client_id, order=order, account_id=author.id, **columns))
    db.flush()
    return report


def get_tree_report(db: Session, caller: Account, client_id: str) -> TreeReport:
    """Return the report `client_id`. A crew finds only those of its own orders."""
    report = db.scalar(select(TreeReport).where(TreeReport.client_id == client_id))
    if report is None or (caller.role is Role.CREW and report.order.crew_id != caller.id):
        raise NotFoundError("tree_report_not_found", t"There is no tree report {client_id}.")
    return report


def list_order_reports(db: Session, order: WorkOrder) -> Sequence[TreeReport]:
    return _list_reports(db, WorkOrder.id == order.id)


def list_survey_reports(db: Session, survey_id: int, status: ReportStatus | None) -> Sequence[TreeReport]:
    return _list_reports(
        db, WorkOrder.survey_id == survey_id, *([TreeReport.status == status] if status else [])
    )


def decide_tree_report(db: Session, report: TreeReport, decision: ReportDecision, author: Account) -> None:
    """Reject `report`, or accept it: its tree is confirmed, and joins the report's order if that is open."""
    order = report.order
    lock_survey(db, order.survey_id)
    db.refresh(report)
    if report.status is decision.status and decision.tree_id in (None, report.tree_id):
        return
    if report.status is ReportStatus.ACCEPTED:
        raise ConflictError(
            "tree_report_accepted", t"This report is already accepted. Change its tree's verdict instead."
        )
    if decision.status is ReportStatus.ACCEPTED:
        if decision.tree_id:
            tree = _confirm_known_tree(db, order.survey_id, decision.tree_id, author)
        else:
            tree = _add_reported_tree(db, report, author)
        report.tree_id = tree.id
        if order.closed_at is None:
            tree_filter = TreeFilter(number=tree.number)
            service.add_items(db, order, service.list_unassigned_trees(db, order.survey_id, tree_filter))
    report.status, report.decided_by_id, report.decided_at = decision.status, author.id, get_utc_now()


def _list_reports(db: Session, *clauses: ColumnElement[bool]) -> Sequence[TreeReport]:
    return db.scalars(select(TreeReport).join(WorkOrder).where(*clauses).order_by(TreeReport.id)).all()


def _confirm_known_tree(db: Session, survey_id: int, tree_id: int, author: Account) -> Tree:
    if get_row(db, Tree, tree_id).survey_id != survey_id:
        raise InvalidInputError("tree_report_other_survey", t"Tree id {tree_id} belongs to another survey.")
    tree = lookup.lock_live_tree(db, tree_id)
    if not is_fellable(tree):
        verdicts.record_verdict(db, tree, verdicts.VerdictIn(decision=Decision.CONFIRMED), author)
    return tree


def _add_reported_tree(db: Session, report: TreeReport, author: Account) -> Tree:
    """Add a confirmed tree in the image that has the report's position farthest from its edges."""
    query = (
        select(Image)
        .where(Image.survey_id == report.order.survey_id, Image.current_run_id.is_not(None))
        .where(Image.west <= report.lon, Image.east >= report.lon)
        .where(Image.south <= report.lat, Image.north >= report.lat)
    )
    candidates = []
    for image in db.scalars(query.options(undefer(Image.placement)).order_by(Image.id)):
        if placement := load_placement(image.placement):
            x, y = placement.project_lonlat(np.array([report.lon, report.lat]))[0].tolist()
            if 0 < x < image.width and 0 < y < image.height:
                candidates.append((min(x, y, image.width - x, image.height - y), image, x, y))
    if not candidates:
        raise ConflictError(
            "tree_report_outside_imagery",
            t"No image of this survey shows the reported position. Add imagery of it, or name a known tree.",
        )
    margin_px, image, x, y = max(candidates, key=lambda candidate: candidate[0])
    # A box that the image's edge clipped would move the tree away from the reported position.
    radius_px = max(
        min(REPORTED_CROWN_WIDTH_M / 2 / image.effective_gsd_m, margin_px), corrections.MIN_SIDE_PX
    )
    crown = corrections.CrownIn(box=(x - radius_px, y - radius_px, x + radius_px, y + radius_px))
    return corrections.add_confirmed_tree(db, image, crown, None, author)
