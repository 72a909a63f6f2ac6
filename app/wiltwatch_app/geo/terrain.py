"""The ground surface around one photo, small enough to store in its placement."""

import base64
import zlib
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy import ndimage

from wiltwatch_app.geo.local_frame import FloatArray

_UNIT_M = 0.1
_NODATA = 0
_MAX_STEPS = 256
_RAY_BATCH_SIZE = 2048


def _pack_units(units: FloatArray) -> str:
    return base64.b64encode(zlib.compress(units.astype("<u2").tobytes())).decode()


def _unpack_units(packed: str, column_count: int) -> NDArray[np.uint16]:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<u2").reshape(-1, column_count)


class Terrain(BaseModel):
    """A grid of ground depths below the camera, indexed by metres east and north of the camera."""

    model_config = ConfigDict(frozen=True)

    south_west_m: tuple[float, float]
    cell_m: float
    columns: int
    packed: str
    error_m: float
    """The error bound of a depth."""
    packed_infill: str | None = Field(None, exclude_if=lambda packed: packed is None)
    """Depths from a less accurate model, where `packed` has none."""

    @classmethod
    def from_depths(
        cls,
        depths_m: FloatArray,
        south_west_m: tuple[float, float],
        cell_m: float,
        error_m: float,
        is_infill: NDArray[np.bool_] | None = None,
    ) -> Self:
        """Quantize and compress `depths_m`, which has rows from south to north and NaN for nodata.

        `is_infill` marks the depths for which `error_m` does not hold.
        """
        units = np.where(np.isnan(depths_m), _NODATA, np.clip(np.round(depths_m / _UNIT_M), 1, 65535))
        infill_units = np.where(False if is_infill is None else is_infill, units, _NODATA)
        return cls(
            south_west_m=south_west_m,
            cell_m=cell_m,
            columns=depths_m.shape[1],
            packed=_pack_units(units - infill_units),
            error_m=error_m,
            packed_infill=_pack_units(infill_units) if infill_units.any() else None,
        )

    @cached_property
    def _grids(self) -> tuple[FloatArray, FloatArray]:
        """The nearest-neighbour-filled depth grid, and each cell's distance to data other than infill."""
        units = _unpack_units(self.packed, self.columns)
        distance_cells, nearest_indices = ndimage.distance_transform_edt(
            units == _NODATA, return_indices=True
        )
        if self.packed_infill:
            units = units + _unpack_units(self.packed_infill, self.columns)
            _, nearest_indices = ndimage.distance_transform_edt(units == _NODATA, return_indices=True)
        return units[tuple(nearest_indices)] * _UNIT_M, distance_cells * self.cell_m

    def _sample_grid(self, grid: FloatArray, east_north: FloatArray) -> FloatArray:
        cells = np.nan_to_num((east_north - self.south_west_m) / self.cell_m)
        return np.asarray(
            ndimage.map_coordinates(grid, np.moveaxis(cells, -1, 0)[::-1], order=1, mode="nearest")
        )

    def compute_nodes(self) -> FloatArray:
        """Return the (rows, columns, 2) position of each node, in metres east and north of the camera."""
        return np.asarray(
            np.moveaxis(np.indices(self._grids[0].shape)[::-1], 0, -1) * self.cell_m + self.south_west_m
        )

    def sample_depth(self, east_north: FloatArray) -> FloatArray:
        return self._sample_grid(self._grids[0], east_north)

    def sample_data_distance(self, east_north: FloatArray) -> FloatArray:
        """Return the distance in metres from each of `east_north` to the nearest cell with elevation data."""
        return self._sample_grid(self._grids[1], east_north)

    def intersect_rays(self, ray_slopes: FloatArray) -> FloatArray:
        """Return the (N,) depth in metres at which each ray first intersects the ground.

        `ray_slopes` is (N, 2): each ray's metres east and north per metre down.
        """
        batches = np.array_split(ray_slopes, len(ray_slopes) // _RAY_BATCH_SIZE + 1)
        return np.concatenate([self._march_rays(batch) for batch in batches])

    def _march_rays(self, ray_slopes: FloatArray) -> FloatArray:
        depths = self._grids[0]
        levels = np.linspace(depths.min() - _UNIT_M, depths.max() + _UNIT_M, _MAX_STEPS)
        clearance = self.sample_depth(ray_slopes[:, None] * levels[:, None]) - levels
        ray_indices, hit_indices = np.arange(len(ray_slopes)), (clearance <= 0).argmax(axis=1)
        clearance_before, clearance_after = (
            clearance[ray_indices, hit_indices - 1],
            clearance[ray_indices, hit_indices],
        )
        return np.asarray(
            levels[hit_indices - 1]
            + (levels[1] - levels[0]) * clearance_before / (clearance_before - clearance_after)
        )
