"""Measurement of a photo's pose and ground surface from the photos around it.

The result depends only on the set of photos, not on their order or on which of them were measured before.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shapely
from scipy.spatial.transform import Rotation

from wiltwatch_app.geo.camera import Attitude, CameraPlacement
from wiltwatch_app.geo.camera_prior import CameraPrior
from wiltwatch_app.geo.lens import Lens
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.geo.terrain import Terrain
from wiltwatch_app.imagery.block_priors import build_block_priors, get_prior_lens
from wiltwatch_app.imagery.tie_point_store import FeatureRegion, load_tie_pixels
from wiltwatch_app.photogrammetry.registration.block import BlockPriors, Observations
from wiltwatch_app.photogrammetry.registration.neighbourhood import select_block_pairs
from wiltwatch_app.photogrammetry.registration.solver import MIN_HEIGHT_M, BlockSolution, register_block
from wiltwatch_app.photogrammetry.registration.surface import Surface, fit_surface
from wiltwatch_app.photogrammetry.scene import SIGMAS_95, Floats, Indices, split_indices_by_group

GRID_CELLS = 32
MAX_GRID_RADIUS_M = 3000.0
# 95% of a one-dimensional Gaussian error lies within this many sigmas.
LINEAR_SIGMAS_95 = 1.96
MIN_DEPRESSION = math.radians(20)

LoadTiePixels = Callable[[FeatureRegion, FeatureRegion], Floats]


@dataclass(frozen=True)
class BlockPhoto:
    camera: CameraPrior
    region: FeatureRegion


def measure_placement(
    photo: BlockPhoto, block: Sequence[BlockPhoto], load_ties: LoadTiePixels = load_tie_pixels
) -> MeasuredPlacement | None:
    """Measure `photo`, a member of `block`. Return None unless tie points determine its pose and scale."""
    photos = tuple(sorted(block, key=lambda member: member.region.key))
    index, (frame, priors, solution) = photos.index(photo), _solve_block(photos, load_ties)
    if solution is None or not solution.is_measured[index]:
        return None
    position, fix = solution.state.position[index], photo.camera.fix
    points = solution.points[solution.point_component == solution.component[index]] - position
    lon, lat = frame.convert_to_lonlat(position[:2])[0]
    position_error_m, pointing_error, roll_error = SIGMAS_95 * solution.pose_sigma[index]
    camera = CameraPlacement(
        width=photo.camera.width,
        height=photo.camera.height,
        lon=lon,
        lat=lat,
        height_m=-np.median(points[:, 2]),
        altitude_m=None if fix.altitude_m is None else fix.altitude_m + solution.up_correction_m[index],
        attitude=_convert_to_attitude(solution.state.rotation[index]),
        lens=_correct_lens(get_prior_lens(photo.camera), solution.state.lens_correction[priors.lens[index]]),
        gps_error_m=position_error_m,
    )
    if camera.attitude.depression < MIN_DEPRESSION:
        return None
    terrain, depth_errors = _sample_surface(camera, fit_surface(points), solution.scale_sigma[index])
    return MeasuredPlacement(
        **{name: value for name, value in camera if name != "kind"}
        | {"terrain": terrain, "height_m": _compute_mean_depth_m(camera, terrain, depth_errors)},
        depth_errors=depth_errors,
        pointing_error=pointing_error,
        roll_error=roll_error,
    )


# All photos of a small flight have the same block.
@lru_cache(4)
def _solve_block(
    photos: tuple[BlockPhoto, ...], load_ties: LoadTiePixels
) -> tuple[LocalFrame, BlockPriors, BlockSolution | None]:
    frame = LocalFrame(*photos[0].camera.lonlat)
    priors = build_block_priors([photo.camera for photo in photos], frame)
    pairs = select_block_pairs(priors.position[:, :2])
    ties = [np.empty((0, 4))] * len(pairs)
    # Concurrent workers need mostly the same pairs. In random order, each finds the others' in the cache.
    for index in random.sample(range(len(pairs)), len(pairs)):
        ties[index] = load_ties(photos[pairs[index, 0]].region, photos[pairs[index, 1]].region)
    if not any(map(len, ties)):
        return frame, priors, None
    return frame, priors, register_block(priors, *_build_observations(photos, pairs, ties))


def _build_observations(
    photos: Sequence[BlockPhoto], pairs: Indices, ties: Sequence[Floats]
) -> tuple[Observations, Indices]:
    """Return the distinct features in `ties`, and the (K, 2) indices of each tie point's features."""
    cameras = np.repeat(pairs, [len(pixels) for pixels in ties], axis=0).ravel()
    pixels = np.concatenate(ties).reshape(-1, 2)
    _, pixel_ids = np.unique(pixels @ [1, 1j], return_inverse=True)
    _, first_rows, matches = np.unique(
        pixel_ids * len(photos) + cameras, return_index=True, return_inverse=True
    )
    cameras, pixels = cameras[first_rows], pixels[first_rows]
    image_points, directions = np.empty((len(pixels), 2)), np.empty((len(pixels), 3))
    for photo, rows in zip(photos, split_indices_by_group(cameras, len(photos)), strict=True):
        lens, offsets_px = (
            get_prior_lens(photo.camera),
            pixels[rows] - (photo.camera.width / 2, photo.camera.height / 2),
        )
        image_points[rows], directions[rows] = (
            lens.normalize_offsets(offsets_px),
            lens.unproject_offsets(offsets_px),
        )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return Observations(cameras, np.arange(len(cameras)), image_points, directions), matches.reshape(-1, 2)


