"""Parsing of the camera's position and altitude reference from EXIF and XMP tags."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from PIL.ExifTags import GPS

from wiltwatch_app.geo.camera_fix import MAX_RTK_ERROR_M
from wiltwatch_app.geo.vertical_datum import VerticalDatum
from wiltwatch_app.imagery.exif import parse_exif_number, parse_exif_text
from wiltwatch_app.imagery.xmp import Xmp

_SAME_COORDINATE_DEGREES = 1e-3
# DJI's `RtkFlag` is 16 for a single-point solution, 32 to 49 for a float one and 50 for a fixed one.
_MIN_DIFFERENTIAL_RTK_FLAG = 32
_GEOID_CS_PATTERN = re.compile(r"ortho|geoid|egm|msl|epsg:5|epsg:3855", re.IGNORECASE)


class _Axis(NamedTuple):
    value_tag: GPS
    hemisphere_tag: GPS
    signed_xmp_names: tuple[str, ...]


_AXES = (
    _Axis(
        GPS.GPSLongitude,
        GPS.GPSLongitudeRef,
        (
            "drone-dji:GpsLongitude",
            "drone-dji:GpsLongtitude",  # The misspelling is DJI's.
            "drone:GpsLongitude",
            "drone:GpsLongtitude",
            "drone-skydio:Longitude",
            "sensefly:Longitude",
        ),
    ),
    _Axis(
        GPS.GPSLatitude,
        GPS.GPSLatitudeRef,
        ("drone-dji:GpsLatitude", "drone:GpsLatitude", "drone-skydio:Latitude", "sensefly:Latitude"),
    ),
)
_SIGN_BY_HEMISPHERE = {"N": 1, "E": 1, "S": -1, "W": -1}


class GpsPosition(NamedTuple):
    lonlat: tuple[float, float] | None
    missing_hemisphere_tags: tuple[str, ...] = ()
    """The EXIF tags whose absence leaves the sign of a recorded coordinate unknown."""


def parse_gps_position(gps_ifd: Mapping[int, Any], xmp: Xmp) -> GpsPosition:
    lon, lat = degrees = [_parse_coordinate(axis, gps_ifd, xmp) for axis in _AXES]
    if lon is None or lat is None:
        unsigned_axes = [axis for axis, value in zip(_AXES, degrees, strict=True) if value is None]
        return GpsPosition(None, tuple(axis.hemisphere_tag.name for axis in unsigned_axes))
    # Receivers without a fix write 0, 0.
    return GpsPosition((lon, lat) if (lon or lat) and abs(lon) <= 180 and abs(lat) < 90 else None)


def _parse_coordinate(axis: _Axis, gps_ifd: Mapping[int, Any], xmp: Xmp) -> float | None:
    """Return signed degrees, 0 if the coordinate is not recorded, or None if its hemisphere is unknown."""
    # XMP's copy of an EXIF coordinate has the form "36,12.5N" or "36,12,30N".
    xmp_text = xmp.get_text(f"exif:{axis.value_tag.name}") or ""
    degrees = _sum_sexagesimal(gps_ifd.get(axis.value_tag, ())) or _sum_sexagesimal(
        tuple(re.findall(r"-?[\d.]+", xmp_text))
    )
    hemispheres = (
        parse_exif_text(gps_ifd.get(axis.hemisphere_tag)),
        xmp_text[-1:],
        xmp.get_text(f"exif:{axis.hemisphere_tag.name}") or "",
    )
    sign = next(filter(None, (_SIGN_BY_HEMISPHERE.get(text[:1].upper()) for text in hemispheres)), None)
    signed_degrees = xmp.get_number(*axis.signed_xmp_names) or 0.0
    if degrees <= 0:
        return degrees or signed_degrees
    # Software that loses a hemisphere writes north and east, so a negative copy of the value decides.
    if abs(degrees + signed_degrees) < _SAME_COORDINATE_DEGREES and signed_degrees < 0:
        return -degrees
    return math.copysign(degrees, sign or signed_degrees) if sign or signed_degrees else None


def _sum_sexagesimal(parts: Any) -> float:
    numbers = [parse_exif_number(part) for part in (parts if isinstance(parts, tuple) else (parts,))[:3]]
    degrees = sum(abs(number) / 60.0**index for index, number in enumerate(numbers))
    return math.copysign(degrees, numbers[0]) if numbers else 0.0


def parse_altitude_reference(xmp: Xmp) -> tuple[VerticalDatum | None, bool]:
    """Return the altitude's datum, or None if it is barometric or not stated, and whether it is from RTK."""
    altitude_type = (xmp.get_text("drone-dji:AltitudeType", "drone:AltitudeType") or "").lower()
    gps_status = (xmp.get_text("drone-dji:GpsStatus", "drone:GpsStatus") or "rtk").lower()
    rtk_flag = xmp.get_number("drone-dji:RtkFlag", "drone:RtkFlag")
    if altitude_type == "pressurealt":
        return None, False
    if altitude_type == "gpsfusionalt":
        return "ellipsoid", False
    if rtk_flag:
        return "ellipsoid", rtk_flag >= _MIN_DIFFERENTIAL_RTK_FLAG
    # Some aircraft with no RTK receiver also write "RtkAlt", but with the `GpsStatus` "Invalid".
    if altitude_type == "rtkalt" and gps_status == "rtk" and rtk_flag is None:
        return "ellipsoid", True
    sigma_m = xmp.get_number("Camera:GPSZAccuracy", "Camera:GPSXYAccuracy") or math.inf
    is_rtk, vertical_cs = 2.5 * sigma_m <= MAX_RTK_ERROR_M, xmp.get_text("Camera:VertCS") or ""
    if "ellips" in vertical_cs.lower():
        return "ellipsoid", is_rtk
    return "geoid" if _GEOID_CS_PATTERN.search(vertical_cs) else None, is_rtk
