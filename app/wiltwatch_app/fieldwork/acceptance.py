"""Acceptance: a random sample of a crew's fellings is inspected, and failures go back as rework."""

import math
import random
from collections import Counter
from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import ColumnElement, Select, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.core.names import Text
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.bulk import insert_rows
from wiltwatch_app.db.fieldwork import FieldRecord, Finding
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import Defect, Inspection, InspectionResult, WorkOrder
from wiltwatch_app.fieldwork.evidence import FieldRecordOut, build_record_query, describe_records
from wiltwatch_app.fieldwork.work_orders import service
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees import lookup
from wiltwatch_app.trees.field_records import FieldRecordIn, add_field_record
from wiltwatch_models.core.messages import Message

DEFAULT_SAMPLE_PERCENT = 10


class DrawIn(BaseModel):
    crew: Text
    percent: float = Field(DEFAULT_SAMPLE_PERCENT, gt=0, le=100, description="The count is rounded up.")


class InspectionIn(BaseModel):
    result: InspectionResult
    defect: Defect | None = Field(None, description="Only with `failed`.")
    note: Text | None = Field(None, description="After a failure, the crew reads it.")

    @model_validator(mode="after")
    def _check_defect(self) -> Self:
        if self.defect and self.result is InspectionResult.PASSED:
            raise ValueError(
                Message("inspection_defect_passed", t"only a failed inspection can have a defect")
            )
        return self


class InspectionOut(BaseModel):
    id: int
    lon: float | None = Field(description="The tree's position.")
    lat: float | None
    record: FieldRecordOut
    drawn_at: datetime
    result: InspectionResult | None
    defect: Defect | None
    note: str | None
    inspector: str | None
    inspected_at: datetime | None


class DrawOut(BaseModel):
    felling_count: int = Field(description="The fellings that the sample was drawn from.")
    inspections: list[InspectionOut]


def draw_sample(db: Session, survey_id: int, draw: DrawIn) -> DrawOut:
    """Draw a simple random sample of the crew's fellings that took part in no earlier draw."""
    lock_survey(db, survey_id)
    # A crew's account may have been disabled since its work ended.
    crew = service.get_crew(db, draw.crew, include_disabled=True)
    record_ids = list_undrawn_record_ids(db, survey_id, crew.id)
    if not record_ids:
        raise ConflictError("acceptance_no_fellings", t"{crew.name} has no fellings since the last sample.")
    # Rounded first, because floating-point error can put the product just above an integer.
    sample_size = max(math.ceil(round(len(record_ids) * draw.percent / 100, 6)), 1)
    sampled_ids, drawn_at = set(random.SystemRandom().sample(record_ids, sample_size)), get_utc_now()
    rows = [
        {"field_record_id": record_id, "is_sampled": record_id in sampled_ids, "drawn_at": drawn_at}
        for record_id in record_ids
    ]
    insert_rows(db, Inspection, rows)
    inspections = list_inspections(db, survey_id, Inspection.drawn_at == drawn_at)
    return DrawOut(felling_count=len(record_ids), inspections=inspections)


def build_felling_query(survey_id: int, crew_id: int) -> Select[FieldRecord, Tree]:
    """Select the crew's active `felled` records, each with its live tree."""
    return build_record_query(survey_id).where(
        FieldRecord.crew_id == crew_id, FieldRecord.finding == Finding.FELLED
    )


def list_undrawn_record_ids(db: Session, survey_id: int, crew_id: int) -> list[int]:
    """Return one record id for each tree that the crew has felled or reworked since its last draw."""
    query = build_felling_query(survey_id, crew_id).outerjoin(Inspection).where(Tree.felled)
    record_ids: dict[int, int] = {}
    latest_inspections: dict[int, Inspection] = {}
    for record, tree, inspection in db.execute(query.add_columns(Inspection).order_by(FieldRecord.id)):
        if inspection:
            latest_inspections[tree.id] = inspection
            record_ids.pop(tree.id, None)
        elif tree.id not in latest_inspections or _is_rework(record, latest_inspections[tree.id]):
            record_ids[tree.id] = record.id
    return sorted(record_ids.values())


