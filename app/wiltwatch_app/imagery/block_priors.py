"""Conversion of the metadata of a block's photos to priors for its adjustment."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from wiltwatch_app.geo.camera import GPS_ERROR_M, Attitude
from wiltwatch_app.geo.camera_fix import MAX_RTK_ERROR_M
from wiltwatch_app.geo.camera_prior import CameraPrior
from wiltwatch_app.geo.lens import Lens, has_cropped_aspect_ratio
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.imagery.tie_point_store import PHOTO_FEATURE_PX
from wiltwatch_app.photogrammetry.registration.block import BlockPriors
from wiltwatch_app.photogrammetry.scene import SIGMAS_95, Indices

# The fraction of a GPS sigma that varies between photos, and the fraction that is common to a flight.
GPS_SIGMA_FRACTION = 0.75
# A barometric altitude is steady within a flight, but its datum changes between flights. An altitude from GPS
# alone can drift by tens of metres in a minute.
BAROMETRIC_SIGMA_M = 1.0
GPS_ALTITUDE_SIGMA_M = 20.0
ALTITUDE_DATUM_SIGMA_M = 100.0
MAX_FLIGHT_GAP_S = 180
MAX_TAKE_OFF_CHANGE_M = 10.0
# Tilt and yaw sigmas in degrees, by mount. A camera without recorded angles is assumed to point down.
ANGLE_SIGMAS = {"gimbal": (0.8, 3.0), "airframe": (3.0, 5.0), None: (8.0, 1000.0)}
COMMON_ANGLE_FRACTION = 0.4
NADIR = Attitude(yaw=0, pitch=-90)
# Sigmas of the relative focal length, the principal point and k1.
CALIBRATED_LENS_SIGMA = (0.003, 0.002, 0.002, 0.003)
NOMINAL_LENS_SIGMA = (0.02, 0.005, 0.005, 0.05)
UNKNOWN_FOCAL_LENS_SIGMA = (0.3, 0.005, 0.005, 0.05)
CROPPED_LENS_SIGMA = (0.3, 0.25, 0.25, 0.05)
DEFAULT_FOCAL_PER_DIAGONAL = 0.6
# A size that this few photos of a block have is taken to be the result of editing.
MAX_EDITED_PHOTO_COUNT = 2
# In the pixels of the image in which features are found.
TIE_SIGMA_PX = 0.7


def get_prior_lens(camera: CameraPrior) -> Lens:
    focal_px = DEFAULT_FOCAL_PER_DIAGONAL * math.hypot(camera.width, camera.height)
    return camera.lens or Lens(focal_px=(focal_px, focal_px))


def build_block_priors(cameras: Sequence[CameraPrior], frame: LocalFrame) -> BlockPriors:
    up_m = [camera.fix.altitude_m or camera.fix.height_m or 0.0 for camera in cameras]
    sigmas = np.array([_get_pose_sigmas(camera) for camera in cameras])
    lens_keys = [(camera.width, camera.height, camera.lens) for camera in cameras]
    photo_counts = Counter(lens_keys)
    lenses = list(photo_counts)
    largest_count = max(photo_counts.values())
    lens_sigmas = []
    for (width, height, lens), count in photo_counts.items():
        if has_cropped_aspect_ratio(width, height) or (
            count <= MAX_EDITED_PHOTO_COUNT and count < largest_count
        ):
            lens_sigmas.append(CROPPED_LENS_SIGMA)
        elif lens is None:
            lens_sigmas.append(UNKNOWN_FOCAL_LENS_SIGMA)
        else:
            lens_sigmas.append(CALIBRATED_LENS_SIGMA if lens.distortion else NOMINAL_LENS_SIGMA)
    return BlockPriors(
        position=np.column_stack([frame.convert_to_metres([camera.lonlat for camera in cameras]), up_m]),
        rotation=np.array([(camera.fix.attitude or NADIR).enu_rotation for camera in cameras]),
        pose_sigma=sigmas[:, 0],
        flight=_label_flights(cameras),
        flight_sigma=sigmas[:, 1],
        lens=np.array([lenses.index(key) for key in lens_keys]),
        distortion=np.array([(lens and lens.distortion) or (0.0,) * 5 for _, _, lens in lenses]),
        lens_sigma=np.array(lens_sigmas),
        image_sigma=np.array([_compute_image_sigma(camera) for camera in cameras]),
    )


def _compute_image_sigma(camera: CameraPrior) -> float:
    reduction = max(1, max(camera.width, camera.height) / PHOTO_FEATURE_PX)
    return TIE_SIGMA_PX * reduction / get_prior_lens(camera).focal_px[0]


def _get_pose_sigmas(camera: CameraPrior) -> tuple[list[float], list[float]]:
    """Return the six sigmas that are independent between photos, and the six that are common to a flight."""
    fix = camera.fix
    gps_error_m = fix.gps_error_m or GPS_ERROR_M
    shift_m = GPS_SIGMA_FRACTION * gps_error_m / SIGMAS_95
    if fix.altitude_m is not None and gps_error_m <= MAX_RTK_ERROR_M:
        up_m, datum_m = shift_m, shift_m
    else:
        gps_up_m = ALTITUDE_DATUM_SIGMA_M if fix.altitude_m is None else GPS_ALTITUDE_SIGMA_M
        up_m, datum_m = gps_up_m if fix.height_m is None else BAROMETRIC_SIGMA_M, ALTITUDE_DATUM_SIGMA_M
    tilt, yaw = np.radians(ANGLE_SIGMAS[fix.attitude.mount if fix.attitude else None])
    common_angles = [COMMON_ANGLE_FRACTION * angle for angle in (tilt, tilt, yaw)]
    return [shift_m, shift_m, up_m, tilt, tilt, yaw], [shift_m, shift_m, datum_m, *common_angles]


def _label_flights(cameras: Sequence[CameraPrior]) -> Indices:
    """Group the photos that share a vertical datum: close in time, and with one take-off elevation."""
    time_s = np.array([camera.taken_at.timestamp() if camera.taken_at else 0.0 for camera in cameras])
    altitude_m, height_m = np.array([(c.fix.altitude_m, c.fix.height_m) for c in cameras], np.float64).T
    labels = np.isnan(altitude_m).astype(np.intp)
    for values, max_gap in (
        (time_s, MAX_FLIGHT_GAP_S),
        (np.nan_to_num(altitude_m - height_m), MAX_TAKE_OFF_CHANGE_M),
    ):
        order = np.lexsort((values, labels))
        is_first = (np.diff(labels[order]) != 0) | (np.diff(values[order]) > max_gap)
        labels[order] = np.concatenate([[0], np.cumsum(is_first)])
    return np.asarray(labels)
