"""API representations of field records with their evidence, and the flags that question it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

import numpy as np
from pydantic import AliasPath, BaseModel, Field
from sqlalchemy import ColumnElement, Select, exists, false, or_, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.fieldwork import FieldRecord, Finding, LabResult, Treatment
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import FieldPhoto
from wiltwatch_app.fieldwork.work_orders.progress import CURRENT_TREE_ID, ReferencedTree
from wiltwatch_app.fieldwork.work_orders.schemas import PhotoOut
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.review.schemas import AuthorName
from wiltwatch_app.trees.state import build_active_record_clause

# A record is flagged beyond this distance plus the accuracies of the tree and of the phone.
DISTANCE_TOLERANCE_M = 30
# The phone's accuracy is the crew's own claim, so it can excuse only this much.
MAX_PHONE_ALLOWANCE_M = 30


class RecordFlag(StrEnum):
    FAR_FROM_TREE = "far_from_tree"
    PHOTO_REUSED = "photo_reused"


class FieldRecordOut(BaseModel, from_attributes=True):
    id: str = Field(validation_alias="client_id")
    tree_id: int
    tree_number: int = 0
    finding: Finding
    note: str | None
    seen_in_survey_id: int | None
    image_id: int | None = Field(description="The record follows the tree's view in this image.")
    withdraws: str | None = Field(description="The id of the record that this one withdraws.")
    source_tree_id: int | None = Field(
        None,
        validation_alias=AliasPath("source", "tree_id"),
        description="The same tree in another survey, if the record was made there.",
    )
    observed_at: datetime
    author: AuthorName
    crew: str | None = Field(
        None, validation_alias=AliasPath("crew", "name"), description="Who did the work."
    )
    created_at: datetime
    lon: float | None
    lat: float | None
    accuracy_m: float | None
    dbh_cm: float | None
    stump_height_cm: float | None
    treatment: Treatment | None
    sample_id: str | None
    lab_result: LabResult | None
    photos: list[PhotoOut] = []
    distance_m: float | None = Field(None, description="From the tree, if both have a position.")
    flags: list[RecordFlag] = []


def build_record_query(
    survey_id: int, keep_if: ColumnElement[bool] | None = None
) -> Select[FieldRecord, Tree]:
    """Select the survey's active records, and others that match `keep_if`, each with its live tree."""
    return (
        select(FieldRecord, Tree)
        .select_from(FieldRecord)
        .join(ReferencedTree, ReferencedTree.id == FieldRecord.tree_id)
        .join(Tree, Tree.id == CURRENT_TREE_ID)
        .where(
            ReferencedTree.survey_id == survey_id,
            or_(build_active_record_clause(), false() if keep_if is None else keep_if),
        )
    )


def list_flagged_records(db: Session, survey_id: int) -> list[FieldRecordOut]:
    """Return the survey's active records that have a flag, by tree number."""
    has_evidence = FieldRecord.lon.is_not(None) | exists().where(FieldPhoto.field_record_id == FieldRecord.id)
    records = db.scalars(
        build_record_query(survey_id).where(has_evidence).order_by(Tree.number, FieldRecord.id)
    )
    return [record for record in describe_records(db, records.all()) if record.flags]


def describe_records(db: Session, records: Sequence[FieldRecord]) -> list[FieldRecordOut]:
    """Return the representations of `records`. Flags are computed now, because a tree's position changes."""
    db.flush()
    tree_query = select(ReferencedTree.id, Tree).join(Tree, Tree.id == CURRENT_TREE_ID)
    tree_query = tree_query.where(build_in_clause(ReferencedTree.id, {record.tree_id for record in records}))
    trees = dict(db.execute(tree_query).all())
    photos_by_record, reusing_record_ids = _load_photos(db, [record.id for record in records])
    descriptions = []
    for record in records:
        tree, description = trees[record.tree_id], FieldRecordOut.model_validate(record)
        description.tree_id, description.tree_number = tree.id, tree.number
        description.photos = photos_by_record[record.id]
        description.distance_m = distance_m = _compute_distance_m(record, tree)
        allowance_m = (tree.accuracy_m or 0) + min(record.accuracy_m or 0, MAX_PHONE_ALLOWANCE_M)
        if distance_m is not None and distance_m > DISTANCE_TOLERANCE_M + allowance_m:
            description.flags.append(RecordFlag.FAR_FROM_TREE)
        if record.id in reusing_record_ids:
            description.flags.append(RecordFlag.PHOTO_REUSED)
        descriptions.append(description)
    return descriptions


def _compute_distance_m(record: FieldRecord, tree: Tree) -> float | None:
    if record.lon is None or record.lat is None or tree.lon is None or tree.lat is None:
        return None
    offset_m = LocalFrame(tree.lon, tree.lat).convert_to_metres([record.lon, record.lat])
    return round(float(np.linalg.norm(offset_m)), 1)


def _load_photos(
    db: Session, record_ids: Sequence[int]
) -> tuple[defaultdict[int | None, list[PhotoOut]], set[int | None]]:
    """Return the photos by record id, and the ids of the records that share one with an active record."""
    other_photo = aliased(FieldPhoto)
    is_reused = exists().where(
        other_photo.pixel_sha256 == FieldPhoto.pixel_sha256,
        other_photo.field_record_id != FieldPhoto.field_record_id,
        FieldRecord.id == other_photo.field_record_id,
        build_active_record_clause(),
    )
    query = select(FieldPhoto, is_reused).where(build_in_clause(FieldPhoto.field_record_id, record_ids))
    rows = db.execute(query.order_by(FieldPhoto.id)).all()
    photos_by_record = defaultdict(list)
    for photo, _ in rows:
        photos_by_record[photo.field_record_id].append(PhotoOut.model_validate(photo))
    return photos_by_record, {photo.field_record_id for photo, is_shared in rows if is_shared}
