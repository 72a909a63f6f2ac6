"""Counting the work of reviewers and crews that the deletion of images would discard."""

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.corrections import CheckedArea, Correction
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.db.verdicts import Verdict
from wiltwatch_app.db.work_orders import WorkOrderItem
from wiltwatch_models.core.messages import Message


def describe_review_work(db: Session, image_filter: ColumnElement[bool]) -> list[Message]:
    """Return a phrase with a count for each kind of record on the images that match `image_filter`."""
    image_ids = select(Image.id).where(image_filter)

    def count_rows(
        table: type[Correction | CheckedArea | View | WorkOrderItem], *clauses: ColumnElement[bool]
    ) -> int:
        return db.scalar(select(func.count()).where(table.image_id.in_(image_ids), *clauses)) or 0

    def count_trees(table: type[Verdict | FieldRecord], *clauses: ColumnElement[bool]) -> int:
        # A record whose image was deleted earlier is attributed to its tree's image.
        successor = aliased(Tree)
        image_id = func.coalesce(table.image_id, successor.image_id, Tree.image_id)
        query = select(func.count(table.tree_id.distinct())).join(Tree, table.tree_id == Tree.id)
        query = query.outerjoin(successor, successor.id == Tree.merged_into_id)
        return db.scalar(query.where(image_id.in_(image_ids), *clauses)) or 0

    phrases = []
    if count := count_trees(Verdict):
        phrases.append(Message("work_verdicts", t"verdicts on {count:,} of its trees"))
    if count := count_trees(FieldRecord, FieldRecord.source_id.is_(None)):
        phrases.append(Message("work_field_records", t"field records on {count:,} of its trees"))
    if count := count_rows(WorkOrderItem):
        phrases.append(Message("work_order_items", t"trees in work orders ({count:,})"))
    if count := count_rows(Correction):
        phrases.append(Message("work_corrections", t"corrected crowns ({count:,})"))
    if count := count_rows(CheckedArea):
        phrases.append(Message("work_checked_areas", t"checked areas ({count:,})"))
    if count := count_rows(View, View.pinned.is_(True)):
        phrases.append(Message("work_regrouped_views", t"crowns merged or split by hand ({count:,})"))
    return phrases
