"""Manual merges and splits. The affected views are pinned, so that linking never reverts them."""

from collections.abc import Collection

from sqlalchemy import update
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError, InvalidInputError
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.photogrammetry.scene import MAX_DAYS_APART
from wiltwatch_app.trees import denormalization, lifecycle, state
from wiltwatch_app.trees.lookup import lock_live_tree
from wiltwatch_app.trees.partition import (
    get_merge_priority,
    move_views_to_survivor,
    partition_tree,
    sort_by_merge_priority,
)
from wiltwatch_app.trees.regrouping import convert_to_epoch_days, is_within_day_limit
from wiltwatch_app.trees.scheduling import request_tree_linking
from wiltwatch_models.core.messages import Message


def merge_trees(db: Session, first_tree: Tree, second_tree_id: int) -> Tree:
    """Merge two trees and return the survivor, chosen by higher status priority, then lower number."""
    second_tree = get_row(db, Tree, second_tree_id)
    if first_tree.survey_id != second_tree.survey_id:
        raise ConflictError(
            "merge_across_surveys", t"The two trees belong to different surveys. Compare the surveys instead."
        )
    if first_tree.id == second_tree.id:
        raise InvalidInputError("merge_with_itself", t"A tree cannot be merged with itself. Name another.")
    tree_ids = first_tree.id, second_tree.id
    survivor, merged = sort_by_merge_priority([lock_live_tree(db, tree_id) for tree_id in tree_ids])
    if survivor is merged:
        return survivor
    _check_mergeable(db, survivor, merged)

    move_views_to_survivor(db, survivor, merged)
    _pin_views(db, survivor)
    lifecycle.mark_trees_merged(db, {merged.id: survivor.id})
    denormalization.refresh_trees(db, [survivor.id], keep_intersection=True)
    state.refresh_field_columns(db, survivor)
    request_tree_linking(db, survivor.survey_id, [survivor.id])
    return survivor


def split_tree(db: Session, tree_id: int, view_ids: Collection[int]) -> tuple[Tree, Tree]:
    """Split `view_ids` from the tree's other views. Returns the original tree, and a restored or new one."""
    tree = lock_live_tree(db, tree_id)
    db.expire(tree, ["views"])
    all_view_ids, split_view_ids = {view.id for view in tree.views}, set(view_ids)
    if unknown_ids := split_view_ids - all_view_ids:
        view_id = min(unknown_ids)
        raise ConflictError(
            "split_unknown_view", t"Tree {tree.number} has no view {view_id}. Load the tree again."
        )
    if not split_view_ids or split_view_ids == all_view_ids:
        raise InvalidInputError(
            "split_view_count", t"Choose some of tree {tree.number}'s views, and leave at least one."
        )
    _pin_views(db, tree)
    second_tree = partition_tree(db, tree, split_view_ids)
    request_tree_linking(db, tree.survey_id, [tree.id, second_tree.id])
    return tree, second_tree


def _pin_views(db: Session, tree: Tree) -> None:
    db.execute(update(View).where(View.tree_id == tree.id).values(pinned=True))


def _check_mergeable(db: Session, survivor: Tree, merged: Tree) -> None:
    tree_pair = Message("merge_tree_pair", t"Trees {survivor.number} and {merged.number}")
    if survivor.survey_id != merged.survey_id:
        raise ConflictError("merge_moved_apart", t"{tree_pair} are no longer in one survey.")
    if get_merge_priority(survivor) == get_merge_priority(merged) and survivor.status is not merged.status:
        raise ConflictError(
            "merge_verdict_conflict",
            t"{tree_pair} are {survivor.status} and {merged.status}. Undo one verdict first.",
        )
    for tree in (survivor, merged):
        db.expire(tree, ["views"])
    images = {view.image for view in survivor.views}, {view.image for view in merged.views}
    if common_images := images[0] & images[1]:
        name = min(image.name for image in common_images)
        raise ConflictError(
            "merge_same_image",
            t"{tree_pair} both show in {name}. If they are one crown, reject one as a duplicate.",
        )
    if not is_within_day_limit(convert_to_epoch_days(image.taken_at) for image in images[0] | images[1]):
        raise ConflictError(
            "merge_dates_apart",
            t"{tree_pair} were photographed more than {MAX_DAYS_APART:.0f} days apart.",
        )
