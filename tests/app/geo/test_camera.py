import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.synthetic_images import LAT, LON, compute_east_north_offset
from wiltwatch_app.geo.camera import Attitude, CameraPlacement
from wiltwatch_app.geo.lens import Lens
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.geo.terrain import Terrain

WIDE_LENS = Lens(
    focal_px=(667.0, 665.0), centre_offset_px=(-1, 4), distortion=(-0.267, 0.112, 0.0009, 0.0001, -0.033)
)
TOP, RIGHT, CENTRE = (500, 0), (1000, 333), (500, 333)


def make_camera(yaw=0, pitch=-90, roll=0, mount="gimbal", **fields):
    attitude = Attitude(yaw=yaw, pitch=pitch, roll=roll, mount=mount)
    defaults = {"width": 1000, "height": 666, "lon": LON, "lat": LAT, "height_m": 100}
    return CameraPlacement(**defaults | {"attitude": attitude, "lens": Lens(focal_px=(1000, 1000))} | fields)


@pytest.mark.parametrize(
    ("angles", "pixel", "expected"),
    [
        ({}, TOP, (0, 33.3)),
        ({}, RIGHT, (50, 0)),
        ({"yaw": 90}, TOP, (33.3, 0)),
        ({"yaw": 90}, RIGHT, (0, -50)),
        ({"yaw": 180, "pitch": -45}, CENTRE, (0, -100)),
        # Some enterprise cameras describe a plain nadir view in this way.
        ({"yaw": 180, "roll": 180}, TOP, (0, 33.3)),
        ({"mount": "airframe", "pitch": 0, "yaw": 90}, TOP, (33.3, 0)),
        ({"mount": "airframe", "pitch": 45}, CENTRE, (0, 100)),
        # A positive roll (right wing down) points the camera to the left.
        ({"mount": "airframe", "pitch": 0, "roll": 45}, CENTRE, (-100, 0)),
    ],
)
def test_locate_pixels_applies_attitude(angles, pixel, expected):
    assert compute_east_north_offset(*make_camera(**angles).locate_pixels(pixel).lonlat[0]) == pytest.approx(
        expected, abs=0.02
    )


def test_from_omega_phi_kappa_matches_scipy_rotation():
    right, up, back = Rotation.from_euler("XYZ", (12, -7, 130), degrees=True).as_matrix().T
    attitude = Attitude.from_omega_phi_kappa(12, -7, 130, grid_north=0)
    assert attitude.enu_rotation == pytest.approx(np.column_stack([-back, right, -up]))


def test_unproject_offsets_matches_opencv_at_corners():
    pixels = np.array([(0, 0), (1000, 666), (1000, 0), (250, 500)], float)
    forward, right, down = WIDE_LENS.unproject_offsets(pixels - CENTRE).T
    matrix = np.array([[667, 0, 499], [0, 665, 337], [0, 0, 1]], float)
    points = np.column_stack([right, down, forward])
    projected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, np.array(WIDE_LENS.distortion))[0]
    assert projected[:, 0] == pytest.approx(pixels, abs=0.1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_project_lonlat_inverts_locate_pixels_after_serialization(orientation):
    size = {"width": 666, "height": 1000} if orientation > 4 else {}
    placement = make_camera(
        40, -65, 3, lens=WIDE_LENS.model_copy(update={"orientation": orientation}), **size
    )
    pixels = np.random.default_rng(0).uniform(0, 666, (50, 2))
    restored = load_placement(placement.model_dump(mode="json"))
    assert restored.project_lonlat(placement.locate_pixels(pixels).lonlat) == pytest.approx(pixels, abs=0.1)


def test_project_lonlat_keeps_distant_points_outside_distorted_image():
    placement = make_camera(lens=WIDE_LENS)
    xs = placement.project_lonlat(
        placement.frame.convert_to_lonlat([(metres, 0) for metres in range(100, 600, 10)])
    )[:, 0]
    assert (xs > 1000).all()


def test_locate_pixels_and_footprint_exclude_shallow_rays():
    placement = make_camera(pitch=-22)
    positions = placement.locate_pixels([TOP, CENTRE])
    assert np.isnan([positions.lon[0], positions.accuracy_m[0]]).all()
    assert np.isfinite(positions.lonlat[1]).all()
    assert 250 < compute_east_north_offset(LON, placement.compute_footprint().bounds[3])[1] < 570


def test_locate_pixels_returns_first_terrain_intersection():
    east = np.arange(-200, 201, 2.0)
    # A slope that rises 1 in 2 eastwards, with a valley behind its crest at 80 m.
    depths = np.tile(np.where(east <= 80, 100 - east / 2, 150), (201, 1))
    placement = make_camera(
        yaw=90, pitch=-45, terrain=Terrain.from_depths(depths, (-200, -200), 2, error_m=3)
    )
    positions = placement.locate_pixels(CENTRE)
    assert compute_east_north_offset(*positions.lonlat[0]) == pytest.approx((200 / 3, 0), abs=0.1)
    assert placement.project_lonlat(positions.lonlat)[0] == pytest.approx(CENTRE, abs=1)


def test_locate_pixels_increases_error_radius_over_dem_nodata():
    depths = np.full((101, 101), 100.0)
    depths[:, 55:] = np.nan
    placement = make_camera(terrain=Terrain.from_depths(depths, (-100, -100), 2, error_m=3))
    data_accuracy_m, nodata_accuracy_m = placement.locate_pixels([(0, 333), RIGHT]).accuracy_m
    assert nodata_accuracy_m > 2 * data_accuracy_m
