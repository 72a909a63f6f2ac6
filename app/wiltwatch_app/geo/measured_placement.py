"""The placement of a photo whose pose and ground surface were measured from overlapping photos."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from wiltwatch_app.geo.base import PositionSource
from wiltwatch_app.geo.camera import CameraPlacement
from wiltwatch_app.geo.local_frame import FloatArray
from wiltwatch_app.geo.terrain import Terrain

# The error bound of an elevation model's shape, once its vertical offset has been measured.
MIN_MODEL_SHAPE_ERROR_M = 3.0
# The offset is measured in the cells whose error bound is within this factor of the smallest.
MAX_REFERENCE_ERROR_RATIO = 1.5


class MeasuredPlacement(CameraPlacement):
    """Intersects a photo's rays with the surface of its tie points. Errors are 95% bounds."""

    kind: Literal["measured"] = "measured"  # type: ignore[assignment]
    terrain: Terrain
    """Its `error_m` is the error that is common to all depths, from the scale of the block."""
    depth_errors: Terrain
    """The interpolation error of `terrain` in metres, on the same grid."""
    pointing_error: float
    """Of the central ray, in radians. `gps_error_m` is the error of the measured position."""
    roll_error: float
    """About the central ray, in radians."""
    uses_elevation_model: bool = False

    @property
    def source(self) -> PositionSource:
        return "pose_elevation_model" if self.uses_elevation_model else "pose_measured"

    @property
    def gsd_m(self) -> float:
        """The GSD of the central ray at `height_m`, the mean depth of the ground in view."""
        centre = self.width / 2, self.height / 2
        centre_depth_m = self.terrain.intersect_rays(self.compute_ray_slopes(centre))
        return float((self.compute_gsd(centre) * self.height_m / centre_depth_m)[0])

    def merge_elevation_model(self, model_terrain: Terrain) -> Self:
        """Return a copy whose surface also uses `model_terrain`, an elevation model's patch.

        The model gives the shape of the ground where tie points are sparse. Its vertical offset is measured
        against the tie points, which corrects both its datum and a bare-ground model's missing canopy.
        """
        nodes = model_terrain.compute_nodes()
        measured_m, measured_error_m = self.terrain.sample_depth(nodes), self.depth_errors.sample_depth(nodes)
        model_m, gap_m = model_terrain.sample_depth(nodes), model_terrain.sample_data_distance(nodes)
        is_reference = (gap_m < model_terrain.cell_m / 2) & (
            measured_error_m <= MAX_REFERENCE_ERROR_RATIO * measured_error_m.min()
        )
        if not is_reference.any():
            return self
        differences_m = (measured_m - model_m)[is_reference]
        offset_m = np.median(differences_m)
        residual_m = float(np.median(np.abs(differences_m - offset_m)))
        shape_error_m = max(MIN_MODEL_SHAPE_ERROR_M, model_terrain.error_m, 2 * residual_m)
        model_weight, measured_weight = (shape_error_m + gap_m) ** -2, measured_error_m**-2
        total_weight = model_weight + measured_weight
        depths_m = (model_weight * (model_m + offset_m) + measured_weight * measured_m) / total_weight
        # The two errors are not independent, so the bound is the smaller one rather than their combination.
        errors_m = np.minimum(shape_error_m + gap_m, measured_error_m)
        terrain, depth_errors = (
            Terrain.from_depths(grid, model_terrain.south_west_m, model_terrain.cell_m, self.terrain.error_m)
            for grid in (depths_m, errors_m)
        )
        changes = {"terrain": terrain, "depth_errors": depth_errors, "uses_elevation_model": True}
        return type(self)(**dict(self) | changes)

    def _estimate_accuracy_m(
        self, pixels: ArrayLike, east_north: FloatArray, depth_m: FloatArray
    ) -> FloatArray:
        distance_m = np.linalg.norm(east_north, axis=1)
        depth_error_m = np.hypot(self.terrain.error_m, self.depth_errors.sample_depth(east_north))
        tangent = np.linalg.norm(self._unproject_pixels(pixels)[:, 1:], axis=1)
        angle_error = np.hypot(self.pointing_error, self.roll_error * tangent / np.hypot(1, tangent))
        return np.asarray(
            np.sqrt(
                self.gps_error_m**2
                + (depth_error_m * distance_m / depth_m) ** 2
                + (angle_error * (depth_m + distance_m**2 / depth_m)) ** 2
            )
        )
