"""Parsing of a photo's EXIF and XMP tags: capture time, camera pose and lens."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from PIL.ExifTags import GPS, Base

from wiltwatch_app.geo.camera import Attitude
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.lens import ORIENTATIONS, Lens
from wiltwatch_app.imagery.exif import ExifData, parse_exif_number, parse_exif_text
from wiltwatch_app.imagery.gps_tags import parse_altitude_reference, parse_gps_position
from wiltwatch_app.imagery.xmp import Xmp

_FILM_DIAGONAL_MM = math.hypot(36, 24)
_FISHEYE_THRESHOLD_MM = 14
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_DJI_RTK_FIXED = 50
_RTK_ERROR_M = 0.5

_DUAL_CAMERA_MODEL_PATTERN = re.compile(
    r"Z?H\d\d[TN]|M\d+TD?|XT[2S]?|MAVIC2-ENTERPRISE-(ADVANCED|DUAL)|FC2403|XT709|XL7(09|26)"
)
_OTHER_THERMAL_SIZES = (("FC2403", (640, 480)), ("XT2", (336, 256)))
# One-inch sensors are 3:2, except in DJI's FC9 series. These cameras can crop theirs to 4:3.
_FOUR_BY_THREE_ONE_INCH_MODELS = ("FC9",)
_CROPPING_ONE_INCH_MODELS = ("FC6310", "FC6510", "DSC-RX", "XT705")

_ANGLES = ("Yaw", "Pitch", "Roll")
# The XMP names of yaw, pitch and roll, and the mount that they describe. Newer Autel cameras use DJI's names
# under `drone`. Parrot writes both its own and `Camera` angles.
_ATTITUDE_TAGS: tuple[tuple[list[str], Literal["gimbal", "airframe"]], ...] = (
    ([f"drone-dji:Gimbal{angle}Degree" for angle in _ANGLES], "gimbal"),
    ([f"drone:Gimbal{angle}Degree" for angle in _ANGLES], "gimbal"),
    ([f"drone-parrot:Camera{angle}Degree" for angle in _ANGLES], "gimbal"),
    ([f"drone-skydio:CameraOrientationNED/{angle}" for angle in _ANGLES], "gimbal"),
    ([f"Camera:{angle}" for angle in _ANGLES], "airframe"),
    (["sensefly:Heading", "sensefly:PitchAngle", "sensefly:RollAngle"], "airframe"),
)


@dataclass(frozen=True)
class PhotoTags:
    orientation: int = 1
    taken_at: datetime | None = None
    fix: CameraFix = field(default_factory=CameraFix)
    missing_hemisphere_tags: tuple[str, ...] = ()
    lens: Lens | None = None
    sensor_orientation: int | None = 1
    """The EXIF orientation from the sensor to the upright image, or None if unknown."""
    is_fisheye: bool = False
    is_thermal: bool = False
    band_names: tuple[str, ...] = ()
    """The spectral bands that the camera states, such as ("Red", "Green", "NIR")."""


def parse_tags(
    exif: ExifData, stored_size: tuple[int, int], *, applies_orientation: bool = True
) -> PhotoTags:
    """Interpret `exif`. `applies_orientation` is whether the reader rotates pixels by the Orientation tag."""
    xmp, orientation = exif.xmp, exif.image_ifd.get(Base.Orientation, 1)
    orientation = orientation if applies_orientation and orientation in ORIENTATIONS else 1
    sensor_orientation = _infer_sensor_orientation(stored_size, orientation)
    film_mm = parse_exif_number(exif.exif_ifd.get(Base.FocalLengthIn35mmFilm))
    is_fisheye = 0 < film_mm < _FISHEYE_THRESHOLD_MM or xmp.get_text("Camera:ModelType") == "fisheye"
    lens = None if is_fisheye else _parse_lens(max(stored_size), min(stored_size), exif)
    position = parse_gps_position(exif.gps_ifd, xmp)
    return PhotoTags(
        orientation=orientation,
        taken_at=_parse_capture_time(exif),
        fix=_parse_fix(position.lonlat, exif.gps_ifd, xmp),
        missing_hemisphere_tags=position.missing_hemisphere_tags,
        lens=lens and lens.model_copy(update={"orientation": sensor_orientation or 1}),
        sensor_orientation=sensor_orientation,
        is_fisheye=is_fisheye,
        is_thermal=_is_thermal_image(exif, stored_size),
        band_names=parse_band_names(exif),
    )


def parse_band_names(exif: ExifData) -> tuple[str, ...]:
    return tuple(exif.xmp.get_items("Camera:BandName", "drone-dji:BandName"))


def _infer_sensor_orientation(stored_size: tuple[int, int], orientation: int) -> int | None:
    """Sensors are landscape, so a portrait `stored_size` means that the pixels were rotated after capture."""
    if stored_size[0] >= stored_size[1]:
        return orientation
    return 1 if ORIENTATIONS[orientation][0] else None


def _is_thermal_image(exif: ExifData, stored_size: tuple[int, int]) -> bool:
    source = (
        exif.xmp.get_text("drone-dji:ImageSource", "drone:ImageSource", "drone-skydio:CameraSource") or ""
    )
    # A dual camera writes one model name for all its lenses. Only its thermal sensor has these proportions.
    has_thermal_size = (
        abs(max(stored_size) / min(stored_size) - 5 / 4) < 0.01
        or (exif.camera_model, stored_size) in _OTHER_THERMAL_SIZES
    )
    return (
        source.lower().startswith(("infrared", "thermal"))
        or exif.xmp.get_text("Camera:TlinearGain") is not None
        or "LWIR" in map(str.upper, parse_band_names(exif))
        or exif.camera_model == "FLIR"
        or (has_thermal_size and bool(_DUAL_CAMERA_MODEL_PATTERN.fullmatch(exif.camera_model)))
    )


def _parse_capture_time(exif: ExifData) -> datetime | None:
    """Return the capture time in UTC, or None. A missing offset is read as UTC: only the date matters."""
    local_time = parse_exif_text(exif.exif_ifd.get(Base.DateTimeOriginal)).replace(":", "-", 2)
    utc_offset = parse_exif_text(exif.exif_ifd.get(Base.OffsetTimeOriginal)).strip(" :")
    try:
        time = datetime.fromisoformat(
            local_time + utc_offset or exif.xmp.get_text("exif:DateTimeOriginal") or ""
        )
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except ValueError, OverflowError:
        return None


def _parse_fix(lonlat: tuple[float, float] | None, gps: Mapping[int, Any], xmp: Xmp) -> CameraFix:
    is_below_sea_level = gps.get(GPS.GPSAltitudeRef) in (1, b"\x01")
    altitude_m = xmp.get_number(
        "drone-dji:AbsoluteAltitude", "drone:AbsoluteAltitude", "drone-skydio:AbsoluteAltitude"
    ) or parse_exif_number(gps.get(GPS.GPSAltitude)) * (-1 if is_below_sea_level else 1)
    stated_error_m = xmp.get_number("Camera:GPSXYAccuracy")
    is_rtk = xmp.get_number("drone-dji:RtkFlag", "drone:RtkFlag") == _DJI_RTK_FIXED
    altitude_datum, is_rtk_altitude = parse_altitude_reference(xmp)
    return CameraFix(
        lonlat=lonlat,
        altitude_m=altitude_m if altitude_m and -500 < altitude_m < 9000 else None,
        altitude_datum=altitude_datum,
        is_rtk_altitude=is_rtk_altitude,
        height_m=xmp.get_number(
            "drone-dji:RelativeAltitude",
            "drone:RelativeAltitude",
            "drone-skydio:RelativeAltitude",
            "Camera:AboveGroundAltitude",
            "sensefly:Height",
        ),
        attitude=_parse_attitude(xmp),
        gps_error_m=_RTK_ERROR_M if is_rtk else stated_error_m and max(2.5 * stated_error_m, _RTK_ERROR_M),
    )


def _parse_attitude(xmp: Xmp) -> Attitude | None:
    for names, mount in _ATTITUDE_TAGS:
        yaw, pitch, roll = map(xmp.get_number, names)
        # Cameras that cannot read their gimbal write three zeros.
        if yaw is not None and pitch is not None and (yaw or pitch or roll):
            attitude = Attitude(yaw=yaw, pitch=pitch, roll=roll or 0, mount=mount)
            return attitude.compare_with_airframe(
                xmp.get_number("drone-dji:FlightYawDegree", "drone:FlightYawDegree")
            )
    return None


def _parse_lens(width: int, height: int, exif: ExifData) -> Lens | None:
    """Return the lens model, or None if unknown. `width` and `height` are pixels along the sensor's axes."""
    exif_ifd, xmp = exif.exif_ifd, exif.xmp
    if parse_exif_number(exif_ifd.get(Base.DigitalZoomRatio)) > 1.01:
        # Manufacturers differ on whether the focal length includes the digital zoom.
        return None
    # Cameras keep their full-size calibration tags when a photo is resized.
    calibrated_width = 2 * (xmp.get_number("drone-dji:CalibratedOpticalCenterX") or 0)
    full_width = calibrated_width or parse_exif_number(exif_ifd.get(Base.ExifImageWidth))
    scale = width / full_width if full_width > 0 else 1.0
    film_mm, focal_mm = (
        parse_exif_number(exif_ifd.get(Base.FocalLengthIn35mmFilm)),
        parse_exif_number(exif_ifd.get(Base.FocalLength)),
    )
    nominal_px = convert_film_focal_to_px(width, height, film_mm, focal_mm, exif.camera_model)
    nominal_px = nominal_px or _compute_plane_focal_px(exif_ifd, full_width or width) * scale
    if calibrated_width > 0:
        nominal_px = (xmp.get_number("drone-dji:CalibratedFocalLength") or 0) * scale or nominal_px
    calibrated_lens = _parse_dewarp_lens(xmp, scale)
    # A calibrated focal length far from the nominal one refers to an image size that the tags no longer
    # record.
    if calibrated_lens and (nominal_px <= 0 or 0.8 < calibrated_lens.focal_px[0] / nominal_px < 1.25):
        return calibrated_lens
    return Lens(focal_px=(nominal_px, nominal_px)) if nominal_px > 0 else None


