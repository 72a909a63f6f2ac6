"""The state of each tree of a work order. It is derived from the field records, and never stored."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.compartments import service as compartments
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.fieldwork import FieldRecord, Finding
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import Inspection, OrderTask, WorkOrder, WorkOrderItem
from wiltwatch_app.fieldwork.work_orders.schemas import ItemState, OrderTree, WorkOrderOut
from wiltwatch_app.trees.field_records import CHECKABLE_STATUSES, is_fellable
from wiltwatch_app.trees.state import build_active_record_clause

# The tree that a row's `tree_id` references, which may since have been merged into `Tree`.
ReferencedTree = aliased(Tree)
CURRENT_TREE_ID = func.coalesce(ReferencedTree.merged_into_id, ReferencedTree.id)


class ItemProgress(NamedTuple):
    item: WorkOrderItem
    tree: Tree
    state: ItemState


def build_item_query(*clauses: ColumnElement[bool]) -> Select[WorkOrderItem, Tree]:
    """Select each item with its live tree. `clauses` may use `WorkOrderItem`, `WorkOrder` and `Tree`."""
    return (
        select(WorkOrderItem, Tree)
        .select_from(WorkOrderItem)
        .join(WorkOrder, WorkOrder.id == WorkOrderItem.work_order_id)
        .join(ReferencedTree, ReferencedTree.id == WorkOrderItem.tree_id)
        .join(Tree, Tree.id == CURRENT_TREE_ID)
        .where(*clauses)
    )


def build_order_tree_clause(order: WorkOrder) -> ColumnElement[bool]:
    """Return a WHERE clause on `Tree` for the live trees of `order`."""
    return Tree.id.in_(
        select(CURRENT_TREE_ID)
        .join(WorkOrderItem, WorkOrderItem.tree_id == ReferencedTree.id)
        .where(WorkOrderItem.work_order_id == order.id)
    )


def load_progress(db: Session, order: WorkOrder) -> list[ItemProgress]:
    """Return one entry for each live tree of `order`, by number. Of a tree's items, the newest applies."""
    query = build_item_query(WorkOrder.id == order.id).order_by(Tree.number, WorkOrderItem.id)
    items_by_tree = {tree: item for item, tree in db.execute(query)}
    records_by_tree = _load_crew_records(db, order)
    entries = []
    for tree, item in items_by_tree.items():
        findings = [
            finding for finding, created_at in records_by_tree[tree.id] if created_at >= item.created_at
        ]
        entries.append(ItemProgress(item, tree, _compute_state(order, item.task, tree, findings)))
    return entries


def describe_order(db: Session, order: WorkOrder) -> WorkOrderOut:
    counts = Counter(entry.state for entry in load_progress(db, order))
    return WorkOrderOut(
        id=order.id,
        survey_id=order.survey_id,
        survey_name=order.survey.name,
        crew=order.crew.name,
        note=order.note,
        due_on=order.due_on,
        is_rework=order.is_rework,
        created_at=order.created_at,
        closed_at=order.closed_at,
        tree_count=counts.total(),
        done_count=counts.total() - counts[ItemState.PENDING] - counts[ItemState.CANCELLED],
        overdue_count=counts[ItemState.PENDING] if is_past_due(order) else 0,
        counts={state: counts[state] for state in ItemState},
    )


def list_order_trees(db: Session, order: WorkOrder) -> list[OrderTree]:
    """Return the live trees of `order`, by number."""
    entries, is_overdue = load_progress(db, order), is_past_due(order)
    lons, lats = np.array([(entry.tree.lon, entry.tree.lat) for entry in entries], float).reshape(-1, 2).T
    compartment_names = compartments.CompartmentIndex(
        compartments.list_compartments_near_trees(db, [build_order_tree_clause(order)])
    ).find_names(lons, lats)
    inspection_query = select(Inspection).join(WorkOrderItem).where(WorkOrderItem.work_order_id == order.id)
    inspections: dict[int | None, Inspection] = {row.id: row for row in db.scalars(inspection_query)}
    order_trees = []
    for (item, tree, state), compartment_name in zip(entries, compartment_names, strict=True):
        inspection = inspections.get(item.inspection_id)
        order_trees.append(
            OrderTree(
                id=tree.id,
                number=tree.number,
                lon=tree.lon,
                lat=tree.lat,
                accuracy_m=tree.accuracy_m,
                status=tree.status,
                stage=tree.stage,
                crown_area_m2=tree.crown_area_m2,
                compartment=compartment_name,
                task=item.task,
                state=state,
                overdue=is_overdue and state is ItemState.PENDING,
                rework_reason=inspection.defect if inspection else None,
                rework_note=inspection.note if inspection else None,
            )
        )
    return order_trees


def is_past_due(order: WorkOrder) -> bool:
    return order.due_on is not None and order.due_on < get_utc_now().astimezone().date()


def _load_crew_records(db: Session, order: WorkOrder) -> defaultdict[int, list[tuple[Finding, datetime]]]:
    """Return (finding, created_at) of the crew's active records by live tree id, in the order observed."""
    query = (
        select(CURRENT_TREE_ID, FieldRecord.finding, FieldRecord.created_at)
        .join(FieldRecord, FieldRecord.tree_id == ReferencedTree.id)
        .where(FieldRecord.crew_id == order.crew_id, FieldRecord.created_at >= order.created_at)
        .where(ReferencedTree.survey_id == order.survey_id, build_active_record_clause())
        .order_by(FieldRecord.observed_at, FieldRecord.id)
    )
    records_by_tree = defaultdict(list)
    for tree_id, finding, created_at in db.execute(query):
        records_by_tree[tree_id].append((finding, created_at))
    return records_by_tree


def _compute_state(order: WorkOrder, task: OrderTask, tree: Tree, findings: list[Finding]) -> ItemState:
    """Return an item's state. `findings` are those that its crew has recorded since it was assigned."""
    if Finding.FELLED in findings and tree.felled:
        return ItemState.FELLED
    if findings and findings[-1] is Finding.NOT_FOUND:
        return ItemState.NOT_FOUND
    if order.closed_at and not findings:
        return ItemState.CANCELLED
    if task is not OrderTask.REWORK:
        if tree.felled:
            return ItemState.FELLED
        if tree.ground_check == Finding.OTHER_CAUSE:
            return ItemState.OTHER_CAUSE
        if tree.follow_up == Finding.GONE:
            return ItemState.GONE
    if task is OrderTask.CHECK and tree.ground_check == Finding.PINE_WILT:
        return ItemState.PINE_WILT
    is_required = tree.status in CHECKABLE_STATUSES if task is OrderTask.CHECK else is_fellable(tree)
    return ItemState.PENDING if is_required and not order.closed_at else ItemState.CANCELLED
