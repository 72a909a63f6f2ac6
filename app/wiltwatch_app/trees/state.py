"""The columns of a tree that summarise its verdicts and field records."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.fieldwork import FieldRecord, Finding
from wiltwatch_app.db.trees import Tree, TreeStatus
from wiltwatch_app.db.verdicts import Decision, Verdict
from wiltwatch_app.trees.lookup import load_lineage_ids

GROUND_CHECK_FINDINGS = (Finding.PINE_WILT, Finding.OTHER_CAUSE)
FOLLOW_UP_FINDINGS = (Finding.STANDING, Finding.GONE)


def apply_verdict(tree: Tree, verdict: Verdict | None) -> None:
    """Copy the status, id, reason and stage of `verdict` to `tree`. None resets the tree to suspected."""
    is_undecided = verdict is None or verdict.decision == Decision.CLEARED
    tree.status = TreeStatus(verdict.decision) if verdict and not is_undecided else TreeStatus.SUSPECTED
    tree.verdict_id = verdict.client_id if verdict else None
    tree.reason = verdict.reason if verdict else None
    tree.stage = verdict.stage if verdict else None


def list_field_records(db: Session, tree: Tree) -> Sequence[FieldRecord]:
    """Return the records of `tree` and of the trees merged into it, oldest first."""
    query = select(FieldRecord).where(FieldRecord.tree_id.in_(load_lineage_ids(db, tree)))
    return db.scalars(query.order_by(FieldRecord.id)).all()


def filter_active_records(records: Sequence[FieldRecord]) -> list[FieldRecord]:
    """Return the `records` that are neither withdrawn nor withdrawals, in the same order."""
    withdrawn_ids = {record.withdraws for record in records}
    return [
        record
        for record in records
        if record.finding is not Finding.CLEARED and record.client_id not in withdrawn_ids
    ]


def build_active_record_clause() -> ColumnElement[bool]:
    """Return the SQL equivalent of `filter_active_records`, on `FieldRecord`."""
    withdrawal = aliased(FieldRecord)
    is_withdrawn = exists().where(withdrawal.withdraws == FieldRecord.client_id)
    return (FieldRecord.finding != Finding.CLEARED) & ~is_withdrawn


def refresh_field_columns(db: Session, tree: Tree) -> None:
    """Recompute the tree's `ground_check`, `felled`, `follow_up` and `field_note` from its active records."""
    records = filter_active_records(list_field_records(db, tree))
    records_by_time = sorted(records, key=lambda record: record.observed_at)

    def find_latest_finding(*findings: Finding) -> Finding | None:
        return next(
            (record.finding for record in reversed(records_by_time) if record.finding in findings), None
        )

    tree.ground_check = find_latest_finding(*GROUND_CHECK_FINDINGS)
    # A tree that was seen standing after its recorded felling was not felled.
    tree.felled = find_latest_finding(Finding.FELLED, Finding.STANDING) is Finding.FELLED
    tree.follow_up = find_latest_finding(*FOLLOW_UP_FINDINGS)
    tree.field_note = next((record.note for record in reversed(records) if record.note), None)
