"""Registration with misleading metadata, on tie points computed from a generated flight's true poses."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from testing.flight_images import compute_true_slopes, intersect_mean_canopy
from testing.flight_simulation import HEIGHT, MOUNTAINS, TAKE_OFF_FRAME, WIDTH, simulate_flight
from testing.flight_tie_points import SimulatedTiePoints
from wiltwatch_app.geo.camera import Attitude
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.camera_prior import CameraPrior
from wiltwatch_app.imagery.registration import BlockPhoto, measure_placement
from wiltwatch_app.imagery.tie_point_store import FeatureRegion
from wiltwatch_models.core.source import Window

START_TIME = datetime(2026, 5, 1, tzinfo=UTC)
PIXELS = np.array([(0.2, 0.2), (0.5, 0.5), (0.8, 0.8), (0.2, 0.8)]) * (WIDTH, HEIGHT)


def replace_camera_fix(prior, **changes):
    return prior.model_copy(update={"fix": prior.fix.model_copy(update=changes)})


def start_second_flight(index, prior):
    if index < 7:
        return prior
    later_prior = prior.model_copy(update={"taken_at": prior.taken_at + timedelta(hours=2)})
    return replace_camera_fix(later_prior, height_m=prior.fix.height_m + 150)


def move_one_position(index, prior):
    return prior.model_copy(update={"lonlat": (prior.lonlat[0] + 4e-4 * (index == 3), prior.lonlat[1])})


CHANGES = {
    "second flight from a valley": start_second_flight,
    "height above the ground on a slope": lambda _, prior: replace_camera_fix(prior, height_m=100.0),
    "no height": lambda _, prior: replace_camera_fix(prior, height_m=None),
    "one position 36 m off": move_one_position,
    "yaw 25 degrees off": lambda _, prior: replace_camera_fix(
        prior, attitude=Attitude(yaw=prior.fix.attitude.yaw + 25, pitch=-90)
    ),
    "no focal length": lambda _, prior: prior.model_copy(update={"lens": None}),
}


@pytest.mark.parametrize("name", CHANGES)
def test_measure_placement_overrules_misleading_metadata(name):
    flight = simulate_flight(14, 3, replace(MOUNTAINS, relief_m=60))
    block = []
    for index, photo in enumerate(flight.photos):
        camera = photo.placement
        prior = CameraPrior(
            width=WIDTH,
            height=HEIGHT,
            lonlat=(camera.lon, camera.lat),
            fix=CameraFix(height_m=camera.height_m, attitude=camera.attitude),
            lens=camera.lens,
            taken_at=START_TIME + timedelta(seconds=2 * index),
        )
        region = FeatureRegion(str(index), Window(0, 0, WIDTH, HEIGHT), Path(), open_source=None)
        block.append(BlockPhoto(CHANGES[name](index, prior), region))
    load_ties = SimulatedTiePoints(flight, {str(index): photo for index, photo in enumerate(flight.photos)})

    for index in (3, 8):
        photo = flight.photos[index]
        positions = measure_placement(block[index], block, load_ties).locate_pixels(PIXELS)
        expected_m = intersect_mean_canopy(flight, photo, compute_true_slopes(photo, PIXELS))[:, :2]
        errors_m = np.linalg.norm(TAKE_OFF_FRAME.convert_to_metres(positions.lonlat) - expected_m, axis=1)
        assert np.median(errors_m) <= 4
        assert (errors_m <= positions.accuracy_m).all()
