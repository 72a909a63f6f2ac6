"""Partition of overlapping footprints, and of an image's region into plots. Pure functions on geometries."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

Geometries = NDArray[np.object_]

# Snapping to this grid keeps the overlay operations robust.
_PRECISION_M = 0.001
# A checked area must be at least this wide.
_MIN_SIDE_PX = 2
# Anything narrower is a rounding error of the overlay.
_MIN_WIDTH_PX = 0.25
# Cells are stretched by up to this fraction of one cell, in preference to adding a row or column.
_MAX_EXCESS_RATIO = 0.4
# Photos are thinned to at most this fraction of their width apart, so that each owns only its central part.
_MAX_SPACING_RATIO = 0.4


def assign_ground(
    footprints: Sequence[shapely.Geometry], is_photo: Sequence[bool], spacing_m: float
) -> list[shapely.Geometry]:
    """Return the part of each of `footprints`, in metres, that it owns. The parts partition their union.

    Mosaics come first, the largest first. Other ground goes to the photo with the nearest centre, which shows
    it most nearly from above, among photos about `spacing_m` apart. What remains goes to any that shows it.
    """
    regions = shapely.set_precision(np.array(footprints, object), grid_size=_PRECISION_M)
    photo_indices = np.flatnonzero(np.array(is_photo, bool) & ~shapely.is_empty(regions))
    mosaic_indices = np.setdiff1d(np.arange(len(regions)), photo_indices)
    mosaic_order = np.argsort(-shapely.area(regions[mosaic_indices]), kind="stable")
    site_indices = photo_indices[_select_spaced_photos(regions[photo_indices], spacing_m)]
    claims = [
        *((index, regions[index]) for index in mosaic_indices[mosaic_order]),
        *zip(site_indices, _clip_to_voronoi_cells(regions[site_indices]), strict=True),
        *((index, regions[index]) for index in dict.fromkeys([*site_indices, *photo_indices])),
    ]
    spatial_index = shapely.STRtree(regions)
    owned_parts = np.full(len(regions), shapely.Polygon(), object)
    for index, claim in claims:
        taken_parts = owned_parts[spatial_index.query(claim)]
        taken_region = shapely.union_all(
            taken_parts[shapely.intersects(claim, taken_parts)], grid_size=_PRECISION_M
        )
        new_part = _extract_polygons(
            shapely.difference(claim, _extract_polygons(taken_region), grid_size=_PRECISION_M)
        )
        owned_parts[index] = _extract_polygons(
            shapely.union(owned_parts[index], new_part, grid_size=_PRECISION_M)
        )
    return list(owned_parts)


def divide_region(region: shapely.Geometry, side_px: float, excluded: shapely.Geometry) -> Geometries:
    """Cut `region`, in pixels, on a grid of cells about `side_px` wide, and remove `excluded` from the parts.

    The grid depends on `region` alone, so the remaining parts stay the same as `excluded` grows.
    """
    if region.is_empty:
        return np.empty(0, object)
    x0, y0, x1, y1 = region.bounds
    xs, ys = _compute_grid_lines(x0, x1, side_px), _compute_grid_lines(y0, y1, side_px)
    cells = shapely.box(xs[None, :-1], ys[:-1, None], xs[None, 1:], ys[1:, None]).ravel()
    remainder = _extract_polygons(region).difference(_extract_polygons(excluded))
    shapely.prepare(remainder)
    cells = cells[shapely.intersects(remainder, cells)]
    for index in np.flatnonzero(~shapely.covers(remainder, cells)):
        cells[index] = _remove_slivers(cells[index].intersection(remainder))
    bounds = shapely.bounds(cells)
    sides = bounds[:, 2:] - bounds[:, :2]
    return np.asarray(cells[sides.min(axis=1) >= _MIN_SIDE_PX])


def _extract_polygons(geometry: shapely.Geometry) -> shapely.Geometry:
    """Drop the lines and points that an overlay leaves where polygons touch."""
    return geometry if isinstance(geometry, shapely.Polygon | shapely.MultiPolygon) else geometry.buffer(0)


def _remove_slivers(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    parts = shapely.get_parts(_extract_polygons(geometry))
    return shapely.MultiPolygon([part for part in parts if 2 * part.area > _MIN_WIDTH_PX * part.length])


def _compute_grid_lines(start: float, end: float, side_px: float) -> NDArray[np.float64]:
    cell_count = max(math.ceil((end - start) / side_px - _MAX_EXCESS_RATIO), 1)
    return np.linspace(math.floor(start), math.ceil(end), cell_count + 1).round()


def _select_spaced_photos(footprints: Geometries, spacing_m: float) -> list[int]:
    """Return the indices of a subset of `footprints` whose centres are about `spacing_m` or more apart."""
    centres = shapely.get_coordinates(shapely.centroid(footprints))
    radii_m = np.minimum(0.75 * spacing_m, _MAX_SPACING_RATIO * np.sqrt(shapely.area(footprints)))
    selected_indices, suppressed_indices = [], set()
    for index, neighbour_indices in enumerate(KDTree(centres).query_ball_point(centres, radii_m)):
        if index not in suppressed_indices:
            selected_indices.append(index)
            suppressed_indices.update(neighbour_indices)
    return selected_indices


def _clip_to_voronoi_cells(footprints: Geometries) -> list[shapely.Geometry]:
    if len(footprints) < 2:
        return list(footprints)
    centres = shapely.multipoints(shapely.centroid(footprints))
    extent = shapely.box(*shapely.total_bounds(footprints))
    cells = shapely.get_parts(shapely.voronoi_polygons(centres, extend_to=extent, ordered=True))
    return [
        _extract_polygons(part) for part in shapely.intersection(footprints, cells, grid_size=_PRECISION_M)
    ]
