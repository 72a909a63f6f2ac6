"""Resolution of a tree id to the current live tree."""

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.images import Detection
from wiltwatch_app.db.trees import Tree, TreeState, View
from wiltwatch_app.db.verdicts import Verdict
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees import denormalization
from wiltwatch_app.trees.views import build_view_columns


def lock_live_tree(db: Session, tree_id: int) -> Tree:
    """Lock the survey until commit, and return the live tree to which a decision about `tree_id` applies.

    The client's page may predate a merge or a new run. A merged tree resolves to its successor. A superseded
    tree is restored, because it has now been reviewed.
    """
    db.flush()
    locked_survey_id = None
    # Until the lock is held, the tree's job could be moved to another survey.
    while (tree := get_row(db, Tree, tree_id)).survey_id != locked_survey_id:
        locked_survey_id = lock_survey(db, tree.survey_id).id
        db.expire(tree)
    tree = get_successor(db, tree)
    if tree.state is TreeState.SUPERSEDED:
        _restore_superseded_tree(db, tree)
    return tree


def get_successor(db: Session, tree: Tree) -> Tree:
    """Return the tree that `tree` was merged into, or `tree` itself."""
    return db.get_one(Tree, tree.merged_into_id, populate_existing=True) if tree.merged_into_id else tree


def find_view(db: Session, tree: Tree, image_id: int | None) -> View | None:
    return db.scalar(select(View).where(View.tree_id == tree.id, View.image_id == image_id).limit(1))


def require_view(db: Session, tree: Tree, image_id: int) -> View:
    if view := find_view(db, tree, image_id):
        return view
    # Linking or a split may have reassigned the view that the client saw.
    raise ConflictError(
        "tree_not_in_image", t"Tree {tree.number} does not show in image {image_id}. Look at it again."
    )


def select_subject_image_id(db: Session, tree: Tree, *preferred_ids: int | None) -> int | None:
    """Return the first of `preferred_ids` in which `tree` has a view, or else the image of its best view."""
    return next((image_id for image_id in preferred_ids if find_view(db, tree, image_id)), tree.image_id)


def load_verdict_image_id(db: Session, tree: Tree) -> int | None:
    """Return the image in which the tree's current verdict was given."""
    return db.scalar(select(Verdict.image_id).where(Verdict.client_id == tree.verdict_id))


def load_lineage_ids(db: Session, tree: Tree) -> list[int]:
    """Return the id of `tree` and the ids of all trees that were merged into it."""
    return [tree.id, *db.scalars(select(Tree.id).where(Tree.merged_into_id == tree.id).order_by(Tree.id))]


def _restore_superseded_tree(db: Session, tree: Tree) -> None:
    detection = db.get(Detection, tree.last_detection_id) if tree.last_detection_id else None
    if detection is None or detection.run.image.survey_id != tree.survey_id:
        raise ConflictError(
            "tree_gone", t"Tree {tree.number} is gone: its image is no longer in this survey."
        )
    [view_columns] = build_view_columns(detection.run.image, [detection])
    db.execute(insert(View).values(tree_id=tree.id, **view_columns))
    tree.state, tree.last_detection_id = TreeState.LIVE, None
    denormalization.refresh_trees(db, [tree.id])
