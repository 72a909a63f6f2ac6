"""Validation and repair of manually drawn outlines."""

from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_models.core.detection import Box

MAX_OUTLINE_POINTS = 5000
# Repair takes time and memory in proportion to the crossings, which can grow as the square of the points.
MAX_CROSSINGS = 200
# Bounds the search for crossings. A segment of a real outline has only its neighbours in its envelope.
_MAX_CANDIDATE_PAIRS = 20 * MAX_OUTLINE_POINTS
_QUERY_BATCH_SIZE = 50


def clip_outline(outline: shapely.Geometry, box: Box) -> dict[str, Any]:
    """Return the part of `outline` inside `box`, as a valid GeoJSON Polygon or MultiPolygon."""
    if (point_count := int(shapely.get_num_coordinates(outline))) > MAX_OUTLINE_POINTS:
        raise InvalidInputError(
            "outline_too_many_points",
            t"The outline has {point_count:,} points. It can have at most {MAX_OUTLINE_POINTS:,}.",
        )
    if _exceeds_crossing_limits(outline):
        raise InvalidInputError(
            "outline_tangled",
            t"The outline crosses or retraces itself too often. Draw once around the crown.",
        )
    # A manually drawn ring often self-intersects where it closes.
    valid_outline = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    parts = [part for part in shapely.get_parts(valid_outline & shapely.box(*box)) if part.area > 0]
    if not parts:
        raise InvalidInputError(
            "outline_empty", t"The outline encloses nothing inside the box. Draw it again."
        )
    return dict(mapping(parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)))


def _exceeds_crossing_limits(outline: shapely.Geometry) -> bool:
    """Return whether `outline` exceeds `MAX_CROSSINGS` or `_MAX_CANDIDATE_PAIRS`, in bounded time."""
    points, ring_indices = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(outline)), return_index=True
    )
    is_segment = (ring_indices[:-1] == ring_indices[1:]) & (points[:-1] != points[1:]).any(axis=1)
    segments = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1)[is_segment])
    spatial_index = shapely.STRtree(segments)
    candidate_count = crossing_count = 0
    for start in range(0, len(segments), _QUERY_BATCH_SIZE):
        batch_indices, other_indices = spatial_index.query(segments[start : start + _QUERY_BATCH_SIZE])
        candidate_count += len(other_indices)
        if candidate_count > _MAX_CANDIDATE_PAIRS:
            return True
        is_distinct_pair = other_indices > batch_indices + start
        pairs = segments[batch_indices[is_distinct_pair] + start], segments[other_indices[is_distinct_pair]]
        crossing_count += int(shapely.crosses(*pairs).sum())
    return crossing_count > MAX_CROSSINGS