def count_results(db: Session, survey_id: int, crew_id: int) -> Counter[InspectionResult | None]:
    """Count the crew's sampled fellings by result. None counts those that await an inspector."""
    query = _build_sample_query(survey_id).where(FieldRecord.crew_id == crew_id)
    return Counter(db.scalars(query.with_only_columns(Inspection.result)))


def list_inspections(db: Session, survey_id: int, *clauses: ColumnElement[bool]) -> list[InspectionOut]:
    """Return the sampled fellings that match `clauses`, by tree number."""
    query = _build_sample_query(survey_id).where(*clauses).add_columns(Inspection)
    rows = db.execute(query.order_by(Tree.number, Inspection.id)).all()
    records = describe_records(db, [record for record, _, _ in rows])
    return [
        InspectionOut(
            id=inspection.id,
            lon=tree.lon,
            lat=tree.lat,
            record=record,
            drawn_at=inspection.drawn_at,
            result=inspection.result,
            defect=inspection.defect,
            note=inspection.note,
            inspector=inspection.inspector.name if inspection.inspector else None,
            inspected_at=inspection.inspected_at,
        )
        for (_, tree, inspection), record in zip(rows, records, strict=True)
    ]


def record_inspection(
    db: Session, inspection: Inspection, entry: InspectionIn, inspector: Account
) -> InspectionOut:
    """Store the result, which is final. A failure adds the tree to the crew's rework order."""
    tree = lookup.lock_live_tree(db, inspection.record.tree_id)
    db.refresh(inspection)
    if not list_inspections(db, tree.survey_id, Inspection.id == inspection.id):
        raise ConflictError(
            "inspection_not_sampled", t"This felling of tree {tree.number} is not in a sample."
        )
    if inspection.result is None:
        inspection.result, inspection.defect, inspection.note = entry.result, entry.defect, entry.note
        inspection.inspector, inspection.inspected_at = inspector, get_utc_now()
        if entry.result is InspectionResult.FAILED:
            _create_rework_order(db, inspection, tree, inspector)
    elif (inspection.result, inspection.defect, inspection.note) != (entry.result, entry.defect, entry.note):
        raise ConflictError("inspection_decided", t"The felling of tree {tree.number} already has a result.")
    return list_inspections(db, tree.survey_id, Inspection.id == inspection.id)[0]


def _build_sample_query(survey_id: int) -> Select[FieldRecord, Tree]:
    """Select the sampled fellings. One that was withdrawn remains only if it has been inspected."""
    query = build_record_query(survey_id, keep_if=Inspection.result.is_not(None))
    return query.join(Inspection, Inspection.field_record_id == FieldRecord.id).where(Inspection.is_sampled)


def _is_rework(record: FieldRecord, inspection: Inspection) -> bool:
    failed_at = inspection.inspected_at if inspection.result is InspectionResult.FAILED else None
    return failed_at is not None and record.created_at >= failed_at


def _create_rework_order(db: Session, inspection: Inspection, tree: Tree, inspector: Account) -> None:
    if inspection.defect is Defect.STILL_STANDING and tree.felled:
        # The felling's own time is the crew's claim, and may be ahead of the server's clock.
        observed_at = max(get_utc_now(), inspection.record.observed_at)
        entry = FieldRecordIn(finding=Finding.STANDING, note=inspection.note, observed_at=observed_at)
        add_field_record(db, tree.id, entry, inspector)
    columns = {"survey_id": tree.survey_id, "crew_id": inspection.record.crew_id, "is_rework": True}
    order = db.scalar(select(WorkOrder).filter_by(closed_at=None, **columns).limit(1))
    if order is None:
        db.add(order := WorkOrder(account_id=inspector.id, **columns))
    service.add_items(db, order, [tree], inspection.id)
