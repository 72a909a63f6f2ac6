"""Crown outlines in WGS 84."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from sqlalchemy import Row, Text, cast, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.exports.rows import TreeRow
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.placement import Placement, load_placement
from wiltwatch_models.core.detection import Outline

# About 1 mm of precision. Rounding reduces the file size.
_COORDINATE_DECIMALS = 8


def load_geographic_outlines(db: Session, trees: Sequence[TreeRow]) -> list[Outline | None]:
    """Return each tree's mask in its best view, or its box if it has no mask, in WGS 84."""
    located_trees = {tree.id: tree for tree in trees if tree.lon is not None}
    # GEOS parses GeoJSON text several times faster than Python builds the geometries.
    mask = cast(View.mask, Text).label("mask")
    query = select(View.tree_id, View.image_id, mask, View.x0, View.y0, View.x1, View.y1, View.lon, View.lat)
    query = query.join(Tree, Tree.best_view_id == View.id).where(build_in_clause(Tree.id, located_trees))
    views_by_image = defaultdict(list)
    for view in db.connection().execute(query).all():
        views_by_image[view.image_id].append(view)
    outlines: dict[int, Outline] = {}
    for image_id, placement_json in db.execute(
        select(Image.id, Image.placement).where(Image.id.in_(views_by_image))
    ):
        placement, views = load_placement(placement_json), views_by_image[image_id]
        if placement and placement.source != "camera_position":
            outlines |= _georeference_outlines(
                placement, views, [located_trees[view.tree_id] for view in views]
            )
    return [outlines.get(tree.id) or _build_fallback_circle(tree) for tree in trees]


def _georeference_outlines(
    placement: Placement, views: Sequence[Row[*tuple[Any, ...]]], trees: Sequence[TreeRow]
) -> dict[int, Outline]:
    _, _, masks, *corners, lon, lat = zip(*views, strict=True)
    shapes = shapely.from_geojson(np.array(masks, object))
    lacks_mask = shapely.is_missing(shapes)
    shapes[lacks_mask] = shapely.box(*np.array(corners)[:, lacks_mask])
    pixels, shape_indices = shapely.get_coordinates(shapes, return_index=True)
    # A tree's position is refined from all of its photos, so its outline is shifted by the same amount.
    refined = np.array([(tree.lon, tree.lat) for tree in trees], float)
    shifts = np.nan_to_num(refined - np.array([lon, lat], float).T)
    lonlat = placement.locate_pixels(pixels).lonlat + shifts[shape_indices]
    unlocated_indices = set(shape_indices[np.isnan(lonlat[:, 0])].tolist())
    outlines = shapely.set_coordinates(shapes, np.nan_to_num(lonlat).round(_COORDINATE_DECIMALS))
    is_invalid = ~shapely.is_valid(outlines)
    outlines[is_invalid] = shapely.make_valid(outlines[is_invalid], method="structure", keep_collapsed=False)
    return {tree.id: outlines[i] for i, tree in enumerate(trees) if i not in unlocated_indices}


def _build_fallback_circle(tree: TreeRow) -> Outline | None:
    """Return a circle of the crown's area, to export a tree whose outline cannot be georeferenced."""
    if tree.lon is None or tree.lat is None:
        return None
    disc = shapely.Point(0, 0).buffer(np.sqrt((tree.crown_area_m2 or np.pi) / np.pi), quad_segs=4)
    return shapely.transform(disc, LocalFrame(tree.lon, tree.lat).convert_to_lonlat)
