"""Keeping each work order in the survey of its trees when a job is moved."""

from sqlalchemy import ColumnElement, exists, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import WorkOrder, WorkOrderItem

_COPIED_COLUMNS = ("crew_id", "account_id", "note", "due_on", "is_rework", "created_at", "closed_at")


def move_order_items(db: Session, source_survey_id: int, target_survey_id: int) -> None:
    """Move to the target survey the orders whose trees have moved there. An order with both is split."""

    def has_tree_in(survey_id: int) -> ColumnElement[bool]:
        return exists().where(
            WorkOrderItem.work_order_id == WorkOrder.id,
            Tree.id == WorkOrderItem.tree_id,
            Tree.survey_id == survey_id,
        )

    query = select(WorkOrder, has_tree_in(source_survey_id))
    query = query.where(WorkOrder.survey_id == source_survey_id, has_tree_in(target_survey_id))
    for order, has_remaining_trees in db.execute(query).all():
        if not has_remaining_trees:
            order.survey_id = target_survey_id
            continue
        columns = {name: getattr(order, name) for name in _COPIED_COLUMNS}
        db.add(second_order := WorkOrder(survey_id=target_survey_id, **columns))
        db.flush()
        is_moved = WorkOrderItem.tree_id.in_(select(Tree.id).where(Tree.survey_id == target_survey_id))
        statement = update(WorkOrderItem).where(WorkOrderItem.work_order_id == order.id, is_moved)
        db.execute(statement.values(work_order_id=second_order.id))
    db.flush()
