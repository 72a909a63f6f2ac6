"""Manually added trees and manual corrections of boxes and masks. Detections are never modified."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.trees import denormalization, lifecycle, propagation
from wiltwatch_app.trees.scheduling import has_neighbours, request_linking
from wiltwatch_app.trees.views import Columns, Mask, build_box_columns, build_position_columns
from wiltwatch_models.core.detection import Box


def add_tree(db: Session, image: Image, box: Box, mask: Mask) -> Tree:
    """Create a tree that the model missed in `image`. Linking later adds its views in other images."""
    lock_survey(db, image.survey_id)
    db.add(view := View(image_id=image.id, **_build_edited_view_columns(image, box, mask)))
    db.flush()
    [tree_id] = lifecycle.create_trees(db, image.survey_id, [[view.id]])
    if has_neighbours(db, image):
        request_linking(db, image.survey_id, [image.id])
    propagation.copy_records_near(db, image.survey_id, [(view.lon, view.lat)])
    return db.get_one(Tree, tree_id)


def correct_view(db: Session, view: View, box: Box, mask: Mask) -> None:
    lock_survey(db, view.image.survey_id)
    statement = (
        update(View).where(View.id == view.id).values(_build_edited_view_columns(view.image, box, mask))
    )
    tree_ids = db.scalars(statement.returning(View.tree_id))
    denormalization.refresh_trees(db, [tree_id for tree_id in tree_ids if tree_id], keep_intersection=True)


def _build_edited_view_columns(image: Image, box: Box, mask: Mask) -> Columns:
    return (
        {"edited": True, "drawn_mask": mask}
        | build_box_columns(box)
        | build_position_columns(image, [(box, mask)])[0]
    )
