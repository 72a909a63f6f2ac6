"""Construction of view columns, including geographic position and crown area."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from pydantic_core import to_json
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import update_rows
from wiltwatch_app.db.images import Detection, Image
from wiltwatch_app.db.trees import View
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_models.core.detection import Box

Mask = dict[str, Any] | None
Columns = dict[str, Any]


def build_box_columns(box: Box) -> Columns:
    return dict(zip(("x0", "y0", "x1", "y1"), box, strict=True))


def build_position_columns(image: Image, crowns: Sequence[tuple[Box, Mask]]) -> list[Columns]:
    """Return the position and crown area columns of a view for each of `crowns`."""
    if not crowns:
        return []
    boxes = np.array([box for box, _ in crowns], np.float64)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    # A crown without a mask is approximated by the ellipse inscribed in its box.
    ellipse_areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) * np.pi / 4
    # GEOS parses GeoJSON text several times faster than Python builds the geometries.
    outlines = shapely.from_geojson(np.array([to_json(mask) if mask else None for _, mask in crowns], object))
    area_px = np.where(shapely.is_missing(outlines), ellipse_areas, shapely.area(outlines))

    values = np.full((len(crowns), 4), np.nan)
    gsd_m = np.full(len(crowns), image.known_gsd_m or np.nan)
    source = None
    if placement := load_placement(image.placement):
        located = placement.locate_pixels(centres)
        values[:, :3], source = np.column_stack([located.lonlat, located.accuracy_m]), located.source
        # GSD varies across a photo. `image.gsd_m` may be an override, so the local GSD is rescaled to match
        # it.
        if placement.gsd_m:
            local_gsd_m = placement.compute_gsd(centres) * (image.gsd_m or placement.gsd_m) / placement.gsd_m
            gsd_m = np.where(np.isnan(local_gsd_m), gsd_m, local_gsd_m)
    values[:, 3] = area_px * gsd_m**2

    names = ("lon", "lat", "accuracy_m", "crown_area_m2")
    return [
        {name: None if np.isnan(value) else value for name, value in zip(names, row, strict=True)}
        | {"position_source": None if np.isnan(row[0]) else source}
        for row in values.tolist()
    ]


def build_view_columns(image: Image, detections: Sequence[Detection]) -> list[Columns]:
    """Return the columns of a new view for each of `detections`."""
    positions = build_position_columns(image, [(detection.box, detection.mask) for detection in detections])
    return [
        {"image_id": image.id, "detection_id": detection.id, "score": detection.score}
        | build_box_columns(detection.box)
        | position
        for detection, position in zip(detections, positions, strict=True)
    ]


def reassign_views(db: Session, tree_by_view: dict[int, int | None]) -> None:
    update_rows(db, View, [{"id": view_id, "tree_id": tree_id} for view_id, tree_id in tree_by_view.items()])
