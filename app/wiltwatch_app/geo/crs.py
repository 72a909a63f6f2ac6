"""Parsing and validation of coordinate reference systems from user input and from files."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from pyproj import CRS, Transformer
from pyproj.aoi import AreaOfUse
from pyproj.crs import BoundCRS
from pyproj.crs.coordinate_operation import ToWGS84Transformation
from pyproj.exceptions import ProjError

from wiltwatch_app.core.errors import InvalidInputError

# Beijing 1954 and Xian 1980 have no published transformation to WGS 84, but are known to lie this close to
# it.
_CHINESE_DATUM_SHIFT_M = 150.0
_CHINESE_DATUM_SEMI_MAJOR_AXES_M = (6378245, 6378140)
UNKNOWN_DATUM_SHIFT_M = 1000.0
# PROJ has no route from TWD67 to WGS 84: EPSG:15487 is defined only between two map grids. This geocentric
# translation agrees with it within about 2 m. `_TWD67_ERROR_M` also covers that operation's own error.
_TWD67_TRANSLATION_M = (-752, -358, -179)
_TWD67_ERROR_M = 15.0
_TWD67_DATUM_PATTERN = re.compile(r"Taiwan.Datum.1967|TWD.?(19)?67")
# Transverse Mercator zones are at most 6 degrees wide.
_ZONE_HALF_WIDTH_DEGREES = 3
# Forestry offices often keep using one zone beyond its boundary.
_AREA_OF_USE_MARGIN_DEGREES = 5

# Web Mercator is often written with the grid "@null", which is built in.
_FILE_REFERENCE_PATTERN = re.compile(
    r"grids\s*=(?!@null[\s\"])|\b(init|file|model)\s*=|PARAMETERFILE|GEOIDMODEL", re.IGNORECASE
)


def parse_crs(code: str) -> CRS:
    """Parse a user's EPSG or ESRI `code`. PROJ strings are rejected, since they can reference files."""
    match = re.fullmatch(r"\s*(?:(EPSG|ESRI)\s*:?\s*)?([0-9]{4,6})\s*", code, re.IGNORECASE)
    if match is None:
        raise InvalidInputError("crs_not_a_code", t"crs must be a code such as EPSG:4527, not {code!r}.")
    crs = f"{(match[1] or 'EPSG').upper()}:{match[2]}"
    try:
        get_wgs84_transformer(crs)
    except ProjError as error:
        raise InvalidInputError("crs_unknown", t"crs {crs} is not a known map coordinate system.") from error
    return CRS.from_user_input(crs)


@lru_cache(maxsize=64)
def get_wgs84_transformer(crs: str) -> Transformer:
    """Return a transformer from `crs` (easting first) to longitude and latitude.

    Raises `ProjError` if `crs` references a file, or is not a projected or geographic CRS of the Earth.
    """
    if _FILE_REFERENCE_PATTERN.search(crs):
        raise ProjError("the coordinate system refers to another file")
    horizontal_crs = CRS.from_user_input(crs).to_2d()
    if not (horizontal_crs.is_projected or horizontal_crs.is_geographic):
        raise ProjError("the coordinate system is neither projected nor geographic")
    if _is_twd67(horizontal_crs) and not horizontal_crs.is_bound:
        shift = ToWGS84Transformation(horizontal_crs.geodetic_crs, *_TWD67_TRANSLATION_M)
        horizontal_crs = BoundCRS(horizontal_crs, 4326, shift)
    return Transformer.from_crs(horizontal_crs, 4326, always_xy=True)


def _is_twd67(crs: CRS) -> bool:
    return bool(crs.datum and _TWD67_DATUM_PATTERN.search(crs.datum.name))


def estimate_datum_error_m(crs: str, x: float, y: float) -> float:
    """Return the error, in metres, of the datum transformation from `crs` to WGS 84 at (`x`, `y`)."""
    transformer = get_wgs84_transformer(crs)
    semi_major_axis_m = _load_crs(crs).get_geod().a  # type: ignore[union-attr]
    # Modern datums (CGCS2000, ETRS89, NAD83) share this ellipsoid and agree to a metre or two.
    if semi_major_axis_m == 6378137:
        return 0.0
    if _is_twd67(_load_crs(crs)):
        return _TWD67_ERROR_M
    transformer.transform(x, y)
    accuracy_m = transformer.accuracy
    if accuracy_m < 0:
        with suppress(ProjError):
            accuracy_m = transformer.get_last_used_operation().accuracy
    if accuracy_m >= 0:
        return accuracy_m
    # A file that states its own shift to WGS 84 states no accuracy for it.
    is_near_wgs84 = semi_major_axis_m in _CHINESE_DATUM_SEMI_MAJOR_AXES_M or _load_crs(crs).is_bound
    return _CHINESE_DATUM_SHIFT_M if is_near_wgs84 else UNKNOWN_DATUM_SHIFT_M


@lru_cache(maxsize=64)
def _load_crs(crs: str) -> CRS:
    return CRS.from_user_input(crs)


@lru_cache(maxsize=64)
def _find_area_of_use(crs: str) -> AreaOfUse | None:
    """Return the area of use, which the WKT in a file omits: that of the matching code, or of the zone."""
    parsed_crs = _load_crs(crs)
    parsed_crs = ((parsed_crs.is_bound and parsed_crs.source_crs) or parsed_crs).to_2d()
    if not parsed_crs.area_of_use and (code := parsed_crs.to_authority(min_confidence=90)):
        parsed_crs = CRS.from_authority(*code)
    projection = parsed_crs.coordinate_operation
    if (
        parsed_crs.area_of_use
        or not projection
        or not projection.method_name.startswith("Transverse Mercator")
    ):
        return AreaOfUse(*parsed_crs.area_of_use.bounds) if parsed_crs.area_of_use else None
    meridian = next(float(parameter.value) for parameter in projection.params if parameter.code == "8802")
    return AreaOfUse(meridian - _ZONE_HALF_WIDTH_DEGREES, -90, meridian + _ZONE_HALF_WIDTH_DEGREES, 90)


def are_degrees_in_projected_crs(crs: str, coordinates: ArrayLike) -> bool:
    """Return whether `crs` is projected although all (N, 2) `coordinates` are in the range of degrees."""
    return bool(_load_crs(crs).is_projected and np.abs(np.asarray(coordinates, float)).max() <= 180)


def get_grid_unit_m(crs: str) -> float | None:
    """Return the size in metres of a unit of the projected `crs`, or None if `crs` is geographic."""
    return _load_crs(crs).axis_info[0].unit_conversion_factor if _load_crs(crs).is_projected else None


def is_north_first(crs: str) -> bool:
    """Return whether `crs` defines X as the northing, as Gauss-Kruger grids do."""
    return _load_crs(crs).is_projected and _load_crs(crs).axis_info[0].direction == "north"


def is_in_area_of_use(crs: str, lon: float, lat: float) -> bool:
    """Return whether (`lon`, `lat`) is in or near the area of use of `crs`, to detect a wrong `crs`."""
    if not (abs(lon) <= 360 and abs(lat) < 90):
        return False
    area = _find_area_of_use(crs)
    if area is None:
        return True
    west, span = area.west - _AREA_OF_USE_MARGIN_DEGREES, (area.east - area.west) % 360 or 360
    return bool(
        (lon - west) % 360 <= span + 2 * _AREA_OF_USE_MARGIN_DEGREES
        and area.south - _AREA_OF_USE_MARGIN_DEGREES <= lat <= area.north + _AREA_OF_USE_MARGIN_DEGREES
    )
