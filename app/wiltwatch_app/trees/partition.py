"""Division of a tree's views between two trees. Each record follows the view that is its subject."""

from collections.abc import Collection, Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from wiltwatch_app.db.corrections import Correction
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.trees import Tree, TreeState, TreeStatus, View
from wiltwatch_app.db.verdicts import Reason, Verdict
from wiltwatch_app.db.work_orders import WorkOrderItem
from wiltwatch_app.trees import denormalization, lifecycle, state
from wiltwatch_app.trees.lookup import load_lineage_ids, load_verdict_image_id

_STATUS_PRIORITY = {
    TreeStatus.CONFIRMED: 3,
    TreeStatus.REJECTED: 3,
    TreeStatus.UNSURE: 2,
    TreeStatus.SUSPECTED: 1,
}


def get_merge_priority(tree: Tree) -> int:
    """Return the tree's priority in a merge. A duplicate rejection says nothing about the crown: it is 0."""
    return 0 if tree.reason is Reason.DUPLICATE else _STATUS_PRIORITY[tree.status]


def sort_by_merge_priority(trees: Collection[Tree]) -> list[Tree]:
    """Return `trees` by descending merge priority, then by ascending number."""
    return sorted(trees, key=lambda tree: (-get_merge_priority(tree), tree.number))


def move_views_to_survivor(db: Session, survivor: Tree, merged: Tree) -> None:
    """Reassign the views of `merged` to `survivor`, marked so that `partition_tree` can reverse it."""
    # A rerun or a move can leave only views from earlier merges, but a split needs one to identify the tree.
    if all(view.former_tree_id for view in survivor.views):
        survivor.best_view.former_tree_id = None
    db.execute(
        update(View).where(View.tree_id == merged.id).values(tree_id=survivor.id, former_tree_id=merged.id)
    )


def partition_tree(db: Session, tree: Tree, view_ids: Collection[int]) -> Tree:
    """Separate `view_ids`, a proper subset of the views of `tree`, from the rest. Returns the second tree.

    `tree` keeps whichever side holds its own reviewed view. The other side goes to the tree that had it
    before a merge, or else to a new tree. The caller must hold the survey lock.
    """
    views = db.scalars(select(View).where(View.tree_id == tree.id).order_by(View.id)).all()
    kept_views = [view for view in views if view.id not in view_ids]
    detached_views = [view for view in views if view.id in view_ids]
    anchor_views = _find_anchor_views(db, tree, views)
    if anchor_views and set(anchor_views) <= set(detached_views):
        kept_views, detached_views = detached_views, kept_views

    current_verdict_id, lineage_ids = tree.verdict_id, load_lineage_ids(db, tree)
    second_tree = _restore_or_create_tree(db, tree, kept_views, detached_views)
    _assign_views_and_records(db, tree, kept_views, lineage_ids)
    _assign_views_and_records(db, second_tree, detached_views, lineage_ids)
    _mark_earlier_merges(db, second_tree, detached_views)
    for side_tree in (tree, second_tree):
        state.apply_verdict(side_tree, _select_verdict(db, side_tree, current_verdict_id))
        state.refresh_field_columns(db, side_tree)
    denormalization.refresh_trees(db, [tree.id, second_tree.id])
    return second_tree


def _find_anchor_views(db: Session, tree: Tree, views: Sequence[View]) -> list[View]:
    """Return the views that identify `tree`: that of its last verdict, or else all that no merge brought."""
    own_views = {view.image_id: view for view in views if view.former_tree_id is None}
    query = select(Verdict.image_id).where(Verdict.tree_id == tree.id).order_by(Verdict.id.desc())
    for image_id in db.scalars(query).all():
        if image_id in own_views:
            return [own_views[image_id]]
    best_views = [view for view in own_views.values() if view.id == tree.best_view_id]
    return best_views if best_views and tree.status is not TreeStatus.SUSPECTED else list(own_views.values())


def _restore_or_create_tree(
    db: Session, tree: Tree, kept_views: Sequence[View], detached_views: Sequence[View]
) -> Tree:
    """Return the tree for `detached_views`, and redirect to it the merged trees that those views show."""
    former_ids = {view.former_tree_id for view in detached_views}
    exclusive_former_ids = former_ids - {view.former_tree_id for view in kept_views}
    image_ids = {view.image_id for view in detached_views}
    predecessors = [
        predecessor
        for predecessor in db.scalars(select(Tree).where(Tree.merged_into_id == tree.id))
        if predecessor.image_id in image_ids or predecessor.id in exclusive_former_ids
    ]
    if former_trees := [predecessor for predecessor in predecessors if predecessor.id in former_ids]:
        second_tree = sort_by_merge_priority(former_trees)[0]
    else:
        [tree_id] = lifecycle.create_trees(db, tree.survey_id, [[view.id for view in detached_views]])
        second_tree = db.get_one(Tree, tree_id)
    for predecessor in predecessors:
        predecessor.merged_into_id = second_tree.id
    second_tree.state, second_tree.merged_into_id = TreeState.LIVE, None
    return second_tree


def _assign_views_and_records(
    db: Session, tree: Tree, views: Sequence[View], old_lineage_ids: Collection[int]
) -> None:
    """Assign to `tree` the `views`, and those records of `old_lineage_ids` that have them as subject."""
    lineage_ids = load_lineage_ids(db, tree)
    for view in views:
        view.tree_id = tree.id
        if view.former_tree_id == tree.id or view.former_tree_id not in lineage_ids:
            view.former_tree_id = None
    foreign_ids = set(old_lineage_ids) - set(lineage_ids)
    for table in (Verdict, Correction, FieldRecord, WorkOrderItem):
        clauses = (table.tree_id.in_(foreign_ids), table.image_id.in_([view.image_id for view in views]))
        db.execute(update(table).where(*clauses).values(tree_id=tree.id))


def _mark_earlier_merges(db: Session, tree: Tree, views: Sequence[View]) -> None:
    """Restore `former_tree_id` for the trees merged into `tree`: `move_views_to_survivor` overwrote it."""
    unmarked_views: dict[int | None, View] = {
        view.image_id: view for view in views if not view.former_tree_id
    }
    predecessors = db.scalars(select(Tree).where(Tree.merged_into_id == tree.id)).all()
    for owner in (tree, *sort_by_merge_priority(predecessors)):
        view = unmarked_views.pop(load_verdict_image_id(db, owner) or owner.image_id, None)
        if view and owner is not tree:
            view.former_tree_id = owner.id


def _select_verdict(db: Session, tree: Tree, current_verdict_id: str | None) -> Verdict | None:
    """Return the verdict that was in force if it is on this tree's side, or else the tree's latest."""
    verdicts = db.scalars(select(Verdict).where(Verdict.tree_id.in_(load_lineage_ids(db, tree))))
    return max(
        verdicts,
        key=lambda verdict: (verdict.client_id == current_verdict_id, verdict.tree_id == tree.id, verdict.id),
        default=None,
    )
