"""The lens model: conversion between pixel offsets and ray directions in the camera frame."""

import math

import numpy as np
from pydantic import BaseModel, ConfigDict

from wiltwatch_app.geo.local_frame import FloatArray
from wiltwatch_app.photogrammetry.distortion import apply_distortion
from wiltwatch_models.core.exif import ORIENTATIONS as ORIENTATIONS

_SENSOR_ASPECT_RATIOS = (5 / 4, 4 / 3, 3 / 2, 16 / 9)
_ASPECT_RATIO_TOLERANCE = 0.01
_UNDISTORTION_TOLERANCE = 1e-9


class Lens(BaseModel):
    """Brown's distortion model, in the file's pixels and along the sensor's axes."""

    model_config = ConfigDict(frozen=True)

    focal_px: tuple[float, float]
    centre_offset_px: tuple[float, float] = (0.0, 0.0)
    distortion: tuple[float, float, float, float, float] | None = None
    """k1, k2, p1, p2, k3."""
    orientation: int = 1
    """The EXIF orientation that turned the sensor's image upright."""

    def normalize_offsets(self, offsets_px: FloatArray) -> FloatArray:
        """Convert (N, 2) pixel offsets from the upright image's centre to distorted sensor coordinates."""
        swapped, *flipped = ORIENTATIONS[self.orientation]
        sensor = (offsets_px[:, ::-1] if swapped else offsets_px) * np.where(flipped, -1, 1)
        return np.asarray((sensor - self.centre_offset_px) / self.focal_px)

    def unproject_offsets(self, offsets_px: FloatArray) -> FloatArray:
        """Convert (N, 2) pixel offsets from the upright image's centre to (N, 3) (forward, right, down)."""
        plane = self.normalize_offsets(offsets_px)
        if self.distortion:
            distorted = plane
            # Fixed-point iteration converges slowly at the corners of a wide lens: five iterations leave tens
            # of pixels of error.
            for _ in range(40):
                error = distorted - apply_distortion(plane, np.array(self.distortion))
                plane = np.clip(plane + error, -3, 3)
                if not (np.abs(error) > _UNDISTORTION_TOLERANCE).any():
                    break
        return np.column_stack([np.ones(len(plane)), plane])

    def project_directions(self, directions: FloatArray, max_tangent: float) -> FloatArray:
        """Invert `unproject_offsets`. The result is NaN behind the camera.

        `max_tangent` is the tangent of the angle between the optical axis and a corner ray.
        """
        plane = directions[:, 1:] / np.where(directions[:, :1] > 1e-9, directions[:, :1], np.nan)
        if self.distortion:
            # The polynomial is not monotonic beyond the image corners, so extrapolate linearly from there.
            extrapolation_scale = np.maximum(np.linalg.norm(plane, axis=1, keepdims=True) / max_tangent, 1)
            plane = (
                apply_distortion(plane / extrapolation_scale, np.array(self.distortion)) * extrapolation_scale
            )
        swapped, *flipped = ORIENTATIONS[self.orientation]
        sensor = (plane * self.focal_px + self.centre_offset_px) * np.where(flipped, -1, 1)
        return np.asarray(sensor[:, ::-1] if swapped else sensor)


def has_cropped_aspect_ratio(width: int, height: int) -> bool:
    """Return whether no camera produces the aspect ratio of `width` by `height` pixels."""
    ratio = max(width, height) / min(width, height)
    return not any(
        math.isclose(ratio, known, rel_tol=_ASPECT_RATIO_TOLERANCE) for known in _SENSOR_ASPECT_RATIOS
    )
