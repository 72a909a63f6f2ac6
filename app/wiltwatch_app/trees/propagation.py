"""Copying of fellings and follow-ups to the same tree in other surveys, so that no crew is sent there again.

A record is copied only to a tree that was photographed before it was observed. A crown photographed after a
felling contradicts the record or is a new case, so it stays on the crew's list and the comparison flags it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from sqlalchemy import ColumnElement, Select, exists, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.fieldwork import FieldRecord, Finding
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.photogrammetry.survey_matching import CELL_SIZE_M
from wiltwatch_app.trees import state
from wiltwatch_app.trees.comparison import match_survey_trees
from wiltwatch_app.trees.flight_times import IMAGE_TIME, build_flight_start_query, load_flights
from wiltwatch_app.trees.lookup import get_successor, load_verdict_image_id, select_subject_image_id
from wiltwatch_models.core.detection import Box

Positions = Iterable[tuple[float | None, float | None]]

_COPIED_FINDINGS = (Finding.FELLED, *state.FOLLOW_UP_FINDINGS)
# Exceeds the distance between the positions of one tree in two surveys.
_POSITION_MARGIN_M = 50


def list_covering_survey_ids(db: Session, tree: Tree) -> list[int]:
    """Return the ids of the surveys that may show `tree`, including its own, in ascending order."""
    if (bounds := _compute_bounds([(tree.lon, tree.lat)], _POSITION_MARGIN_M)) is None:
        return [tree.survey_id]
    west, south, east, north = bounds
    clauses = (Image.west < east, Image.east > west, Image.south < north, Image.north > south)
    return sorted({tree.survey_id, *db.scalars(select(Image.survey_id).where(*clauses).distinct())})


def copy_records_near(db: Session, survey_id: int, positions: Positions) -> None:
    """Call `copy_records_to_survey` for the area spanned by the (lon, lat) `positions`."""
    if bounds := _compute_bounds(positions, _POSITION_MARGIN_M):
        copy_records_to_survey(db, survey_id, _build_bounds_clause(bounds))


def copy_records_to_survey(db: Session, survey_id: int, *clauses: ColumnElement[bool]) -> None:
    """Copy to the trees of `survey_id`, which must be locked, the records of other surveys that they lack.

    `clauses` restricts the originals, by conditions on `FieldRecord` and its `Tree`.
    """
    records_by_survey: defaultdict[int, list[tuple[FieldRecord, Tree]]] = defaultdict(list)
    for record, tree in db.execute(_build_pending_query(survey_id).where(*clauses)).all():
        records_by_survey[tree.survey_id].append((record, get_successor(db, tree)))
    for source_survey_id, records in records_by_survey.items():
        matches = _match_nearby_trees(db, source_survey_id, survey_id, [tree for _, tree in records])
        for record, tree in records:
            if tree.id in matches:
                _copy_record(db, record, db.get_one(Tree, matches[tree.id], populate_existing=True))


def withdraw_copies(db: Session, withdrawal: FieldRecord) -> None:
    """Apply `withdrawal` to the active copies of the record that it withdraws."""
    query = select(FieldRecord).where(FieldRecord.source_id == withdrawal.withdraws)
    for copy in db.scalars(query.where(state.build_active_record_clause())).all():
        db.add(
            _build_copy(withdrawal, tree_id=copy.tree_id, image_id=copy.image_id, withdraws=copy.client_id)
        )
        state.refresh_field_columns(db, get_successor(db, db.get_one(Tree, copy.tree_id)))


def _build_pending_query(survey_id: int) -> Select[FieldRecord, Tree]:
    """Select the active originals of other surveys that postdate `survey_id` and have no copy in it."""
    copy, copy_tree = aliased(FieldRecord), aliased(Tree)
    has_copy = exists().where(
        copy.source_id == FieldRecord.client_id,
        copy_tree.id == copy.tree_id,
        copy_tree.survey_id == survey_id,
    )
    return (
        select(FieldRecord, Tree)
        .join(Tree, Tree.id == FieldRecord.tree_id)
        .where(Tree.survey_id != survey_id, FieldRecord.seen_in_survey_id.is_distinct_from(survey_id))
        .where(FieldRecord.finding.in_(_COPIED_FINDINGS), FieldRecord.source_id.is_(None))
        .where(FieldRecord.observed_at > build_flight_start_query(survey_id))
        .where(state.build_active_record_clause(), ~has_copy)
        .order_by(FieldRecord.id)
    )


def _match_nearby_trees(db: Session, source_id: int, target_id: int, trees: Sequence[Tree]) -> dict[int, int]:
    """Return {source tree id: target tree id} in the matching cells that contain the source `trees`."""
    bounds = _compute_bounds([(tree.lon, tree.lat) for tree in trees], CELL_SIZE_M + _POSITION_MARGIN_M)
    if bounds is None:
        return {}
    flights = load_flights(db, source_id, target_id)
    if flights[source_id].started_at <= flights[target_id].started_at:
        return match_survey_trees(db, source_id, target_id, _build_bounds_clause(bounds))
    matches = match_survey_trees(db, target_id, source_id, _build_bounds_clause(bounds))
    return {source_tree_id: target_tree_id for target_tree_id, source_tree_id in matches.items()}


def _copy_record(db: Session, record: FieldRecord, tree: Tree) -> None:
    image_id = select_subject_image_id(db, tree, load_verdict_image_id(db, tree))
    if db.scalars(select(IMAGE_TIME).where(Image.id == image_id)).one() < record.observed_at:
        db.add(_build_copy(record, tree_id=tree.id, image_id=image_id))
        state.refresh_field_columns(db, tree)


def _build_copy(record: FieldRecord, **columns: object) -> FieldRecord:
    names = ("finding", "note", "seen_in_survey_id", "account_id", "observed_at", "created_at")
    return FieldRecord(
        source_id=record.client_id, **{name: getattr(record, name) for name in names}, **columns
    )


def _build_bounds_clause(bounds: Box) -> ColumnElement[bool]:
    west, south, east, north = bounds
    return Tree.lon.between(west, east) & Tree.lat.between(south, north)


def _compute_bounds(positions: Positions, margin_m: float) -> Box | None:
    """Return west, south, east and north of the non-null (lon, lat) `positions`, expanded by `margin_m`."""
    lonlat = np.array([position for position in positions if position[0] is not None], float)
    if not len(lonlat):
        return None
    margin_degrees = margin_m / LocalFrame(*lonlat[0]).metres_per_degree
    west, south = (lonlat.min(axis=0) - margin_degrees).tolist()
    east, north = (lonlat.max(axis=0) + margin_degrees).tolist()
    return west, south, east, north
