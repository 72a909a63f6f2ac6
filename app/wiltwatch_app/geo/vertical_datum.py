"""Vertical datums, and the EGM96 geoid that relates them. docs/elevation.md credits the grid."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio
from pyproj import CRS
from scipy import ndimage

from wiltwatch_app.geo.local_frame import FloatArray

VerticalDatum = Literal["ellipsoid", "geoid"]

_GEOID_PATH = Path(__file__).with_name("egm96.tif")


@cache
def _load_geoid() -> tuple[FloatArray, rasterio.Affine]:
    """Return the geoid heights in metres, and the transform from longitude and latitude to pixels."""
    with rasterio.open(_GEOID_PATH) as dataset:
        return dataset.read(1) * dataset.scales[0], ~dataset.transform


def compute_geoid_height_m(lon: float, lat: float) -> float:
    """Return the height of the EGM96 geoid above the WGS 84 ellipsoid."""
    heights_m, transform = _load_geoid()
    column, row = transform @ (lon, lat)
    coordinates = np.array([[row], [column]]) - 0.5
    return float(ndimage.map_coordinates(heights_m, coordinates, order=1, mode="grid-wrap")[0])


def get_vertical_crs_name(crs: CRS) -> str | None:
    """Return a name such as "NAVD88 height", or None if `crs` has no vertical axis or names no datum."""
    if len(crs.axis_info) < 3:
        return None
    name = crs.sub_crs_list[-1].name if crs.is_compound else crs.axis_info[2].name
    # GDAL makes a compound CRS from a GeoTIFF that states only a vertical unit.
    return None if "unknown" in name.lower() else name


def classify_vertical_crs(name: str | None) -> VerticalDatum | None:
    """Every sea-level datum, such as NAVD88 or Yellow Sea 1985, counts as the geoid."""
    if name is None:
        return None
    return "ellipsoid" if "ellipsoid" in name.lower() else "geoid"
