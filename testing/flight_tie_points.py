"""Tie points of a simulated flight, computed from its true poses without rendering any image."""

from collections.abc import Mapping

import numpy as np

from testing.flight_simulation import FOCAL_PX, HEIGHT, TREE_HEIGHTS_M, WIDTH, Flight, SimulatedPhoto
from wiltwatch_app.imagery.tie_point_store import FeatureRegion
from wiltwatch_app.photogrammetry.scene import Floats

# About 200 features for two consecutive photos, as SIFT finds in a canopy.
FEATURE_SPACING_M = 7.0
SEARCH_RADIUS_M = 100.0
# Half a pixel at the size at which features are found.
NOISE_PX = 4.0


class SimulatedTiePoints:
    """A replacement for `load_tie_pixels`. The features are the nodes of a grid on the canopy."""

    def __init__(self, flight: Flight, photos_by_key: Mapping[str, SimulatedPhoto]) -> None:
        self.flight, self.photos_by_key = flight, photos_by_key

    def __call__(self, a: FeatureRegion, b: FeatureRegion) -> Floats:
        photos = self.photos_by_key[a.key], self.photos_by_key[b.key]
        radius = round(SEARCH_RADIUS_M / FEATURE_SPACING_M)
        nodes = np.indices((2 * radius, 2 * radius)).reshape(2, -1).T - radius
        positions = (nodes + photos[0].true_position[:2] // FEATURE_SPACING_M) * FEATURE_SPACING_M
        crown_m = np.mean(TREE_HEIGHTS_M) + 3 * _hash_positions(positions)[:, 0]
        points = np.column_stack([positions, self.flight.terrain.compute_elevation(positions) + crown_m])
        pixels = np.hstack([_project_points(photo, points) for photo in photos])
        return np.asarray(pixels[((pixels > 0) & (pixels < (WIDTH, HEIGHT) * 2)).all(axis=1)])


def _hash_positions(positions: Floats) -> Floats:
    """Return (N, 2) noise of unit variance that depends only on `positions`, so that all pairs agree."""
    return np.asarray(np.sqrt(2) * np.sin(positions @ [[127.1, 269.5], [311.7, 183.3]]))


def _project_points(photo: SimulatedPhoto, points: Floats) -> Floats:
    east, north, up = (points - photo.true_position).T
    forward, right, down = (np.column_stack([north, east, -up]) @ photo.to_north_east_down).T
    pixels = np.column_stack([right, down]) * (FOCAL_PX / forward)[:, None] + (WIDTH / 2, HEIGHT / 2)
    return np.asarray(pixels + NOISE_PX * _hash_positions(pixels))
