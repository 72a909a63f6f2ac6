"""Append-only records of ground checks, fellings and follow-ups."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.core.names import Text
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.fieldwork import FieldRecord, Finding
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.trees import Tree, TreeStatus
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees import lookup, propagation, state
from wiltwatch_app.trees.field_evidence import Evidence
from wiltwatch_app.trees.flight_times import check_survey_order, load_flights
from wiltwatch_models.core.messages import Message

RecordId = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
CHECKABLE_STATUSES = (TreeStatus.CONFIRMED, TreeStatus.UNSURE)


class FieldRecordIn(Evidence):
    finding: Finding = Field(description="`cleared` withdraws a record.")
    note: Text | None = None
    seen_in_survey_id: int | None = Field(
        None, ge=1, le=MAX_ID, description="The later survey that shows it `standing` or `gone`."
    )
    image_id: int | None = Field(
        None,
        ge=1,
        le=MAX_ID,
        description="An image of the crown. By default, the one that it was confirmed in.",
    )
    withdraws: RecordId | None = Field(
        None,
        description="Only with `cleared`: the id of the record to withdraw. "
        "By default, the latest that stands, among those of `seen_in_survey_id` if that is given.",
    )
    id: RecordId | None = Field(None, description="Makes a repeat harmless.")

    @model_validator(mode="after")
    def _check_withdraws(self) -> Self:
        if self.withdraws and self.finding is not Finding.CLEARED:
            raise ValueError(
                Message("field_record_withdraws_not_cleared", t"withdraws needs the finding cleared")
            )
        return self


def is_fellable(tree: Tree) -> bool:
    """Return whether `tree` is confirmed, or is unsure and a ground check found pine wilt."""
    is_checked = tree.status is TreeStatus.UNSURE and tree.ground_check == Finding.PINE_WILT
    return tree.status is TreeStatus.CONFIRMED or is_checked


def add_field_record(
    db: Session,
    tree_id: int,
    entry: FieldRecordIn,
    author: Account,
    crew_id: int | None = None,
    ignore_status: bool = False,
) -> FieldRecord:
    """Append `entry` to tree `tree_id` or its successor, and to the same tree in other surveys.

    The record is credited to `crew_id`. With `ignore_status`, the tree's verdict does not restrict it.
    """
    requested_tree = get_row(db, Tree, tree_id)
    # The locks are acquired in ascending order, so concurrent records in two surveys cannot deadlock.
    survey_ids = propagation.list_covering_survey_ids(db, requested_tree)
    for survey_id in survey_ids:
        lock_survey(db, survey_id)
    tree = lookup.lock_live_tree(db, tree_id)
    records = state.list_field_records(db, tree)
    if existing := _find_repeated_record(db, records, entry):
        return existing

    record = FieldRecord(
        client_id=entry.id,
        finding=entry.finding,
        note=entry.note,
        account_id=author.id,
        crew_id=crew_id,
        **entry.dump_evidence(),
    )
    if entry.finding is Finding.CLEARED:
        target = _select_record_to_withdraw(tree, records, entry)
        record.tree_id, record.image_id, record.withdraws = target.tree_id, target.image_id, target.client_id
    else:
        if not ignore_status:
            _check_recordable(tree, entry.finding)
        record.tree_id, record.image_id = tree.id, _select_image_id(db, requested_tree, tree, entry)
    if entry.seen_in_survey_id:
        _set_later_survey(db, record, tree, get_row(db, Survey, entry.seen_in_survey_id))
    db.add(record)
    state.refresh_field_columns(db, tree)

    if record.withdraws:
        propagation.withdraw_copies(db, record)
    for survey_id in survey_ids:
        propagation.copy_records_to_survey(db, survey_id, FieldRecord.id == record.id)
    return record


def _find_repeated_record(
    db: Session, records: Sequence[FieldRecord], entry: FieldRecordIn
) -> FieldRecord | None:
    """Return the one of the tree's `records` that `entry` repeats, or None if its id is unused."""
    client_id = entry.id
    if existing := db.scalar(select(FieldRecord).where(FieldRecord.client_id == client_id)):
        columns = {"finding": entry.finding, "note": entry.note} | entry.dump_evidence()
        is_repeat = all(getattr(existing, name) == value for name, value in columns.items())
        if not is_repeat or existing not in records or entry.withdraws not in (None, existing.withdraws):
            raise ConflictError(
                "field_record_id_taken", t"The id {client_id} belongs to another record. Give each its own."
            )
    return existing


def _check_recordable(tree: Tree, finding: Finding) -> None:
    # A copied felling can be on an undecided tree, and must remain correctable there.
    is_correction = finding is Finding.STANDING and (tree.felled or tree.follow_up == Finding.GONE)
    is_ground_check = finding in (*state.GROUND_CHECK_FINDINGS, Finding.NOT_FOUND)
    if not (is_fellable(tree) or is_correction or (is_ground_check and tree.status in CHECKABLE_STATUSES)):
        raise ConflictError(
            "field_record_unconfirmed",
            t"Tree {tree.number} is {tree.status}. Confirm it before recording field work.",
        )


def _select_image_id(db: Session, requested_tree: Tree, tree: Tree, entry: FieldRecordIn) -> int | None:
    """Return the record's subject. One sent to a merged tree concerns that tree's former view."""
    if entry.image_id:
        return lookup.require_view(db, tree, entry.image_id).image_id
    verdict_image_id = lookup.load_verdict_image_id(db, requested_tree)
    return lookup.select_subject_image_id(db, tree, verdict_image_id, requested_tree.image_id)


def _select_record_to_withdraw(
    tree: Tree, records: Sequence[FieldRecord], entry: FieldRecordIn
) -> FieldRecord:
    active_records = state.filter_active_records(records)
    if entry.withdraws:
        candidates = [record for record in active_records if record.client_id == entry.withdraws]
    else:
        candidates = [
            record
            for record in active_records
            if record.source_id is None and entry.seen_in_survey_id in (None, record.seen_in_survey_id)
        ]
    if not candidates:
        raise ConflictError(
            "field_record_none", t"Tree {tree.number} has no such field record left to withdraw."
        )
    return candidates[-1]


def _set_later_survey(db: Session, record: FieldRecord, tree: Tree, survey: Survey) -> None:
    record.seen_in_survey_id = survey.id
    if record.finding in state.FOLLOW_UP_FINDINGS:
        check_survey_order(db, db.get_one(Survey, tree.survey_id), survey)
        if flight := load_flights(db, survey.id).get(survey.id):
            record.observed_at = record.observed_at or flight.started_at
