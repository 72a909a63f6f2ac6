"""Renders a simulated flight's images: the sample forest projected onto the terrain, from each true pose."""

from collections.abc import Iterator

import cv2
import numpy as np

from testing.flight_simulation import FOCAL_PX, HEIGHT, TREE_HEIGHTS_M, WIDTH, Flight, SimulatedPhoto
from wiltwatch_app.photogrammetry.scene import Floats
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_models.core.source import Pixels

IMAGE_SIZE = (684, 456)
MIN_GSD_M = 0.2
# Rays are intersected with the terrain on a grid with this spacing.
GRID_SPACING_PX = 12
# Crowns rise this far above the mean canopy height, and gaps fall as far below it.
CANOPY_RELIEF_M = 5.0
CANOPY_STEP_COUNT = 21
CROWN_BLUR_M = 1.2


def render_flight_images(flight: Flight, seed: int) -> Iterator[Pixels]:
    """Yield a downscaled image for each photo. Wilted crowns are omitted: only the canopy is needed.

    The canopy has a height at each texture pixel, so crowns show parallax and hide what is behind them.
    """
    cameras = np.array([photo.true_position for photo in flight.photos])
    clearance_m = float(np.max(cameras[:, 2] - flight.terrain.compute_elevation(cameras[:, :2])))
    margin_m, gsd_m = 1.3 * clearance_m, max(MIN_GSD_M, clearance_m / IMAGE_SIZE[0])
    extent_m = cameras[:, :2].max(axis=0) + 2 * margin_m
    width, height = (extent_m / gsd_m).astype(int).tolist()
    forest = draw_forest(width, height, wilted=0, gsd_m=gsd_m, seed=seed).pixels
    # Crowns are brighter than the gaps between them.
    brightness = cv2.GaussianBlur(forest[..., 1].astype(np.float32), (0, 0), CROWN_BLUR_M / gsd_m)
    canopy_m = CANOPY_RELIEF_M * np.tanh((brightness - brightness.mean()) / brightness.std() / 2)
    grid_size = np.floor_divide(IMAGE_SIZE, GRID_SPACING_PX)
    # The grid extends one node beyond each edge, because `cv2.resize` does not extrapolate.
    nodes = np.dstack(np.meshgrid(*(np.arange(-1, count + 1) + 0.5 for count in grid_size)))
    pixels = nodes * (WIDTH, HEIGHT) / grid_size
    for photo in flight.photos:
        slopes = compute_true_slopes(photo, pixels)
        ground = _upsample_grid((intersect_mean_canopy(flight, photo, slopes)[..., :2] + margin_m) / gsd_m)
        texels_per_metre = _upsample_grid(slopes / gsd_m)
        hit_m = np.full(ground.shape[:2], -CANOPY_RELIEF_M, np.float32)
        for level_m in np.linspace(-CANOPY_RELIEF_M, CANOPY_RELIEF_M, CANOPY_STEP_COUNT).tolist():
            surface_m = _sample_texture(canopy_m, ground - level_m * texels_per_metre)
            step_m = 2 * CANOPY_RELIEF_M / (CANOPY_STEP_COUNT - 1)
            hit_m = np.where(surface_m >= level_m, np.minimum(surface_m, level_m + step_m), hit_m)
        yield np.asarray(_sample_texture(forest, ground - hit_m[..., None] * texels_per_metre), np.uint8)


def compute_true_slopes(photo: SimulatedPhoto, pixels: Floats) -> Floats:
    """Return the metres east and north per metre down of the rays through (..., 2) full-size `pixels`."""
    directions = np.insert(pixels - (WIDTH / 2, HEIGHT / 2), 0, FOCAL_PX, axis=-1)
    north, east, down = np.moveaxis(directions @ photo.to_north_east_down.T, -1, 0)
    return np.stack([east / down, north / down], axis=-1)


def intersect_mean_canopy(flight: Flight, photo: SimulatedPhoto, slopes: Floats) -> Floats:
    """Return the (..., 3) points at which the rays with (..., 2) `slopes` reach the mean canopy height."""
    depth_m = np.zeros(slopes.shape[:-1])
    for _ in range(30):
        ground_m = flight.terrain.compute_elevation(photo.true_position[:2] + slopes * depth_m[..., None])
        depth_m += 0.6 * (photo.true_position[2] - ground_m - np.mean(TREE_HEIGHTS_M) - depth_m)
    return photo.true_position + np.insert(slopes, 2, -1, axis=-1) * depth_m[..., None]


def _upsample_grid(grid: Floats) -> np.ndarray:
    upsampled = cv2.resize(grid.astype(np.float32), None, fx=GRID_SPACING_PX, fy=GRID_SPACING_PX)
    return upsampled[GRID_SPACING_PX:-GRID_SPACING_PX, GRID_SPACING_PX:-GRID_SPACING_PX]


def _sample_texture(texture: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    return cv2.remap(texture, coordinates[..., 0], coordinates[..., 1], cv2.INTER_LINEAR)
