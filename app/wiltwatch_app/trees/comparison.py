"""Read-only comparison of a survey with an earlier survey of the same area.

An earlier tree with no successor was not detected. That does not imply that the tree is gone, which only a
person can establish.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape
from sqlalchemy import ColumnElement, Row, Select, func, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.fieldwork import FieldRecord, Finding
from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.trees import Tree, TreeStatus, build_live_tree_clauses
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.photogrammetry.scene import SIGMAS_95, Floats
from wiltwatch_app.photogrammetry.survey_matching import match_surveys
from wiltwatch_app.trees.flight_times import build_flight_start_query, check_survey_order
from wiltwatch_app.trees.state import FOLLOW_UP_FINDINGS, build_active_record_clause

TreeRows = Sequence[Row[*tuple[Any, ...]]]


@dataclass(frozen=True)
class Comparison:
    """Result of a survey comparison, as tree ids ordered by tree number."""

    # Maps each earlier confirmed tree to the later tree of the same crown, or to None.
    successors: dict[int, int | None]
    # Later trees that match no earlier tree. An uncertain match counts as new, so that it is reviewed.
    new: list[int]
    # The subset of `new` that lies outside the area covered by the earlier survey.
    unflown: set[int]
    # The active `standing` and `gone` records made against the later survey, by earlier tree, oldest first.
    marks: dict[int, list[FieldRecord]]
    # The unmarked keys of `successors` that were recorded as felled before the later flight, yet have a
    # successor. The successor is also in `new`, because it may be a neighbour of the stump.
    detected_after_felling: set[int]

    def get_flagged_successors(self) -> dict[int, int | None]:
        return {tree_id: self.successors[tree_id] for tree_id in self.detected_after_felling}


def compare_surveys(db: Session, earlier_id: int, later_id: int) -> Comparison:
    check_survey_order(db, get_row(db, Survey, earlier_id), get_row(db, Survey, later_id))
    earlier_trees, later_trees = _load_unrejected_trees(db, earlier_id), _load_unrejected_trees(db, later_id)
    felled_ids = _load_previously_felled_ids(db, earlier_id, later_id)
    matches = _match_trees(db, earlier_id, earlier_trees, later_trees, felled_ids)
    matched_ids = set(matches.values())
    new_trees = [tree for tree in later_trees if tree.id not in matched_ids]
    if felled_ids:
        # All trees take part, because the relative shift of the surveys is estimated from them.
        for tree_id, match_id in _match_trees(db, earlier_id, earlier_trees, later_trees, set()).items():
            if tree_id in felled_ids and match_id not in matched_ids:
                matches[tree_id] = match_id
    successors = {
        tree.id: matches.get(tree.id) for tree in earlier_trees if tree.status is TreeStatus.CONFIRMED
    }
    marks = _load_follow_up_records(db, earlier_id, later_id)
    return Comparison(
        successors=successors,
        new=[tree.id for tree in new_trees],
        unflown={tree.id for tree in new_trees} - _find_covered_tree_ids(db, earlier_id, new_trees),
        marks=marks,
        detected_after_felling={tree_id for tree_id in felled_ids - marks.keys() if successors.get(tree_id)},
    )


def match_survey_trees(
    db: Session, earlier_id: int, later_id: int, *clauses: ColumnElement[bool]
) -> dict[int, int]:
    """Return {earlier tree id: later tree id} for the unrejected trees that satisfy `clauses`."""
    earlier_trees = _load_unrejected_trees(db, earlier_id, *clauses)
    later_trees = _load_unrejected_trees(db, later_id, *clauses)
    felled_ids = _load_previously_felled_ids(db, earlier_id, later_id)
    return _match_trees(db, earlier_id, earlier_trees, later_trees, felled_ids)


def _load_unrejected_trees(db: Session, survey_id: int, *clauses: ColumnElement[bool]) -> TreeRows:
    return db.execute(
        select(Tree.id, Tree.status, Tree.lon, Tree.lat, Tree.accuracy_m)
        .where(*build_live_tree_clauses(survey_id), Tree.status != TreeStatus.REJECTED, *clauses)
        .order_by(Tree.number)
    ).all()


def _load_previously_felled_ids(db: Session, earlier_id: int, later_id: int) -> set[int]:
    """Return the ids of the earlier survey's trees that were felled before the later survey's first image.

    They are excluded from matching: a diseased crown next to the stump is a new case.
    """
    query = _build_active_record_query(earlier_id).where(
        Tree.felled,
        FieldRecord.finding == Finding.FELLED,
        FieldRecord.observed_at < build_flight_start_query(later_id),
    )
    return set(db.scalars(query))


def _load_follow_up_records(db: Session, earlier_id: int, later_id: int) -> dict[int, list[FieldRecord]]:
    query = (
        _build_active_record_query(earlier_id)
        .add_columns(FieldRecord)
        .where(FieldRecord.finding.in_(FOLLOW_UP_FINDINGS), FieldRecord.seen_in_survey_id == later_id)
    )
    marks: dict[int, list[FieldRecord]] = {}
    for tree_id, record in db.execute(query.order_by(FieldRecord.id)):
        marks.setdefault(tree_id, []).append(record)
    return marks


def _build_active_record_query(survey_id: int) -> Select[int]:
    """Select, for each active `FieldRecord` of `survey_id`, the id of its live `Tree`."""
    record_tree = aliased(Tree)
    return (
        select(Tree.id)
        .select_from(FieldRecord)
        .join(record_tree, record_tree.id == FieldRecord.tree_id)
        .join(Tree, Tree.id == func.coalesce(record_tree.merged_into_id, record_tree.id))
        .where(record_tree.survey_id == survey_id, build_active_record_clause())
    )


def _match_trees(
    db: Session, earlier_id: int, earlier_trees: TreeRows, later_trees: TreeRows, excluded_ids: set[int]
) -> dict[int, int]:
    earlier_trees = [tree for tree in earlier_trees if tree.lon is not None and tree.id not in excluded_ids]
    later_trees = [tree for tree in later_trees if tree.lon is not None]
    if not earlier_trees or not later_trees:
        return {}
    # The origin fixes the grid of matching cells, so it must not depend on which trees are matched.
    origin_query = select(Tree.lon, Tree.lat).where(Tree.survey_id == earlier_id, Tree.lon.is_not(None))
    origin = db.execute(origin_query.order_by(Tree.number).limit(1)).one()
    local_frame = LocalFrame(origin.lon, origin.lat)

    def project_positions(trees: TreeRows) -> tuple[Floats, Floats]:
        sigma_m = np.array([max(tree.accuracy_m or 0, 1) for tree in trees]) / SIGMAS_95
        return local_frame.convert_to_metres([(tree.lon, tree.lat) for tree in trees]), sigma_m

    match_indices = match_surveys(*project_positions(earlier_trees), *project_positions(later_trees)).tolist()
    return {
        tree.id: later_trees[index].id
        for tree, index in zip(earlier_trees, match_indices, strict=True)
        if index >= 0
    }


def _find_covered_tree_ids(db: Session, survey_id: int, trees: TreeRows) -> set[int]:
    """Return the ids of the `trees` that lie in the area processed by the current runs of `survey_id`."""
    located_trees = [tree for tree in trees if tree.lon is not None]
    coverage_query = (
        select(Run.ground).join(Image, Image.current_run_id == Run.id).where(Image.survey_id == survey_id)
    )
    coverages = [shape(geometry) for geometry in db.scalars(coverage_query) if geometry]
    if not located_trees or not coverages:
        return set()
    spatial_index = shapely.STRtree(shapely.points([(tree.lon, tree.lat) for tree in located_trees]))
    return {
        located_trees[tree_index].id
        for tree_index in np.unique(spatial_index.query(coverages, predicate="intersects")[1])
    }
