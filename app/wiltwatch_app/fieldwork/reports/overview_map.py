"""Geometry of the report's map, as SVG path data. It uses no tiles, so a submitted copy is self-contained."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.fieldwork.reports.figures import ReportFigures
from wiltwatch_app.geo.local_frame import FloatArray, LocalFrame

WIDTH_PX, HEIGHT_PX = 1000, 620
# A tree gets the symbol of the first of these counts that it adds to.
TREE_SYMBOLS = ("felled", "to_fell", "gone", "undecided")
_MARGIN_FACTOR = 1.25
_MIN_METRES_PER_PX = 0.1
_SIMPLIFY_TOLERANCE_PX = 0.5
_LABEL_HEIGHT_PX, _LABEL_CHARACTER_PX = 20, 14


@dataclass(frozen=True)
class OverviewMap:
    """Coordinates are pixels from the top left, with north up."""

    compartment_path: str
    searched_path: str
    labels: list[tuple[str, int, int]]
    points_by_symbol: dict[str, list[tuple[int, int]]]
    scale_m: int
    scale_px: int
    centre: LocalFrame
    width_px: int = WIDTH_PX
    height_px: int = HEIGHT_PX


@dataclass(frozen=True)
class _Viewport:
    frame: LocalFrame
    metres_per_px: float

    def project_points(self, lonlat: ArrayLike) -> FloatArray:
        offsets_px = self.frame.convert_to_metres(lonlat) / self.metres_per_px
        return np.asarray(offsets_px * (1, -1) + (WIDTH_PX / 2, HEIGHT_PX / 2))

    def project_polygon(self, polygon: shapely.Geometry) -> shapely.Geometry:
        """Return the visible part of the WGS 84 `polygon`, in pixels."""
        projected = shapely.transform(polygon, self.project_points)
        # The clipped edges lie outside the viewport, where they cannot be mistaken for boundaries.
        clipped = shapely.clip_by_rect(projected, -5, -5, WIDTH_PX + 5, HEIGHT_PX + 5)
        return shapely.simplify(clipped, _SIMPLIFY_TOLERANCE_PX)


def build_overview_map(db: Session, survey_id: int, figures: ReportFigures) -> OverviewMap | None:
    """Return the map around the searched ground and the trees, or None if neither has a position."""
    query = select(Run.ground).join(Image, Image.current_run_id == Run.id).where(Image.survey_id == survey_id)
    searched_regions = [shapely.geometry.shape(ground) for ground in db.scalars(query) if ground]
    lonlats_by_symbol = defaultdict(list)
    for tree in figures.trees.values():
        symbol = next((name for name in TREE_SYMBOLS if tree.totals.counts[name]), None)
        if symbol and tree.lon is not None and tree.lat is not None:
            lonlats_by_symbol[symbol].append((tree.lon, tree.lat))
    tree_lonlats = (np.array(lonlats, float) for lonlats in lonlats_by_symbol.values())
    lonlats = np.vstack([shapely.get_coordinates(searched_regions), *tree_lonlats])
    if not len(lonlats):
        return None
    viewport = _fit_viewport(lonlats)
    outlines = [
        (row.compartment.name, viewport.project_polygon(shapely.from_wkb(row.compartment.boundary_wkb)))
        for row in figures.compartments
    ]
    outlines = [(name, outline) for name, outline in outlines if not outline.is_empty]
    scale_m = _round_scale_length(viewport.metres_per_px * WIDTH_PX / 5)
    return OverviewMap(
        compartment_path=_format_path(outline for _, outline in outlines),
        searched_path=_format_path(map(viewport.project_polygon, searched_regions)),
        labels=_position_labels(outlines),
        points_by_symbol={
            symbol: sorted({(round(x), round(y)) for x, y in viewport.project_points(points).tolist()})
            for symbol, points in lonlats_by_symbol.items()
        },
        scale_m=scale_m,
        scale_px=round(scale_m / viewport.metres_per_px),
        centre=viewport.frame,
    )


def _fit_viewport(lonlats: FloatArray) -> _Viewport:
    first_frame = LocalFrame(*lonlats[0].tolist())
    metres = first_frame.convert_to_metres(lonlats)
    low, high = metres.min(axis=0), metres.max(axis=0)
    [centre] = first_frame.convert_to_lonlat((low + high) / 2).tolist()
    width_m, height_m = (high - low).tolist()
    metres_per_px = _MARGIN_FACTOR * max(width_m / WIDTH_PX, height_m / HEIGHT_PX)
    return _Viewport(LocalFrame(*centre), max(metres_per_px, _MIN_METRES_PER_PX))


def _round_scale_length(max_length_m: float) -> int:
    """Return the largest of 1, 2 or 5 times a power of ten that does not exceed `max_length_m`."""
    power = int(10 ** math.floor(math.log10(max_length_m)))
    return max(factor * power for factor in (1, 2, 5) if factor * power <= max_length_m)


def _format_path(polygons: Iterable[shapely.Geometry]) -> str:
    """Rings are oriented, so that the nonzero fill rule merges overlaps and keeps holes."""
    parts = shapely.get_parts(shapely.orient_polygons(np.array(list(polygons), object)))
    return "".join(
        "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring.coords) + "Z" for ring in shapely.get_rings(parts)
    )


def _position_labels(outlines: Iterable[tuple[str, shapely.Geometry]]) -> list[tuple[str, int, int]]:
    """Return the name and centre of each outline whose bounding box has room for its name."""
    labels = []
    for name, outline in outlines:
        left, top, right, bottom = outline.bounds
        if right - left >= len(name) * _LABEL_CHARACTER_PX and bottom - top >= 2 * _LABEL_HEIGHT_PX:
            point = outline.point_on_surface()
            labels.append((name, round(point.x), round(point.y)))
    return labels
