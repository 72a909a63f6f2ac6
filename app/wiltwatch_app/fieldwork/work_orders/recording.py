"""Who may add which field record, and which crew it is credited to."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError, ForbiddenError, make_not_found_error
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.fieldwork import CREW_FINDINGS, FieldRecord, Finding
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.verdicts import Verdict
from wiltwatch_app.db.work_orders import Inspection, OrderTask, WorkOrder, WorkOrderItem
from wiltwatch_app.fieldwork.work_orders.service import build_visibility_clauses
from wiltwatch_app.trees import field_records, lookup
from wiltwatch_app.trees.field_records import FieldRecordIn

# A results file may give only the day of the work, whose midnight precedes that day's order.
_DATE_TOLERANCE = timedelta(days=1)


def record_finding(
    db: Session, tree_id: int, entry: FieldRecordIn, author: Account, order: WorkOrder | None = None
) -> FieldRecord:
    """Add `entry` to tree `tree_id`, if `author` may.

    A crew may record only on the trees of its own orders, and `order` restricts anyone to its trees. The
    record is credited to that order's crew, as is the office's `felled` or `not_found` on an assigned tree.
    """
    is_crew = author.role is Role.CREW
    if not is_crew and order is None:
        is_crew_work = entry.finding in (Finding.FELLED, Finding.NOT_FOUND)
        item = find_item(db, tree_id, WorkOrder.closed_at.is_(None)) if is_crew_work else None
        return field_records.add_field_record(
            db, tree_id, entry, author, item.order.crew_id if item else None
        )

    clauses = [WorkOrder.crew_id == author.id] if is_crew else []
    if (item := find_item(db, tree_id, *clauses, *([WorkOrder.id == order.id] if order else []))) is None:
        raise make_not_found_error("tree", tree_id)
    if is_crew and find_record(db, entry.id) is None:
        _check_crew_entry(db, item.order, entry)
    return field_records.add_field_record(
        db, tree_id, entry, author, item.order.crew_id, ignore_status=_precedes_verdict(db, item, entry)
    )


def find_item(db: Session, tree_id: int, *clauses: ColumnElement[bool]) -> WorkOrderItem | None:
    """Return the newest item for tree `tree_id` in the orders that match `clauses`, open orders first."""
    if (tree := db.get(Tree, tree_id)) is None:
        return None
    lineage_ids = lookup.load_lineage_ids(db, lookup.get_successor(db, tree))
    query = select(WorkOrderItem).join(WorkOrder).where(WorkOrderItem.tree_id.in_(lineage_ids), *clauses)
    return db.scalar(query.order_by(WorkOrder.closed_at.is_not(None), WorkOrderItem.id.desc()).limit(1))


def find_record(db: Session, client_id: str | None) -> FieldRecord | None:
    return db.scalar(select(FieldRecord).where(FieldRecord.client_id == client_id))


def can_access_tree(db: Session, caller: Account, tree_id: int) -> bool:
    return (
        caller.role is not Role.CREW or find_item(db, tree_id, *build_visibility_clauses(caller)) is not None
    )


def require_open_at(order: WorkOrder, observed_at: datetime | None) -> None:
    """Raise ConflictError unless `order` was open at `observed_at`, which is now by default.

    A phone with no signal learns late that its order was closed, and its earlier work must not be lost.
    """
    if order.closed_at and not _is_observed_between(observed_at, order.created_at, order.closed_at):
        raise ConflictError("work_order_closed", t"Order {order.id} was closed before this work was done.")


def _check_crew_entry(db: Session, order: WorkOrder, entry: FieldRecordIn) -> None:
    if entry.finding not in (*CREW_FINDINGS, Finding.CLEARED) or entry.seen_in_survey_id or entry.image_id:
        raise ForbiddenError(
            "crew_finding_forbidden",
            t"A crew records felled, pine_wilt, other_cause or not_found, and names no survey or image.",
        )
    require_open_at(order, entry.observed_at)
    if entry.finding is not Finding.CLEARED:
        return
    target = find_record(db, entry.withdraws)
    if target is None or target.crew_id != order.crew_id:
        raise ForbiddenError(
            "crew_withdrawal_forbidden", t"A crew withdraws only its own records. Name one in withdraws."
        )
    if db.scalar(select(Inspection.id).where(Inspection.field_record_id == target.id)):
        raise ConflictError(
            "crew_withdrawal_inspected", t"This felling is under acceptance. Only the office can withdraw it."
        )


def _precedes_verdict(db: Session, item: WorkOrderItem, entry: FieldRecordIn) -> bool:
    """Return whether `entry` is assigned work that was done before the office changed the tree's verdict."""
    if entry.finding is Finding.FELLED and item.task is OrderTask.CHECK:
        return False
    tree = lookup.get_successor(db, get_row(db, Tree, item.tree_id))
    decided_at = db.scalar(select(Verdict.created_at).where(Verdict.client_id == tree.verdict_id))
    return decided_at is not None and _is_observed_between(entry.observed_at, item.created_at, decided_at)


def _is_observed_between(observed_at: datetime | None, started_at: datetime, ended_at: datetime) -> bool:
    return observed_at is not None and started_at - _DATE_TOLERANCE <= observed_at <= ended_at
