"""The placement of an orthomosaic: a transform from pixels to a coordinate reference system."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from wiltwatch_app.geo.base import BasePlacement, GroundPositions, PositionSource
from wiltwatch_app.geo.crs import get_wgs84_transformer
from wiltwatch_app.geo.local_frame import FloatArray, convert_to_points

# A mosaic does not record its georeferencing accuracy. This value is typical without RTK or ground control.
MOSAIC_ACCURACY_M = 3.0

Transform = tuple[float, float, float, float, float, float]


def fit_transform(pixels: ArrayLike, map_coordinates: ArrayLike) -> tuple[Transform | None, float]:
    """Return the least-squares affine transform of (N, 2) control points, and its largest residual in pixels.

    The transform is None unless three of the points span an area, both in the image and on the map.
    """
    sources, targets = convert_to_points(pixels), convert_to_points(map_coordinates)
    design = np.column_stack([sources, np.ones(len(sources))])
    if not (np.isfinite(design).all() and np.isfinite(targets).all()):
        return None, 0.0
    coefficients, _, rank, _ = np.linalg.lstsq(design, targets)
    if rank < 3 or np.linalg.matrix_rank(coefficients[:2]) < 2:
        return None, 0.0
    residuals_px = (design @ coefficients - targets) @ np.linalg.inv(coefficients[:2])
    a, b, c, d, e, f = coefficients.T.ravel().tolist()
    # Rounded, so that an exact fit has no error.
    return (a, b, c, d, e, f), round(float(np.linalg.norm(residuals_px, axis=1).max()), 2)


def convert_pixels_to_lonlat(crs: str, transform: Transform, pixels: ArrayLike) -> FloatArray:
    matrix = np.reshape(transform, (2, 3))
    map_coordinates = convert_to_points(pixels) @ matrix[:, :2].T + matrix[:, 2]
    return _replace_infinity(
        np.column_stack(get_wgs84_transformer(crs).transform(*map_coordinates.T.tolist()))
    )


def convert_lonlat_to_pixels(crs: str, transform: Transform, lonlat: ArrayLike) -> FloatArray:
    matrix = np.reshape(transform, (2, 3))
    lon, lat = convert_to_points(lonlat).T.tolist()
    map_coordinates = np.column_stack(get_wgs84_transformer(crs).transform(lon, lat, direction="INVERSE"))
    return np.asarray((_replace_infinity(map_coordinates) - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T)


def _replace_infinity(points: FloatArray) -> FloatArray:
    """Replace infinity, which PROJ returns for a point that it cannot transform, with NaN."""
    return np.where(np.isfinite(points), points, np.nan)


class MapPlacement(BasePlacement):
    kind: Literal["map"] = "map"
    crs: str
    transform: Transform
    """a, b, c, d, e, f, where east = a x + b y + c and north = d x + e y + f."""
    origin: Literal["geotiff", "world_file"] = "geotiff"
    accuracy_m: float = MOSAIC_ACCURACY_M

    @property
    def source(self) -> PositionSource:
        return self.origin

    def locate_pixels(self, pixels: ArrayLike) -> GroundPositions:
        lon, lat = convert_pixels_to_lonlat(self.crs, self.transform, pixels).T
        return GroundPositions(lon, lat, np.where(np.isnan(lon), np.nan, self.accuracy_m), self.source)

    def project_lonlat(self, lonlat: ArrayLike) -> FloatArray:
        return convert_lonlat_to_pixels(self.crs, self.transform, lonlat)