def _parse_dewarp_lens(xmp: Xmp, scale: float) -> Lens | None:
    if xmp.get_number("drone-dji:DewarpFlag") == 1:
        return None
    values = [
        parse_exif_number(value)
        for value in (xmp.get_text("drone-dji:DewarpData") or "").rpartition(";")[2].split(",")
    ]
    if len(values) != 9 or min(values[:2]) <= 0:
        return None
    fx, fy, cx, cy, k1, k2, p1, p2, k3 = values
    return Lens(
        focal_px=(fx * scale, fy * scale),
        centre_offset_px=(cx * scale, cy * scale),
        distortion=(k1, k2, p1, p2, k3),
    )


def convert_film_focal_to_px(
    width: int, height: int, film_mm: float, focal_mm: float = 0, camera_model: str = ""
) -> float:
    """Convert the 35 mm equivalent focal length `film_mm` to pixels, or return 0 if it is unknown.

    `film_mm` refers to the full sensor's diagonal, even when the photo is a crop of the sensor.
    """
    if film_mm <= 0:
        return 0.0
    diagonal_mm = _FILM_DIAGONAL_MM * focal_mm / film_mm
    is_full_4_by_3 = camera_model.startswith(_FOUR_BY_THREE_ONE_INCH_MODELS) or (
        abs(width / height - 4 / 3) < 0.01 and not camera_model.startswith(_CROPPING_ONE_INCH_MODELS)
    )
    # Sensors from APS-C up, and most one-inch sensors, are 3:2. The rest are 4:3.
    is_3_by_2 = (
        (15 < diagonal_mm < 17 and not is_full_4_by_3)
        or diagonal_mm > 25
        or abs(width / height - 3 / 2) < 0.01
    )
    aspect = 3 / 2 if is_3_by_2 else 4 / 3
    sensor_width_px = max(width, height * aspect)
    return film_mm / _FILM_DIAGONAL_MM * math.hypot(sensor_width_px, sensor_width_px / aspect)


def _compute_plane_focal_px(exif_ifd: Mapping[int, Any], full_width: float) -> float:
    unit_mm = _MM_PER_RESOLUTION_UNIT.get(
        int(parse_exif_number(exif_ifd.get(Base.FocalPlaneResolutionUnit))) or 2, 0
    )
    px_per_mm = parse_exif_number(exif_ifd.get(Base.FocalPlaneXResolution)) / unit_mm if unit_mm else 0
    # Editors do not update this tag when resizing, and the implied sensor width is then implausibly small.
    is_plausible = px_per_mm > 0 and 4 < full_width / px_per_mm < 60
    return parse_exif_number(exif_ifd.get(Base.FocalLength)) * px_per_mm if is_plausible else 0.0
