"""Denormalised copy of a tree's best view on the tree row, so that lists and maps need no join."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.batches import iter_id_batches
from wiltwatch_app.db.bulk import update_rows
from wiltwatch_app.db.images import Detection, Image
from wiltwatch_app.db.trees import Tree, TreeStatus, View
from wiltwatch_app.trees.views import Columns

# `position_source` of a tree located by intersecting its rays from several photos.
INTERSECTED = "ray_intersection"
EDGE_MARGIN_PX = 2

_IS_TRUNCATED = (
    (View.x0 < EDGE_MARGIN_PX)
    | (View.y0 < EDGE_MARGIN_PX)
    | (View.x1 > Image.width - EDGE_MARGIN_PX)
    | (View.y1 > Image.height - EDGE_MARGIN_PX)
)
_VIEW_QUERY = (
    select(
        *(View.id, View.tree_id, View.image_id, View.edited, View.score, View.crown_area_m2),
        *(
            View.lon,
            View.lat,
            View.accuracy_m,
            View.position_source,
            Detection.predicted_stage,
            Detection.surfaced,
            Image.sha256,
            _IS_TRUNCATED.label("cut"),
        ),
        ((Tree.status != TreeStatus.SUSPECTED) & (Tree.best_view_id == View.id)).label("decided_on"),
        (Tree.position_source == INTERSECTED).label("intersected"),
    )
    .join(Image, Image.id == View.image_id)
    .join(Tree, Tree.id == View.tree_id)
    .outerjoin(Detection, Detection.id == View.detection_id)
)


def refresh_trees(db: Session, tree_ids: Iterable[int], keep_intersection: bool = False) -> None:
    """Recompute the denormalised columns of `tree_ids` from their views.

    Unless `keep_intersection` is true, an intersected position is replaced by a view's until the next
    linking.
    """
    db.flush()
    for batch in iter_id_batches(tree_ids):
        views_by_tree = defaultdict(list)
        for view in db.execute(_VIEW_QUERY.where(View.tree_id.in_(batch))):
            views_by_tree[view.tree_id].append(view)
        update_rows(
            db,
            Tree,
            [_build_summary_columns(tree_views, keep_intersection) for tree_views in views_by_tree.values()],
        )
    db.expire_all()


def _build_summary_columns(views: list[Row[*tuple[Any, ...]]], keep_intersection: bool) -> Columns:
    # A decided tree keeps the view on which it was decided as its best view.
    best_view = max(
        views,
        key=lambda view: (view.edited, bool(view.decided_on), not view.cut, view.score or 0, view.sha256),
    )
    columns = {
        "id": best_view.tree_id,
        "best_view_id": best_view.id,
        "image_id": best_view.image_id,
        "score": max((view.score for view in views if view.score is not None), default=None),
        "predicted_stage": max(views, key=lambda view: (view.score or 0, view.sha256)).predicted_stage,
        "crown_area_m2": best_view.crown_area_m2,
        "view_count": len(views),
        "detected_image_count": len({view.image_id for view in views if view.score is not None}),
        "surfaced": all(view.surfaced for view in views),
    }
    if keep_intersection and best_view.intersected:
        return columns
    most_accurate = min(
        views, key=lambda view: (view.lon is None, view.accuracy_m or 0, view is not best_view, view.sha256)
    )
    return columns | {
        name: getattr(most_accurate, name) for name in ("lon", "lat", "accuracy_m", "position_source")
    }