def _convert_to_attitude(enu_rotation: Floats) -> Attitude:
    """Invert `Attitude.enu_rotation`, with airframe angles, which have no singularity at nadir."""
    ned_rotation = Rotation.from_matrix(enu_rotation[[1, 0, 2]] * [[1], [1], [-1]])
    yaw, pitch, roll = (ned_rotation * Rotation.from_euler("Y", 90, degrees=True)).as_euler(
        "ZYX", degrees=True
    )
    return Attitude(yaw=yaw, pitch=pitch, roll=roll, mount="airframe")


def _correct_lens(lens: Lens, correction: Floats) -> Lens:
    log_focal, centre_x, centre_y, k1_change = correction.tolist()
    (focal_x, focal_y), (offset_x, offset_y) = lens.focal_px, lens.centre_offset_px
    k1, k2, p1, p2, k3 = lens.distortion or (0.0,) * 5
    return Lens(
        focal_px=(focal_x * math.exp(log_focal), focal_y * math.exp(log_focal)),
        centre_offset_px=(offset_x + centre_x * focal_x, offset_y + centre_y * focal_y),
        distortion=(k1 + k1_change, k2, p1, p2, k3),
        orientation=lens.orientation,
    )


def _sample_surface(camera: CameraPlacement, surface: Surface, scale_sigma: float) -> tuple[Terrain, Terrain]:
    """Return the depth of `surface` below `camera`, and its error bound, on a grid over the footprint."""
    slopes = np.vstack([camera.compute_ray_slopes(shapely.get_coordinates(camera.ground_region)), (0, 0)])
    max_depth_m = camera.height_m
    # The first pass finds the greatest depth in view, which bounds the footprint.
    for cell_count in (8, GRID_CELLS):
        offsets_m = np.clip(1.1 * slopes * max_depth_m, -MAX_GRID_RADIUS_M, MAX_GRID_RADIUS_M)
        south_west_m, span_m = offsets_m.min(axis=0), np.ptp(offsets_m, axis=0)
        cell_m = float(span_m.max()) / cell_count
        nodes = np.stack(np.meshgrid(*(np.arange(0, side + cell_m, cell_m) for side in span_m)), axis=-1)
        up_m, sigma_m = surface.predict_heights(nodes.reshape(-1, 2) + south_west_m)
        depths_m = np.maximum(-up_m, MIN_HEIGHT_M)
        max_depth_m = float(depths_m.max())
    scale_error_m = LINEAR_SIGMAS_95 * scale_sigma * float(np.median(depths_m))
    terrain, depth_errors = (
        Terrain.from_depths(grid.reshape(nodes.shape[:2]), tuple(south_west_m), cell_m, scale_error_m)
        for grid in (depths_m, LINEAR_SIGMAS_95 * sigma_m)
    )
    return terrain, depth_errors


def _compute_mean_depth_m(camera: CameraPlacement, terrain: Terrain, depth_errors: Terrain) -> float:
    """Return the mean depth of the ground in view, weighted towards the parts that are measured best."""
    fractions = np.linspace(0.1, 0.9, 7)
    pixels = np.dstack(np.meshgrid(fractions * camera.width, fractions * camera.height)).reshape(-1, 2)
    slopes = camera.compute_ray_slopes(pixels)
    slopes = slopes[np.isfinite(slopes).all(axis=1)]
    depths_m = terrain.intersect_rays(slopes)
    return float(np.average(depths_m, weights=depth_errors.sample_depth(slopes * depths_m[:, None]) ** -4))
