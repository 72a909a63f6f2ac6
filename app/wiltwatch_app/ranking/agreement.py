"""Agreement across photos: the images that cover a tree's position but have no detection of it."""

from collections import defaultdict

import numpy as np
import shapely
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Text, cast, select
from sqlalchemy.orm import Session, undefer

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, View, build_live_tree_clauses
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.tiles.crops import compute_crop_window
from wiltwatch_models.core.detection import Box

# A tree at its camera's position may be anywhere in that photo.
HAS_GROUND_POSITION = Tree.lon.is_not(None) & Tree.position_source.is_distinct_from("camera_position")


class MissedView(BaseModel):
    """Where a tree is expected in an image that has no view of it, in that image's pixels."""

    image_id: int
    image_name: str
    gsd_m: float
    box: Box = Field(description="The crown's size around its projected position, which may be metres off.")
    surroundings: tuple[int, int, int, int] = Field(description="A square to ask the image's `crop` for.")


def count_missed_images(db: Session, survey_id: int) -> dict[int, int]:
    """Return, by live tree id, the number of searched images that cover the tree and did not detect it."""
    live_clauses = build_live_tree_clauses(survey_id)
    missed_image_ids = defaultdict(set, _find_covering_images(db, survey_id, *live_clauses))
    view_query = select(Tree.id, View.image_id, View.score).join(View, View.tree_id == Tree.id)
    views = db.connection().execute(view_query.where(*live_clauses)).all()
    for tree_id, image_id, _ in views:
        missed_image_ids[tree_id].add(image_id)
    for tree_id, image_id, score in views:
        if score is not None:
            missed_image_ids[tree_id].discard(image_id)
    return {tree_id: len(image_ids) for tree_id, image_ids in missed_image_ids.items()}


def list_missed_views(db: Session, tree: Tree) -> list[MissedView]:
    """Return the expected location of `tree` in each covering image in which it has no view."""
    if tree.lon is None or tree.lat is None or tree.best_view_id is None:
        return []
    bounds_clauses = (
        Image.west <= tree.lon,
        Image.east >= tree.lon,
        Image.south <= tree.lat,
        Image.north >= tree.lat,
    )
    covering = _find_covering_images(db, tree.survey_id, Tree.id == tree.id, image_clauses=bounds_clauses)
    image_ids = covering.get(tree.id, set()) - {view.image_id for view in tree.views}
    x0, y0, x1, y1 = tree.best_view.box
    radius_m = max(x1 - x0, y1 - y0) / 2 * tree.best_view.image.effective_gsd_m
    image_query = select(Image).where(Image.id.in_(image_ids)).order_by(Image.id)
    missed_views = []
    for image in db.scalars(image_query.options(undefer(Image.placement))):
        placement, gsd_m = load_placement(image.placement), image.effective_gsd_m
        if placement and np.isfinite(pixel := placement.project_lonlat([(tree.lon, tree.lat)])[0]).all():
            box = tuple(
                np.concatenate([pixel - radius_m / gsd_m, pixel + radius_m / gsd_m]).round(1).tolist()
            )
            window = compute_crop_window(box, gsd_m)
            missed_views.append(
                MissedView(
                    image_id=image.id, image_name=image.name, gsd_m=gsd_m, box=box, surroundings=window
                )
            )
    return missed_views


def _find_covering_images(
    db: Session,
    survey_id: int,
    *tree_clauses: ColumnElement[bool],
    image_clauses: tuple[ColumnElement[bool], ...] = (),
) -> dict[int, set[int]]:
    """Return, by tree id, the ids of the searched images whose footprints contain the tree's position."""
    tree_query = select(Tree.id, Tree.lon, Tree.lat).where(*tree_clauses, HAS_GROUND_POSITION)
    image_query = select(Image.id, cast(Image.footprint, Text)).where(
        Image.survey_id == survey_id, Image.current_run_id.is_not(None), Image.west.is_not(None)
    )
    trees, images = (
        db.connection().execute(tree_query).all(),
        db.execute(image_query.where(*image_clauses)).all(),
    )
    if not trees or not images:
        return {}
    (tree_ids, lon, lat), (image_ids, footprints) = zip(*trees, strict=True), zip(*images, strict=True)
    pairs = shapely.STRtree(shapely.points(lon, lat)).query(shapely.from_geojson(footprints), "intersects")
    covering_image_ids = defaultdict(set)
    for image_index, tree_index in pairs.T.tolist():
        covering_image_ids[tree_ids[tree_index]].add(image_ids[image_index])
    return covering_image_ids
