"""Tree updates for images that are deleted or moved to another survey."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.core.batches import iter_id_batches
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.trees import Tree, TreeState, View
from wiltwatch_app.tasks import progress
from wiltwatch_app.trees import denormalization, lifecycle
from wiltwatch_app.trees.order_items import move_order_items
from wiltwatch_app.trees.partition import partition_tree
from wiltwatch_app.trees.scheduling import request_linking, request_tree_linking
from wiltwatch_app.trees.views import reassign_views


def delete_image_views(db: Session, image_ids: Sequence[int]) -> None:
    """Delete the views in `image_ids` and the trees left without views. Call before the images are deleted.

    A tree that has views in other images keeps its number and its verdicts.
    """
    survey_id = _load_survey_id(db, image_ids)
    if survey_id is None:
        return
    tree_ids = set(_load_tree_ids_by_view(db, image_ids).values())
    for batch in iter_id_batches(image_ids):
        db.execute(delete(View).where(View.image_id.in_(batch)))
        db.execute(delete(Tree).where(Tree.state == TreeState.SUPERSEDED, Tree.image_id.in_(batch)))
    for batch in iter_id_batches(tree_ids):
        db.execute(delete(Tree).where(Tree.id.in_(batch), ~Tree.views.any()))
    denormalization.refresh_trees(db, tree_ids)
    request_tree_linking(db, survey_id, tree_ids)


def move_image_trees(db: Session, image_ids: Sequence[int], target_survey: Survey) -> None:
    """Move the trees of `image_ids` to `target_survey`.

    Call before the images' `survey_id` changes, with both surveys locked. A tree moves if its records were
    made in the images, or if it has no other views. A tree with records on both sides is split first. Views
    left on the other side are unassigned, and linking there assigns them again.
    """
    survey_id = _load_survey_id(db, image_ids)
    if survey_id is None:
        return
    moving_views = _load_tree_ids_by_view(db, image_ids)
    views_by_tree, subject_ids = _load_views_and_subjects(db, survey_id, set(moving_views.values()))
    for tree_id, view_ids in views_by_tree.items():
        if len({view_id in moving_views for view_id in view_ids & subject_ids}) == 2:
            partition_tree(db, db.get_one(Tree, tree_id), view_ids & moving_views.keys())
    moving_views = _load_tree_ids_by_view(db, image_ids)
    tree_ids = set(moving_views.values())
    views_by_tree, subject_ids = _load_views_and_subjects(db, survey_id, tree_ids)

    moving_trees = {
        tree_id
        for tree_id, view_ids in views_by_tree.items()
        if (view_ids & subject_ids or view_ids) <= moving_views.keys()
    }
    orphan_ids = [
        view_id
        for tree_id in tree_ids
        for view_id in views_by_tree[tree_id]
        if (view_id in moving_views) != (tree_id in moving_trees)
    ]
    reassign_views(db, dict.fromkeys(orphan_ids))
    for batch in iter_id_batches(orphan_ids):
        db.execute(update(View).where(View.id.in_(batch)).values(pinned=False, former_tree_id=None))
        orphan_image_ids = db.scalars(select(View.image_id).where(View.id.in_(batch)).distinct()).all()
        db.execute(update(Image).where(Image.id.in_(orphan_image_ids)).values(linked=False))
        progress.reopen_jobs(db, orphan_image_ids)
    for batch in iter_id_batches(image_ids):
        superseded_query = select(Tree.id).where(Tree.state == TreeState.SUPERSEDED, Tree.image_id.in_(batch))
        moving_trees.update(db.scalars(superseded_query))
        db.execute(
            update(Image).where(Image.id.in_(batch), Image.current_run_id.is_not(None)).values(linked=False)
        )
    _move_trees_to_survey(db, moving_trees, target_survey.id)
    move_order_items(db, survey_id, target_survey.id)
    denormalization.refresh_trees(db, tree_ids)
    request_linking(db, survey_id)
    request_linking(db, target_survey.id)


def _load_views_and_subjects(
    db: Session, survey_id: int, tree_ids: set[int]
) -> tuple[dict[int, set[int]], set[int]]:
    """Return the view ids of each of `tree_ids`, and the ids of the views that are a record's subject."""
    views_by_tree = defaultdict(set)
    subject_ids = lifecycle.load_reviewed_view_ids(db, survey_id, tree_ids, include_undecided=True)
    for batch in iter_id_batches(tree_ids):
        query = select(Tree.id, View.id, View.edited).join(Tree.views).where(Tree.id.in_(batch))
        for tree_id, view_id, is_edited in db.execute(query.order_by(Tree.id)):
            views_by_tree[tree_id].add(view_id)
            if is_edited:
                subject_ids.add(view_id)
    return views_by_tree, subject_ids


def _move_trees_to_survey(db: Session, tree_ids: set[int], survey_id: int) -> None:
    """Move `tree_ids`, and the trees merged into them, to `survey_id`, renumbering on a conflict."""
    trees = sorted(
        tuple(row)
        for batch in iter_id_batches(tree_ids)
        for row in db.execute(
            select(Tree.number, Tree.id).where(Tree.id.in_(batch) | Tree.merged_into_id.in_(batch))
        )
    )
    if not trees:
        return
    last_number = lifecycle.allocate_tree_numbers(db, survey_id, 0).start - 1
    lifecycle.allocate_tree_numbers(db, survey_id, max(0, trees[-1][0] - last_number))
    new_numbers = iter(
        lifecycle.allocate_tree_numbers(db, survey_id, sum(number <= last_number for number, _ in trees))
    )
    db.execute(
        update(Tree),
        [
            {
                "id": tree_id,
                "survey_id": survey_id,
                "number": number if number > last_number else next(new_numbers),
            }
            for number, tree_id in trees
        ],
    )


def _load_survey_id(db: Session, image_ids: Sequence[int]) -> int | None:
    return db.scalar(select(Image.survey_id).where(Image.id.in_(image_ids[:1])))


def _load_tree_ids_by_view(db: Session, image_ids: Sequence[int]) -> dict[int, int]:
    """Return {view id: tree id} for the views in `image_ids` that belong to a tree."""
    return {
        view_id: tree_id
        for batch in iter_id_batches(image_ids)
        for view_id, tree_id in db.execute(select(View.id, View.tree_id).where(View.image_id.in_(batch)))
        if tree_id
    }
