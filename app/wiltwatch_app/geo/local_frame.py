"""A local frame in metres east and north of an origin, accurate within a few kilometres."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]

_SEMI_MAJOR_M = 6378137.0
_ECCENTRICITY_SQUARED = 0.00669437999014


def convert_to_points(points: ArrayLike) -> FloatArray:
    return np.asarray(points, np.float64).reshape(-1, 2)


def _wrap_longitudes(lonlat: FloatArray) -> FloatArray:
    """Wrap the longitudes, or longitude differences, of (N, 2) `lonlat` to [-180, 180] in place."""
    lonlat[:, 0] -= 360 * np.round(lonlat[:, 0] / 360)
    return lonlat


@dataclass(frozen=True)
class LocalFrame:
    """The tangent plane of the WGS 84 ellipsoid at (`lon`, `lat`)."""

    lon: float
    lat: float

    @property
    def metres_per_degree(self) -> FloatArray:
        """Metres per degree of longitude and of latitude, with shape (2,)."""
        lat = math.radians(self.lat)
        w_squared = 1 - _ECCENTRICITY_SQUARED * math.sin(lat) ** 2
        radii = np.array([math.cos(lat) / w_squared**0.5, (1 - _ECCENTRICITY_SQUARED) / w_squared**1.5])
        return np.asarray(np.radians(radii * _SEMI_MAJOR_M))

    def convert_to_metres(self, lonlat: ArrayLike) -> FloatArray:
        """Convert (N, 2) longitudes and latitudes to (N, 2) metres east and north of the origin."""
        return _wrap_longitudes(convert_to_points(lonlat) - (self.lon, self.lat)) * self.metres_per_degree

    def convert_to_lonlat(self, metres: ArrayLike) -> FloatArray:
        return _wrap_longitudes(convert_to_points(metres) / self.metres_per_degree + (self.lon, self.lat))
