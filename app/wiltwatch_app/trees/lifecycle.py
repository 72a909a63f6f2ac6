"""Creation and retirement of trees. The caller must hold the survey lock."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Select, func, select, true, update
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.core.batches import iter_id_batches
from wiltwatch_app.db.bulk import insert_rows, update_rows
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.trees import Tree, TreeState, TreeStatus, View
from wiltwatch_app.db.verdicts import Verdict
from wiltwatch_app.trees import denormalization
from wiltwatch_app.trees.views import reassign_views

_NO_VIEWS = {"best_view_id": None, "view_count": 0}


def allocate_tree_numbers(db: Session, survey_id: int, count: int) -> range:
    """Allocate `count` tree numbers that the survey has never used."""
    last_number = db.scalars(
        update(Survey)
        .where(Survey.id == survey_id)
        .values(last_tree_number=Survey.last_tree_number + count)
        .returning(Survey.last_tree_number)
    ).one()
    return range(last_number - count + 1, last_number + 1)


def create_trees(db: Session, survey_id: int, view_groups: Sequence[Sequence[int]]) -> list[int]:
    """Create one tree for each group of view ids, numbered in the given order, and return the tree ids."""
    if not view_groups:
        return []
    numbers = allocate_tree_numbers(db, survey_id, len(view_groups))
    insert_rows(db, Tree, [{"survey_id": survey_id, "number": number} for number in numbers])
    tree_ids = db.scalars(
        select(Tree.id).where(Tree.survey_id == survey_id, Tree.number >= numbers[0]).order_by(Tree.number)
    ).all()
    reassign_views(
        db,
        {view_id: tree_id for tree_id, group in zip(tree_ids, view_groups, strict=True) for view_id in group},
    )
    denormalization.refresh_trees(db, tree_ids)
    return list(tree_ids)


def mark_trees_merged(db: Session, successors: dict[int, int]) -> None:
    """Mark the keys of `successors`, which have no views left, as merged into the corresponding values."""
    if not successors:
        return
    rows = [(tree_id, tree_id) for tree_id in successors]
    # Previously merged trees are updated too, so that `merged_into_id` never forms a chain.
    for batch in iter_id_batches(successors):
        previously_merged = db.execute(
            select(Tree.id, Tree.merged_into_id).where(Tree.merged_into_id.in_(batch))
        )
        rows += [(tree_id, successor_id) for tree_id, successor_id in previously_merged if successor_id]
    merged_columns = {"state": TreeState.MERGED} | _NO_VIEWS
    update_rows(
        db,
        Tree,
        [
            {"id": tree_id, "merged_into_id": successors[merged_id]} | merged_columns
            for tree_id, merged_id in rows
        ],
    )


def supersede_trees(db: Session, last_detections: dict[int, int | None]) -> None:
    """Mark undecided trees that are no longer detected as superseded.

    `last_detections` maps each tree id to the id of its last detection.
    """
    superseded_columns = {"state": TreeState.SUPERSEDED} | _NO_VIEWS
    rows = [
        {"id": tree_id, "last_detection_id": detection_id} | superseded_columns
        for tree_id, detection_id in last_detections.items()
    ]
    update_rows(db, Tree, rows)


def load_reviewed_view_ids(
    db: Session, survey_id: int, tree_ids: Iterable[int] | None = None, include_undecided: bool = False
) -> set[int]:
    """Return the ids of the views that are the subject of a field record, or of a decided tree's verdict.

    A decided tree whose reviewed views no longer exist falls back to its best view. With `include_undecided`,
    the verdicts of trees that are suspected again count too.
    """
    record_tree = aliased(Tree)

    def build_subject_query(table: type[Verdict | FieldRecord]) -> Select[int, int]:
        return (
            select(Tree.id, View.id)
            .select_from(table)
            .join(record_tree, record_tree.id == table.tree_id)
            .join(Tree, Tree.id == func.coalesce(record_tree.merged_into_id, record_tree.id))
            .join(View, (View.tree_id == Tree.id) & (View.image_id == table.image_id))
        )

    is_decided = Tree.status != TreeStatus.SUSPECTED
    verdict_query = build_subject_query(Verdict).where(true() if include_undecided else is_decided)
    scopes = [(Tree.survey_id == survey_id, record_tree.survey_id == survey_id)]
    if tree_ids is not None:
        scopes = [
            (Tree.id.in_(batch), record_tree.id.in_(batch) | record_tree.merged_into_id.in_(batch))
            for batch in iter_id_batches(tree_ids)
        ]
    view_ids: set[int] = set()
    for tree_scope, record_scope in scopes:
        verdict_rows = db.execute(verdict_query.where(record_scope)).all()
        field_rows = db.execute(build_subject_query(FieldRecord).where(record_scope)).all()
        view_ids.update(view_id for _, view_id in (*verdict_rows, *field_rows))
        reviewed_tree_ids = {tree_id for tree_id, _ in verdict_rows}
        best_views = db.execute(select(Tree.id, Tree.best_view_id).where(tree_scope, is_decided))
        view_ids.update(
            view_id for tree_id, view_id in best_views if view_id and tree_id not in reviewed_tree_ids
        )
    return view_ids
