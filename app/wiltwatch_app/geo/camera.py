"""Placements of a photo, from the full camera pose or from the camera position only."""

import math
from functools import cached_property, lru_cache
from typing import Literal, Self

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field
from scipy.spatial.transform import Rotation

from wiltwatch_app.geo.base import BasePlacement, GroundPositions, PositionSource
from wiltwatch_app.geo.lens import Lens
from wiltwatch_app.geo.local_frame import FloatArray, LocalFrame, convert_to_points
from wiltwatch_app.geo.terrain import Terrain

# Each constant is a 95% error bound.
GPS_ERROR_M = 4.0
YAW_ERROR = math.radians(4)
GIMBAL_TILT_ERROR = math.radians(1.5)
AIRFRAME_TILT_ERROR = math.radians(5)
NOMINAL_LENS_ERROR = 0.03
# The recorded height is above the take-off point, which may be in a valley or on a ridge. So the canopy may
# be at any usual distance below the camera, as far as the relief of mountains allows.
USUAL_CLEARANCES_M = (30.0, 150.0)
MAX_RELIEF_M = 300.0
# The relief within one photo, about a mean height that is known.
LEVEL_GROUND_ERROR_RATIO = 0.3
LEVEL_GROUND_ERROR_M = 8.0

# At a smaller depression angle, one degree of error moves a point by tens of metres.
MIN_RAY_DEPRESSION = math.radians(10)


# Cached outside the model, because pydantic's equality fails on a cached array.
@lru_cache(256)
def _compute_enu_rotation(yaw: float, pitch: float, roll: float, mount: str) -> FloatArray:
    ned_rotation = Rotation.from_euler("ZYX", (yaw, pitch, roll), degrees=True)
    if mount == "airframe":
        ned_rotation *= Rotation.from_euler("Y", -90, degrees=True)
    return np.asarray(ned_rotation.as_matrix()[[1, 0, 2]] * [[1], [1], [-1]])


class Attitude(BaseModel):
    """Camera angles in degrees, applied as yaw (clockwise from north), pitch (up), then roll (right side
    down).

    With `mount` "gimbal" the angles describe the optical axis, so pitch -90 is nadir. With "airframe" they
    describe an aircraft with a downward camera and the top of the image towards the nose, so pitch 0 is
    nadir.
    """

    model_config = ConfigDict(frozen=True)

    yaw: float
    pitch: float
    roll: float = 0.0
    mount: Literal["gimbal", "airframe"] = "gimbal"
    yaw_error_deg: float | None = Field(None, exclude_if=lambda error: error is None)
    """The disagreement of `yaw` with the airframe's yaw, where it exceeds `YAW_ERROR`."""

    @classmethod
    def from_omega_phi_kappa(cls, omega: float, phi: float, kappa: float, grid_north: float) -> Self:
        """Convert photogrammetric angles, in degrees, on a grid whose north has the bearing `grid_north`."""
        right, up, back = Rotation.from_euler("XYZ", (omega, phi, kappa), degrees=True).as_matrix().T
        return cls(
            yaw=math.degrees(math.atan2(up[0], up[1])) + grid_north,
            pitch=math.degrees(math.asin(np.clip(up[2], -1, 1))),
            roll=math.degrees(math.atan2(-right[2], back[2])),
            mount="airframe",
        )

    def compare_with_airframe(self, airframe_yaw: float | None) -> Self:
        """Return a copy whose `yaw_error_deg` covers `airframe_yaw`, since a gimbal's yaw can drift."""
        if airframe_yaw is None:
            return self
        # Near nadir, some gimbals report the same view with both roll and yaw turned by 180 degrees.
        view_yaw = self.yaw + (self.roll if abs(self.roll) > 90 else 0)
        difference_deg = abs(math.remainder(view_yaw - airframe_yaw, 360))
        is_consistent = math.radians(difference_deg) <= YAW_ERROR
        return self if is_consistent else self.model_copy(update={"yaw_error_deg": round(difference_deg, 1)})

    @property
    def enu_rotation(self) -> FloatArray:
        """The (3, 3) rotation from camera axes (forward, right, down) to east, north, up."""
        return _compute_enu_rotation(self.yaw, self.pitch, self.roll, self.mount)

    @property
    def depression(self) -> float:
        """The angle of the optical axis below the horizon, in radians."""
        return math.asin(np.clip(-self.enu_rotation[2, 0], -1, 1))


