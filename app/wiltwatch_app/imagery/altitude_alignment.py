"""Conversion of a camera's altitude to the vertical datum of an elevation model, with its error bound."""

import math
from typing import NamedTuple

import numpy as np

from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.vertical_datum import VerticalDatum, compute_geoid_height_m
from wiltwatch_app.imagery.elevation import ElevationSource
from wiltwatch_models.core.messages import Message

# Each constant named `ERROR` is a 95% bound.
_FLIGHT_MODEL_ERROR_M = 3.0
# A sea-level datum differs from EGM96 by a metre or two.
_GEOID_ERROR_M = 2.0
# A fine model of another origin usually describes the bare ground, with the crowns above it.
_FINE_MODEL_ERROR_M = 15.0
_PUBLIC_MODEL_ERROR_M = 30.0
_NON_RTK_ERROR_RATIO = 0.15
# The weather changes a barometric altitude by this much.
_BAROMETRIC_ERROR_M = 100.0
_TAKE_OFF_TOLERANCE_M = 10.0
_TAKE_OFF_RADIUS_M = 3000.0
_LEVEL_GROUND_TOLERANCE_M = 3.0


class AlignedAltitude(NamedTuple):
    altitude_m: float
    """In the vertical datum of the model."""
    error_m: float
    """The error bound of `altitude_m` minus a height of the model."""
    is_shifted: bool = False
    note: Message | None = None


def align_altitude(
    altitude_m: float, fix: CameraFix, frame: LocalFrame, source: ElevationSource, ground_m: float
) -> AlignedAltitude:
    """Convert the `altitude_m` of `fix` to the datum of `source`, whose median height in view is `ground_m`.

    An RTK altitude changes only by the geoid height. Any other may also be shifted to fit the model.
    """
    offsets_m = _list_datum_offsets_m(fix, source, compute_geoid_height_m(frame.lon, frame.lat))
    if fix.is_rtk_altitude:
        return _align_rtk_altitude([altitude_m + offset_m for offset_m in offsets_m], fix, frame, source)
    return _align_approximate_altitude(altitude_m + offsets_m[0], fix, frame, source, ground_m)


def _list_datum_offsets_m(fix: CameraFix, source: ElevationSource, geoid_height_m: float) -> list[float]:
    """Return the most probable offset from the datum of `fix` to that of `source`, then any alternative."""
    model, datum_heights_m = source.model, {"ellipsoid": 0.0, "geoid": geoid_height_m}
    # GNSS measures from the ellipsoid, while EXIF defines an altitude as above sea level.
    altitude_datums: list[VerticalDatum] = ["ellipsoid", "geoid"] if fix.is_rtk_altitude else ["geoid"]
    offsets_m = []
    for altitude_datum in [fix.altitude_datum] if fix.altitude_datum else altitude_datums:
        model_datums = ["geoid", "ellipsoid"] if model.is_coarse else [altitude_datum, "geoid"]
        offsets_m += [
            datum_heights_m[altitude_datum] - datum_heights_m[model_datum]
            for model_datum in ([model.vertical_datum] if model.vertical_datum else model_datums)
        ]
    return list(dict.fromkeys(offsets_m))[:2]


