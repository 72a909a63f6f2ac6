"""Simulates a survey flight over hills: the boxes that a detector would report, and the ground truth."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from wiltwatch_app.geo.camera import Attitude, CameraPlacement
from wiltwatch_app.geo.lens import Lens
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.photogrammetry.scene import Floats, Indices

WIDTH, HEIGHT, FOCAL_PX = 5472, 3648, 3650.0
# 80% forward and 70% side overlap over the take-off point.
PHOTO_SPACING_M, LINE_SPACING_M = 20.0, 45.0
MIN_SPACING_M = 4.0
TREE_HEIGHTS_M = (6.0, 18.0)
TAKE_OFF_FRAME = LocalFrame(120.6, 36.2)


@dataclass(frozen=True)
class FlightConditions:
    trees_per_ha: float = 15.0
    terrain_amplitude_m: float = 25.0
    terrain_wavelengths_m: tuple[float, float] = (220.0, 500.0)
    altitude_m: float = 100.0
    """Above the take-off point, or above the terrain if `follows_terrain`."""
    follows_terrain: bool = False
    relief_m: float = 0.0
    """If set, the terrain flown over is scaled to this range, with take-off from its highest point."""
    gps_sigma_m: float = 3.0
    yaw_sigma_deg: float = 3.0
    tilt_sigma_deg: float = 1.0
    box_sigma_m: float = 0.25
    miss_rate: float = 0.0
    false_positives_per_photo: float = 0.0


# The take-off point is halfway between valleys and ridges that are up to 300 m apart in elevation.
MOUNTAINS = FlightConditions(
    terrain_amplitude_m=150, terrain_wavelengths_m=(900, 1600), follows_terrain=True, gps_sigma_m=1.5
)


@dataclass(frozen=True)
class SimulatedPhoto:
    """A photo's recorded (noisy) georeference, its true pose and its detections."""

    placement: CameraPlacement
    true_position: Floats  # metres east, north and up from the take-off point
    to_north_east_down: Floats  # true rotation from the forward, right, down frame
    boxes: Floats  # (N, 4)
    tree_indices: Indices  # (N,) the true tree of each box, or -1 for a false positive


@dataclass(frozen=True)
class SinusoidalTerrain:
    """Terrain whose elevation is the sum of three sine waves."""

    wave_vectors: Floats  # (2, 3) radians a metre, east and north
    phase: Floats
    amplitude_m: Floats
    offset_m: float = 0.0

    def compute_elevation(self, positions: Floats) -> Floats:
        return np.asarray(
            np.sin(positions @ self.wave_vectors + self.phase) @ self.amplitude_m + self.offset_m
        )


@dataclass(frozen=True)
class Flight:
    terrain: SinusoidalTerrain
    crowns: Floats  # (T, 3)
    photos: list[SimulatedPhoto]


@dataclass(frozen=True)
class LinkingScore:
    """Linking error rates, as fractions of the `tree_count` trees that were detected."""

    tree_count: int
    split_rate: float  # with detections in more than one group
    merge_rate: float  # sharing a group with another tree


def simulate_flight(photo_count: int, seed: int, conditions: FlightConditions) -> Flight:
    """Simulate a flight in parallel lines of alternating direction over a roughly square area."""
    rng = np.random.default_rng(seed)
    photos_per_line = round(np.sqrt(photo_count * LINE_SPACING_M / PHOTO_SPACING_M))
    line_indices, step_indices = np.divmod(np.arange(photo_count), photos_per_line)
    along_track_indices = np.where(line_indices % 2, photos_per_line - 1 - step_indices, step_indices)
    camera_positions = np.column_stack(
        [
            line_indices * LINE_SPACING_M,
            along_track_indices * PHOTO_SPACING_M,
            np.full(photo_count, conditions.altitude_m),
        ]
    )
    camera_positions += rng.normal(0, 0.7, camera_positions.shape)
    positions = _sample_tree_positions(rng, camera_positions[:, :2].max(axis=0), conditions)
    bearing, wavelength_m = rng.uniform(0, np.pi, 3), rng.uniform(*conditions.terrain_wavelengths_m, 3)
    wave_vectors = 2 * np.pi / wavelength_m * np.array([np.cos(bearing), np.sin(bearing)])
    terrain = SinusoidalTerrain(
        wave_vectors, rng.uniform(0, 2 * np.pi, 3), conditions.terrain_amplitude_m * np.array([0.5, 0.3, 0.2])
    )
    if conditions.relief_m:
        elevations_m = terrain.compute_elevation(camera_positions[:, :2])
        scale = conditions.relief_m / np.ptp(elevations_m)
        terrain = replace(
            terrain, amplitude_m=scale * terrain.amplitude_m, offset_m=-scale * elevations_m.max()
        )
    if conditions.follows_terrain:
        camera_positions[:, 2] += terrain.compute_elevation(camera_positions[:, :2])
    crowns = np.column_stack(
        [positions, terrain.compute_elevation(positions) + rng.uniform(*TREE_HEIGHTS_M, len(positions))]
    )
    radii = rng.uniform(1.2, 2.0, len(crowns))
    nearby_trees = KDTree(crowns[:, :2]).query_ball_point(
        camera_positions[:, :2], 1.5 * conditions.altitude_m + conditions.relief_m, return_sorted=True
    )
    return Flight(
        terrain,
        crowns,
        [
            _simulate_photo(
                rng,
                camera_position,
                180.0 * (line_index % 2),
                crowns,
                radii,
                np.array(nearby_indices, np.intp),
                conditions,
            )
            for camera_position, line_index, nearby_indices in zip(
                camera_positions, line_indices, nearby_trees, strict=True
            )
        ],
    )


