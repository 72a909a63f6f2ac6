"""Updating the positions of an image's views and trees after its placement has changed."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import update_rows
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import View
from wiltwatch_app.trees import denormalization
from wiltwatch_app.trees.scheduling import request_linking
from wiltwatch_app.trees.views import build_position_columns


def relocate_views(db: Session, image: Image) -> None:
    """Recompute the positions of the views of `image`. Their boxes, trees and verdicts do not change."""
    views = db.execute(
        select(View.id, View.tree_id, View.mask, View.x0, View.y0, View.x1, View.y1).where(
            View.image_id == image.id
        )
    ).all()
    if not views:
        return
    positions = build_position_columns(
        image, [((view.x0, view.y0, view.x1, view.y1), view.mask) for view in views]
    )
    update_rows(db, View, [{"id": view.id} | columns for view, columns in zip(views, positions, strict=True)])
    image.linked = False
    request_linking(db, image.survey_id, [image.id])
    denormalization.refresh_trees(db, {view.tree_id for view in views if view.tree_id})