def _align_rtk_altitude(
    altitudes_m: list[float], fix: CameraFix, frame: LocalFrame, source: ElevationSource
) -> AlignedAltitude:
    """Select one of `altitudes_m`, the conversions under each possible pair of datums."""
    model, altitude_m = source.model, altitudes_m[0]
    if model.is_coarse:
        error_m = _PUBLIC_MODEL_ERROR_M
    elif source.is_office_wide:
        error_m = _FINE_MODEL_ERROR_M
    else:
        error_m = _FLIGHT_MODEL_ERROR_M + (_GEOID_ERROR_M if model.vertical_datum else 0)
    spread_m = max(altitudes_m) - min(altitudes_m)
    if spread_m <= _TAKE_OFF_TOLERANCE_M:
        return AlignedAltitude(altitude_m, error_m)
    # Ground at exactly the take-off level under another datum is evidence for that datum.
    nadir_ground_m = source.sample_heights_m(np.array([(frame.lon, frame.lat)]))[0]
    level_altitude_m = nadir_ground_m + (math.nan if fix.height_m is None else fix.height_m)
    level_altitudes_m = [
        candidate_m
        for candidate_m in altitudes_m
        if abs(candidate_m - level_altitude_m) <= _LEVEL_GROUND_TOLERANCE_M
    ]
    if level_altitudes_m:
        is_doubtful = altitude_m not in level_altitudes_m
    elif model.is_coarse or model.vertical_datum:
        is_doubtful = fix.altitude_datum is None
    else:
        is_doubtful = source.is_office_wide
    if not is_doubtful:
        return AlignedAltitude(altitude_m, error_m)
    # Nearly every coarse model is above the geoid, which outweighs that evidence.
    if level_altitudes_m and not (model.is_coarse and fix.altitude_datum):
        altitude_m = level_altitudes_m[0]
    note = Message(
        "vertical_datum_unknown",
        t"{model.name} and the photo's altitude may count from levels that are {spread_m:.0f} m apart: sea "
        t"level and the ellipsoid. State the vertical datum of the model, or of the position list.",
    )
    return AlignedAltitude(altitude_m, error_m + spread_m, note=note)


def _align_approximate_altitude(
    altitude_m: float, fix: CameraFix, frame: LocalFrame, source: ElevationSource, ground_m: float
) -> AlignedAltitude:
    """Shift `altitude_m` if it implies a take-off point far outside the range of heights of `source`."""
    model = source.model
    shift_m, relief_m = 0.0, 0.0
    if fix.height_m is not None:
        lowest_m, highest_m = _compute_take_off_range_m(frame, source, ground_m)
        take_off_m = altitude_m - fix.height_m
        excess_m = min(max(take_off_m, lowest_m), highest_m) - take_off_m
        shift_m, relief_m = excess_m if abs(excess_m) > _TAKE_OFF_TOLERANCE_M else 0.0, highest_m - lowest_m
    height_m = altitude_m + shift_m - ground_m
    if model.is_coarse or model.vertical_datum or source.is_office_wide:
        # The model does not share the altitude's error, so the ground may instead be level with take-off.
        disagreement_m = abs(height_m - (fix.height_m or height_m))
        error_m = max(_PUBLIC_MODEL_ERROR_M, min(disagreement_m, _BAROMETRIC_ERROR_M))
    else:
        error_m = max(_FLIGHT_MODEL_ERROR_M, _NON_RTK_ERROR_RATIO * height_m)
    if not shift_m:
        return AlignedAltitude(altitude_m, error_m)
    note = Message(
        "altitude_shifted",
        t"The photo's altitude disagrees with {model.name}, and was moved {shift_m:+.0f} m to fit it.",
    )
    # Either the take-off point is outside the model, or the offset is real and take-off is at any height.
    error_m = max(error_m, min(max(abs(shift_m), relief_m), height_m))
    return AlignedAltitude(altitude_m + shift_m, error_m, is_shifted=True, note=note)


def _compute_take_off_range_m(
    frame: LocalFrame, source: ElevationSource, ground_m: float
) -> tuple[float, float]:
    """Return the range of heights of `source`: near the camera only, for a model that may span a province."""
    if not source.model.is_coarse:
        return source.model.lowest_m, source.model.highest_m
    axis_m = np.linspace(-_TAKE_OFF_RADIUS_M, _TAKE_OFF_RADIUS_M, 61)
    offsets_m = np.stack(np.meshgrid(axis_m, axis_m), axis=-1)
    heights_m = np.append(source.sample_heights_m(frame.convert_to_lonlat(offsets_m)), ground_m)
    return float(np.nanmin(heights_m)), float(np.nanmax(heights_m))
