"""Selection of the best elevation models for one photo, and extraction of the terrain that it shows."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import shapely

from wiltwatch_app.geo.camera import CameraPlacement
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.local_frame import FloatArray
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.geo.terrain import Terrain
from wiltwatch_app.imagery.altitude_alignment import AlignedAltitude, align_altitude
from wiltwatch_app.imagery.elevation import MAX_VIEW_DISTANCE_M, ElevationSource
from wiltwatch_models.core.messages import Message

_COARSE_PASS_CELLS = 24
_PATCH_CELLS = 160
_CLEARANCE_RANGE_M = (10.0, 3000.0)
# The error bound of a model's shape, as a fraction of its cell size.
_SHAPE_ERROR_RATIO = 1 / 3
# A model whose error bound is within this factor of the best one's is as good, like an adjacent tile.
_EQUAL_ERROR_RATIO = 1.1


class _Candidate(NamedTuple):
    source: ElevationSource
    alignment: AlignedAltitude
    max_depth_m: float

    @property
    def rank(self) -> tuple[bool, int, int, int]:
        """The sort key, lowest for the best model."""
        model = self.source.model
        cell_octave = int(math.log2(max(model.cell_m, 1)))
        coarseness = round(model.cell_m) if model.is_coarse else 0
        return self.alignment.is_shifted, coarseness, self.source.origin, cell_octave


class _Grid(NamedTuple):
    south_west_m: tuple[float, float]
    cell_m: float
    shape: tuple[int, ...]
    lonlat: FloatArray

    def sample_heights_m(self, source: ElevationSource) -> FloatArray:
        return source.sample_heights_m(self.lonlat).reshape(self.shape)


def attach_terrain(
    camera: CameraPlacement, fix: CameraFix, sources: Sequence[ElevationSource]
) -> tuple[CameraPlacement | None, Message | None]:
    """Return `camera` with the terrain of the best of `sources` (None if none is usable), and any note.

    Of two equally good sources the earlier is preferred. The others fill what the best does not cover.
    """
    nearby_sources = [
        source for source in sources if source.model.is_in_camera_bounds(camera.lon, camera.lat)
    ]
    results = [_evaluate_source(camera, fix, source) for source in nearby_sources]
    candidates = sorted(
        (result for result in results if isinstance(result, _Candidate)), key=attrgetter("rank")
    )
    if patch := candidates and _extract_patch(camera, candidates):
        terrain, height_m = patch
        if isinstance(camera, MeasuredPlacement):
            return camera.merge_elevation_model(terrain), None
        changes = {"terrain": terrain, "height_m": height_m}
        return CameraPlacement(**dict(camera) | changes), candidates[0].alignment.note
    # An office's models cover many districts, so only a survey's own is expected to cover the photo.
    notes = [result for result in results if isinstance(result, Message)] + [
        Message("elevation_not_covering", t"{model.name} does not cover this photo.")
        for model in (source.model for source in sources if not source.is_office_wide)
    ]
    return None, next(iter(notes), None)


def _evaluate_source(
    camera: CameraPlacement, fix: CameraFix, source: ElevationSource
) -> _Candidate | Message | None:
    """Return the candidate, the reason that `source` is unusable, or None if it does not cover the view."""
    model = source.model
    # The first pass reaches the model's lowest ground. Each pass narrows the next to the depths in view.
    max_depth_m = camera.height_m + model.highest_m - model.lowest_m
    if camera.altitude_m is not None and not isinstance(camera, MeasuredPlacement):
        max_depth_m = max(camera.altitude_m - model.lowest_m, camera.height_m)
    view_heights_m = np.concatenate(
        [
            _build_grid(camera, depth_m, _COARSE_PASS_CELLS).sample_heights_m(source).ravel()
            for depth_m in (camera.height_m, max_depth_m)
        ]
    )
    if np.isnan(view_heights_m).all():
        return None
    ground_m = float(np.nanmedian(view_heights_m))
    if isinstance(camera, MeasuredPlacement):
        # `merge_elevation_model` measures the vertical offset, so neither altitude nor datum is needed.
        alignment = AlignedAltitude(ground_m + camera.height_m, _SHAPE_ERROR_RATIO * model.cell_m)
    elif camera.altitude_m is None:
        return Message(
            "elevation_no_altitude", t"{model.name} was not used, since the photo has no altitude."
        )
    else:
        alignment = align_altitude(camera.altitude_m, fix, camera.frame, source, ground_m)
    for _ in range(2):
        max_depth_m = max(alignment.altitude_m - float(np.nanmin(view_heights_m)), _CLEARANCE_RANGE_M[0])
        heights_m = _build_grid(camera, max_depth_m, _COARSE_PASS_CELLS).sample_heights_m(source)
        if np.isnan(heights_m).all():
            break
        view_heights_m = heights_m
    height_m = alignment.altitude_m - float(np.nanmedian(view_heights_m))
    if not _CLEARANCE_RANGE_M[0] < height_m < _CLEARANCE_RANGE_M[1]:
        return Message(
            "elevation_implausible",
            t"{model.name} was not used: it puts the ground {height_m:.0f} m below the camera. Check the "
            t"unit of its heights, and the photo's altitude.",
        )
    return None if np.isnan(heights_m).all() else _Candidate(source, alignment, max_depth_m)


def _build_grid(camera: CameraPlacement, max_depth_m: float, cell_count: int, min_cell_m: float = 0) -> _Grid:
    """Return a grid of up to `cell_count` cells a side over the ground in view down to `max_depth_m`."""
    ray_slopes = np.vstack([camera.compute_ray_slopes(shapely.get_coordinates(camera.ground_region)), (0, 0)])
    offsets_m = np.clip(ray_slopes * max_depth_m, -MAX_VIEW_DISTANCE_M, MAX_VIEW_DISTANCE_M)
    south_west, span = offsets_m.min(axis=0), np.ptp(offsets_m, axis=0)
    cell_m = max(float(span.max()) / cell_count, min_cell_m)
    east, north = np.meshgrid(*(np.arange(0, side + cell_m, cell_m) for side in span))
    lonlat = camera.frame.convert_to_lonlat(np.column_stack([east.ravel(), north.ravel()]) + south_west)
    return _Grid((south_west[0], south_west[1]), cell_m, east.shape, lonlat)


def _extract_patch(camera: CameraPlacement, candidates: Sequence[_Candidate]) -> tuple[Terrain, float] | None:
    """Return the terrain from `candidates`, which are sorted best first, and its median depth."""
    best = candidates[0]
    min_cell_m = best.source.model.cell_m * best.source.model.step / 2
    if isinstance(camera, MeasuredPlacement):
        # The measured surface is resampled to this grid.
        min_cell_m = min(min_cell_m, camera.terrain.cell_m)
    max_depth_m = max(candidate.max_depth_m for candidate in candidates)
    grid = _build_grid(camera, max_depth_m, _PATCH_CELLS, min_cell_m)
    depths_m, is_infill = np.full(grid.shape, np.nan), np.zeros(grid.shape, bool)
    for source, alignment, _ in candidates:
        if not (is_missing := np.isnan(depths_m)).any():
            break
        source_depths_m = alignment.altitude_m - grid.sample_heights_m(source)
        # The offset in the overlap removes a difference in datum, and a bare-ground model's missing canopy.
        differences_m = depths_m - source_depths_m
        offset_m = 0 if np.isnan(differences_m).all() else np.nanmedian(differences_m)
        depths_m = np.where(is_missing, source_depths_m + offset_m, depths_m)
        if alignment.error_m > _EQUAL_ERROR_RATIO * best.alignment.error_m:
            is_infill |= is_missing & ~np.isnan(depths_m)
    if (np.isnan(depths_m) | is_infill).all():
        return None
    terrain = Terrain.from_depths(depths_m, grid.south_west_m, grid.cell_m, best.alignment.error_m, is_infill)
    return terrain, float(np.nanmedian(depths_m))
