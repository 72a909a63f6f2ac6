"""Where a survey's trees are in an image, including those that have a view only in other images."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import shapely
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import IS_LIVE_TREE, Tree, TreeStatus, View, build_live_tree_clauses
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.ranking.agreement import HAS_GROUND_POSITION
from wiltwatch_models.core.boxes import Floats, make_box_array
from wiltwatch_models.core.detection import Box

_DEFAULT_CROWN_AREA_M2 = 20.0


class Crown(NamedTuple):
    tree_id: int
    status: TreeStatus
    box: Box
    has_view: bool


class ImageCrowns(NamedTuple):
    crowns: list[Crown]
    boxes: Floats  # (N, 4) the boxes of `crowns`


def load_image_crowns(db: Session, survey_id: int, images: Collection[Image]) -> dict[int, ImageCrowns]:
    """Return the live trees' crowns by image id. A tree with no view in an image is projected into it."""
    view_query = (
        select(View.image_id, Tree.id, Tree.status, View.x0, View.y0, View.x1, View.y1)
        .join(Tree, Tree.id == View.tree_id)
        .where(build_in_clause(View.image_id, [image.id for image in images]), IS_LIVE_TREE)
    )
    crowns = defaultdict(list)
    for image_id, tree_id, status, x0, y0, x1, y1 in db.execute(view_query):
        crowns[image_id].append(Crown(tree_id, status, (x0, y0, x1, y1), has_view=True))
    if located_images := [image for image in images if image.footprint]:
        _add_projected_crowns(db, survey_id, located_images, crowns)
    return {
        image.id: ImageCrowns(crowns[image.id], make_box_array([crown.box for crown in crowns[image.id]]))
        for image in images
    }


def _add_projected_crowns(
    db: Session, survey_id: int, images: list[Image], crowns: dict[int, list[Crown]]
) -> None:
    footprints = [shapely.geometry.shape(image.footprint or {}) for image in images]
    west, south, east, north = shapely.total_bounds(footprints).tolist()
    area_m2 = func.coalesce(Tree.crown_area_m2, _DEFAULT_CROWN_AREA_M2).label("area_m2")
    tree_query = select(Tree.id, Tree.status, Tree.lon, Tree.lat, area_m2).where(
        *build_live_tree_clauses(survey_id),
        HAS_GROUND_POSITION,
        Tree.lon.between(west, east),
        Tree.lat.between(south, north),
    )
    trees = db.execute(tree_query).all()
    positions = np.array([(tree.lon, tree.lat) for tree in trees], float).reshape(-1, 2)
    spatial_index = shapely.STRtree(shapely.points(positions))
    for image, footprint in zip(images, footprints, strict=True):
        viewed_ids = {crown.tree_id for crown in crowns[image.id]}
        covered_indices = spatial_index.query(footprint, "intersects")
        indices = [index for index in covered_indices if trees[index].id not in viewed_ids]
        if not indices or not (placement := load_placement(image.placement)):
            continue
        for index, (x, y) in zip(indices, placement.project_lonlat(positions[indices]).tolist(), strict=True):
            tree = trees[index]
            radius = tree.area_m2**0.5 / 2 / image.effective_gsd_m
            if np.isfinite(x + y):
                box = x - radius, y - radius, x + radius, y + radius
                crowns[image.id].append(Crown(tree.id, tree.status, box, has_view=False))