def score_linking(true_tree_indices: Indices, group_indices: Indices) -> LinkingScore:
    """Compare the group assigned to each detection with its true tree."""
    trees, groups = np.unique(
        np.column_stack([true_tree_indices, group_indices])[true_tree_indices >= 0], axis=0
    ).T
    observed_count = len(np.unique(trees))
    merged_trees = np.unique(trees[np.bincount(groups)[groups] > 1])
    return LinkingScore(
        observed_count,
        float((np.bincount(trees) > 1).sum() / observed_count),
        len(merged_trees) / observed_count,
    )


def _sample_tree_positions(rng: np.random.Generator, extent: Floats, conditions: FlightConditions) -> Floats:
    """Return (T, 2) tree positions in metres. Half are `MIN_SPACING_M` from another: the disease clusters."""
    low, high = np.full(2, -40.0), extent + 40
    tree_count = max(2, round(np.prod(high - low) / 1e4 * conditions.trees_per_ha))
    positions = rng.uniform(low, high, (tree_count // 2, 2))
    for _ in range(2):
        bearing = rng.uniform(0, 2 * np.pi, tree_count // 4)
        offsets = MIN_SPACING_M * np.column_stack([np.cos(bearing), np.sin(bearing)])
        positions = np.vstack(
            [positions, positions[rng.integers(len(positions), size=len(offsets))] + offsets]
        )
    too_close_indices = KDTree(positions).query_pairs(MIN_SPACING_M - 1e-6, output_type="ndarray")[:, 1]
    return np.delete(positions, too_close_indices, axis=0)


def _simulate_photo(
    rng: np.random.Generator,
    camera_position: Floats,
    heading_deg: float,
    crowns: Floats,
    radii: Floats,
    tree_indices: Indices,
    conditions: FlightConditions,
) -> SimulatedPhoto:
    recorded_angles_deg = np.array([heading_deg, -90.0, 0.0])
    tilt_sigma_deg = conditions.tilt_sigma_deg
    attitude_error = Rotation.from_rotvec(
        rng.normal(0, [tilt_sigma_deg, tilt_sigma_deg, conditions.yaw_sigma_deg]), degrees=True
    )
    true_rotation = attitude_error * Rotation.from_euler("ZYX", recorded_angles_deg, degrees=True)

    east, north, up = (
        crowns[tree_indices] - camera_position + rng.normal(0, conditions.box_sigma_m, (len(tree_indices), 3))
    ).T
    forward, right, down = (np.column_stack([north, east, -up]) @ true_rotation.as_matrix()).T
    centres = np.column_stack([right, down]) * (FOCAL_PX / forward)[:, None] + [WIDTH / 2, HEIGHT / 2]
    half_sizes = radii[tree_indices] * FOCAL_PX / forward * rng.normal(1, 0.08, len(tree_indices))
    is_detected = ((centres > 0) & (centres < [WIDTH, HEIGHT])).all(axis=1)
    is_detected &= rng.random(len(tree_indices)) >= conditions.miss_rate

    false_positive_count = rng.poisson(conditions.false_positives_per_photo)
    centres = np.vstack([centres[is_detected], rng.uniform(0, [WIDTH, HEIGHT], (false_positive_count, 2))])
    half_sizes = np.concatenate([half_sizes[is_detected], rng.uniform(45, 80, false_positive_count)])[:, None]
    boxes = np.clip(np.hstack([centres - half_sizes, centres + half_sizes]), 0, [WIDTH, HEIGHT] * 2)
    recorded_position = camera_position + rng.normal(0, conditions.gps_sigma_m, 3)
    lon, lat = TAKE_OFF_FRAME.convert_to_lonlat(recorded_position[:2])[0]
    placement = CameraPlacement(
        width=WIDTH,
        height=HEIGHT,
        lon=lon,
        lat=lat,
        height_m=recorded_position[2],
        attitude=Attitude(yaw=heading_deg, pitch=-90),
        lens=Lens(focal_px=(FOCAL_PX, FOCAL_PX)),
    )
    return SimulatedPhoto(
        placement,
        camera_position,
        true_rotation.as_matrix(),
        boxes,
        np.concatenate([tree_indices[is_detected], np.full(false_positive_count, -1)]),
    )
