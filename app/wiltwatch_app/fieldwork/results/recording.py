"""Stores one result, unless it is already recorded."""

from collections.abc import Sequence
from datetime import timedelta

from pydantic import BaseModel, ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import TreeReport, WorkOrder
from wiltwatch_app.fieldwork.results.matching import Result, make_date_range_error
from wiltwatch_app.fieldwork.work_orders.recording import find_item, find_record, record_finding
from wiltwatch_app.fieldwork.work_orders.tree_reports import TreeReportIn, add_tree_report
from wiltwatch_app.trees import state
from wiltwatch_app.trees.field_records import FieldRecordIn

# Programs drop the time of day or the time zone when they save a date.
_TIME_TOLERANCE = timedelta(hours=23)


def find_existing_record_id(db: Session, order: WorkOrder, result: Result) -> str | None:
    """Return the id of a record or report that already holds `result`, or None.

    A row whose record was withdrawn also counts, so that sending the file again does not undo the withdrawal.
    """
    if result.tree is None:
        query = select(TreeReport.client_id).where(
            TreeReport.work_order_id == order.id,
            TreeReport.lon == result.evidence["lon"],
            TreeReport.lat == result.evidence.get("lat"),
        )
        return db.scalar(query.limit(1))
    if find_record(db, result.record_id):
        return result.record_id
    if (item := find_item(db, result.tree.id, WorkOrder.id == order.id)) is None:
        return None
    # The phone page, or an earlier file with more columns, may have recorded the same work.
    records = [
        record
        for record in state.filter_active_records(
            state.list_field_records(db, get_row(db, Tree, result.tree.id))
        )
        if record.crew_id == order.crew_id and record.created_at >= item.created_at
    ]
    return next((record.client_id for record in records if _contains_result(record, result, records)), None)


def move_after_assignment(db: Session, order: WorkOrder, result: Result) -> Result:
    """Return `result`, dated at the end of its day if it has no time and its tree was assigned after noon.

    At noon, a rework would precede the failed inspection that caused it, and be cancelled by it.
    """
    if result.tree and result.is_date_only and result.observed_at:
        item = find_item(db, result.tree.id, WorkOrder.id == order.id)
        end_of_day = result.observed_at.replace(hour=23, minute=59)
        if item and result.observed_at < item.created_at < end_of_day:
            return result._replace(observed_at=end_of_day)
    return result


def store_result(db: Session, order: WorkOrder, result: Result, author: Account) -> None:
    values = {"id": result.record_id, "observed_at": result.observed_at, **result.evidence}
    if result.tree:
        entry = _validate_values(FieldRecordIn, {"finding": result.finding, **values})
        record_finding(db, result.tree.id, entry, author, order)
        return
    if unsupported_columns := [name for name in values if name not in TreeReportIn.model_fields]:
        raise InvalidInputError(
            "result_new_tree_columns",
            t"A new tree cannot have {unsupported_columns} until the office accepts it.",
        )
    add_tree_report(db, order, _validate_values(TreeReportIn, values), author)


def _contains_result(record: FieldRecord, result: Result, records: Sequence[FieldRecord]) -> bool:
    """Return whether `record` has every value of `result`, and no other finding lies between them."""
    values = {"finding": result.finding, **result.evidence}
    if any(getattr(record, name) != value for name, value in values.items()):
        return False
    earlier, later = sorted((record.observed_at, result.observed_at or get_utc_now()))
    if result.observed_at and later - earlier >= _TIME_TOLERANCE:
        return False
    return not any(
        other.finding != record.finding and earlier < other.observed_at < later for other in records
    )


def _validate_values[Model: BaseModel](model: type[Model], values: dict[str, object]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        if not details["loc"]:
            raise InvalidInputError(
                "result_position_incomplete", t"Give both field_lon and field_lat, or neither."
            ) from None
        column, value = details["loc"][0], str(details["input"])
        if column == "observed_at":
            raise make_date_range_error(value) from None
        raise InvalidInputError(
            "result_value_range", t"{column} {value[:40]!r} is out of range or too long."
        ) from None