def estimate_height_error_m(height_m: float) -> float:
    """Return the error bound of `height_m` above the take-off point, taken as the distance to the canopy."""
    min_clearance_m, max_clearance_m = USUAL_CLEARANCES_M
    return min(max(height_m - min_clearance_m, max_clearance_m - height_m), MAX_RELIEF_M)


class CameraPlacement(BasePlacement):
    """Intersects a photo's rays with `terrain`, or else with level ground `height_m` below the camera."""

    kind: Literal["camera"] = "camera"
    lon: float
    lat: float
    height_m: float
    altitude_m: float | None = None
    """The recorded altitude, in the camera's vertical datum."""
    attitude: Attitude
    lens: Lens
    terrain: Terrain | None = None
    gps_error_m: float = GPS_ERROR_M
    height_error_m: float = 0.0
    """The error bound of `height_m`. It does not apply with `terrain`."""
    is_cropped: bool = False

    @property
    def source(self) -> PositionSource:
        return "pose_elevation_model" if self.terrain else "pose_level_ground"

    @property
    def frame(self) -> LocalFrame:
        return LocalFrame(self.lon, self.lat)

    def compute_rays(self, pixels: ArrayLike) -> FloatArray:
        """Return (N, 3) unit vectors (east, north, up) from the camera through (N, 2) `pixels`."""
        rays = self._unproject_pixels(pixels) @ self.attitude.enu_rotation.T
        return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))

    def project_rays(self, east_north_up: ArrayLike) -> FloatArray:
        """Invert `compute_rays` for (N, 3) vectors of any length. The result is NaN behind the camera."""
        directions = np.asarray(east_north_up, np.float64).reshape(-1, 3) @ self.attitude.enu_rotation
        return np.add(
            self.lens.project_directions(directions, self._max_ray_tangent), (self.width / 2, self.height / 2)
        )

    def compute_ray_slopes(self, pixels: ArrayLike) -> FloatArray:
        """Return each ray's (N, 2) metres east and north per metre down, NaN below `MIN_RAY_DEPRESSION`."""
        rays = self.compute_rays(pixels)
        return rays[:, :2] / np.where(-rays[:, 2:] >= math.sin(MIN_RAY_DEPRESSION), -rays[:, 2:], np.nan)

    def locate_pixels(self, pixels: ArrayLike) -> GroundPositions:
        ray_slopes = self.compute_ray_slopes(pixels)
        depth_m = self._compute_depth_m(ray_slopes)
        east_north = ray_slopes * depth_m[:, None]
        lon, lat = self.frame.convert_to_lonlat(east_north).T
        return GroundPositions(lon, lat, self._estimate_accuracy_m(pixels, east_north, depth_m), self.source)

    def project_lonlat(self, lonlat: ArrayLike) -> FloatArray:
        east_north = self.frame.convert_to_metres(lonlat)
        depth_m = (
            self.terrain.sample_depth(east_north) if self.terrain else np.full(len(east_north), self.height_m)
        )
        return self.project_rays(np.column_stack([east_north, -depth_m]))

    def compute_gsd(self, pixels: ArrayLike) -> FloatArray:
        """Return the GSD perpendicular to each ray: unlike flat ground, a crown is not foreshortened."""
        points = convert_to_points(pixels)
        origin, right, below = (
            self.compute_rays(points + step) for step in np.array([(0, 0), (1, 0), (0, 1)])
        )
        solid_angle = np.linalg.norm(np.cross(right - origin, below - origin), axis=1)
        ray_slopes = self.compute_ray_slopes(points)
        range_m = self._compute_depth_m(ray_slopes) * np.sqrt(1 + (ray_slopes**2).sum(axis=1))
        return np.asarray(range_m * np.sqrt(solid_angle))

    def transform_to_ground(self, region: shapely.Geometry) -> shapely.Geometry | None:
        return super().transform_to_ground(region.intersection(self.ground_region))

    @cached_property
    def ground_region(self) -> shapely.Geometry:
        """The image region, in pixels, whose rays are steep enough to intersect with the ground."""
        grid = np.stack(np.meshgrid(np.linspace(0, self.width, 25), np.linspace(0, self.height, 25)), axis=-1)
        pixels = grid.reshape(-1, 2)
        # The 4-degree margin keeps the convex hull's straight edges below a horizon curved by lens
        # distortion.
        is_steep = -self.compute_rays(pixels)[:, 2] >= math.sin(MIN_RAY_DEPRESSION + math.radians(4))
        return shapely.multipoints(pixels[is_steep]).convex_hull

    def _unproject_pixels(self, pixels: ArrayLike) -> FloatArray:
        return self.lens.unproject_offsets(convert_to_points(pixels) - (self.width / 2, self.height / 2))

    @cached_property
    def _max_ray_tangent(self) -> float:
        corners = [(0, 0), (self.width, 0), (0, self.height), (self.width, self.height)]
        return float(np.linalg.norm(self._unproject_pixels(corners)[:, 1:], axis=1).max())

    def _compute_depth_m(self, ray_slopes: FloatArray) -> FloatArray:
        return (
            self.terrain.intersect_rays(ray_slopes)
            if self.terrain
            else np.full(len(ray_slopes), self.height_m)
        )

    def _estimate_accuracy_m(
        self, pixels: ArrayLike, east_north: FloatArray, depth_m: FloatArray
    ) -> FloatArray:
        """Propagate independent position, height, tilt, yaw and lens errors to the ground, in metres."""
        distance_m = np.linalg.norm(east_north, axis=1)
        level_error_m = max(LEVEL_GROUND_ERROR_M, LEVEL_GROUND_ERROR_RATIO * self.height_m)
        depth_error_m: FloatArray | float = max(level_error_m, self.height_error_m)
        if self.terrain:
            depth_error_m = self.terrain.error_m + np.minimum(
                self.terrain.sample_data_distance(east_north), level_error_m
            )
        # The optical centre of a cropped photo may be anywhere in the original frame.
        crop_error = self._max_ray_tangent if self.is_cropped else 0
        tilt_error = GIMBAL_TILT_ERROR if self.attitude.mount == "gimbal" else AIRFRAME_TILT_ERROR
        yaw_error = math.radians(self.attitude.yaw_error_deg or 0) + YAW_ERROR
        off_axis = np.linalg.norm(self._unproject_pixels(pixels)[:, 1:], axis=1)
        lens_error = 0 if self.lens.distortion else NOMINAL_LENS_ERROR * off_axis / (1 + off_axis**2)
        return np.asarray(
            np.sqrt(
                self.gps_error_m**2
                + (depth_error_m * distance_m / depth_m) ** 2
                + (tilt_error**2 + lens_error**2) * (depth_m + distance_m**2 / depth_m) ** 2
                + (crop_error * depth_m) ** 2
                + (2 * math.sin(yaw_error / 2) * distance_m) ** 2
            )
        )


class PointPlacement(BasePlacement):
    """A photo with a known camera position but no usable pose. Every pixel maps to that position."""

    kind: Literal["point"] = "point"
    lon: float
    lat: float
    accuracy_m: float
    nadir_gsd_m: float | None = None
    """The GSD from the height and focal length, assuming a nadir view."""

    @property
    def source(self) -> PositionSource:
        return "camera_position"

    def locate_pixels(self, pixels: ArrayLike) -> GroundPositions:
        ones = np.ones(len(convert_to_points(pixels)))
        return GroundPositions(self.lon * ones, self.lat * ones, self.accuracy_m * ones, self.source)

    def project_lonlat(self, lonlat: ArrayLike) -> FloatArray:
        return np.full_like(convert_to_points(lonlat), np.nan)

    def compute_gsd(self, pixels: ArrayLike) -> FloatArray:
        return np.full(len(convert_to_points(pixels)), self.nadir_gsd_m or np.nan)
