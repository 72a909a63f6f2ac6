"""Registration of a block: from pairwise matches to measured poses and tie point positions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wiltwatch_app.photogrammetry.registration.adjustment import (
    POINT_DAMPING,
    Adjustment,
    adjust_block,
    compute_prior_residuals,
)
from wiltwatch_app.photogrammetry.registration.block import (
    LENS_SIZE,
    POSE_SIZE,
    BlockPriors,
    BlockState,
    Observations,
    compute_flight_medians,
)
from wiltwatch_app.photogrammetry.registration.initialization import (
    correct_quarter_turns,
    estimate_initial_points,
    estimate_initial_state,
)
from wiltwatch_app.photogrammetry.registration.reprojection import (
    compute_point_covariance,
    reproject_points,
    triangulate_points,
)
from wiltwatch_app.photogrammetry.scene import Flags, Floats, Indices, renumber_labels

INITIAL_MATCHES_PER_PAIR = 24
ADJUSTED_MATCHES_PER_PAIR = 24
SURFACE_MATCHES_PER_PAIR = 120
MIN_HEIGHT_M = 5.0
MAX_INLIER_SIGMAS = 3.0
MIN_INLIER_COUNT = 10
MIN_INLIER_FRACTION = 0.5
# The largest sigma, as a fraction of the range, of a usable tie point's height and of a photo's scale.
MAX_POINT_SIGMA = 0.05
MAX_SCALE_SIGMA = 0.2


@dataclass(frozen=True)
class BlockSolution:
    state: BlockState
    is_measured: Flags  # (N,) whether tie points determine the camera's pose and its distance to them
    pose_sigma: Floats  # (N, 3) horizontal position, direction of the central ray, rotation about that ray
    scale_sigma: Floats  # (N,) relative, of the camera's height above its tie points
    up_correction_m: Floats  # (N,) of the recorded altitude, within the datum of the camera's flight
    component: Indices  # (N,) equal for cameras that tie points connect
    points: Floats  # (T, 3) the tie points of measured cameras
    point_component: Indices  # (T,)


def register_block(priors: BlockPriors, observations: Observations, matches: Indices) -> BlockSolution | None:
    """Measure the cameras of a block, or return None if none can be measured.

    Args:
        priors: The recorded poses and lenses.
        observations: The matched image features, each once. Their `track` is ignored.
        matches: (K, 2) indices into `observations`, with the lower camera index first.
    """
    observations = replace(observations, track=_label_components(matches, len(observations)))
    matches = matches[_is_consistent_track(observations)[observations.track[matches[:, 0]]]]
    if not len(matches):
        return None
    initial_matches = _sample_matches(observations, matches, INITIAL_MATCHES_PER_PAIR)
    priors = correct_quarter_turns(priors, observations, initial_matches)
    state, height_m = estimate_initial_state(priors, observations, initial_matches)
    # Photos without a baseline give a height of zero.
    matches = matches[(height_m[observations.camera[matches]] > MIN_HEIGHT_M).all(axis=1)]
    if not len(matches):
        return None
    sample = _select_tracks(observations, _sample_matches(observations, matches, ADJUSTED_MATCHES_PER_PAIR))
    adjustment = adjust_block(priors, sample, state, estimate_initial_points(state, height_m, sample))
    state = adjustment.state

    scale_sigma, height_m = _estimate_scale_sigma(priors, sample, adjustment)
    is_measured = scale_sigma < MAX_SCALE_SIGMA
    matches = matches[is_measured[observations.camera[matches]].all(axis=1)]
    if not len(matches):
        return None
    component = _label_components(observations.camera[matches], len(priors))
    tied = _select_tracks(observations, _sample_matches(observations, matches, SURFACE_MATCHES_PER_PAIR))
    points = triangulate_points(priors, state, tied, estimate_initial_points(state, height_m, tied))
    is_usable = _is_usable_point(priors, state, tied, points)
    is_measured &= np.bincount(tied.camera, is_usable[tied.track], len(priors)) >= MIN_INLIER_COUNT
    point_component = np.empty(len(points), np.intp)
    point_component[tied.track] = component[tied.camera]
    up_m = compute_prior_residuals(priors, state)[:, 2]
    return BlockSolution(
        state=state,
        is_measured=is_measured,
        pose_sigma=_estimate_pose_sigma(priors, adjustment),
        scale_sigma=scale_sigma,
        up_correction_m=up_m - compute_flight_medians(up_m, priors.flight),
        component=component,
        points=points[is_usable],
        point_component=point_component[is_usable],
    )


def _label_components(edges: Indices, node_count: int) -> Indices:
    adjacency = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(node_count, node_count))
    return np.asarray(connected_components(adjacency, directed=False)[1], np.intp)


def _is_consistent_track(observations: Observations) -> Flags:
    """Return a (T,) mask of the tracks that have at most one observation in each camera."""
    camera_count = observations.camera.max(initial=0) + 1
    distinct_tracks = np.unique(observations.track * camera_count + observations.camera) // camera_count
    return np.asarray(np.bincount(distinct_tracks) == np.bincount(observations.track))


def _sample_matches(observations: Observations, matches: Indices, max_count: int) -> Indices:
    """Return up to `max_count` matches of each camera pair.

    Tracks in three or more photos have priority, because only they carry the scale from pair to pair.
    """
    sizes = np.bincount(observations.track)
    priority = (sizes > 2) / 2 + np.random.default_rng(0).random(len(sizes))
    pair = observations.camera[matches] @ [observations.camera.max() + 1, 1]
    order = np.lexsort((-priority[observations.track[matches[:, 0]]], pair))
    rank = np.arange(len(order)) - np.searchsorted(pair[order], pair[order])
    return np.asarray(matches[order[rank < max_count]])


def _select_tracks(observations: Observations, matches: Indices) -> Observations:
    """Return all observations of the tracks that `matches` belong to, with consecutive track labels."""
    selected = observations[np.isin(observations.track, observations.track[matches[:, 0]])]
    return replace(selected, track=renumber_labels(selected.track))


def _is_usable_point(
    priors: BlockPriors, state: BlockState, observations: Observations, points: Floats
) -> Flags:
    """Return a (T,) mask of the `points` that fit all their observations and have enough parallax."""
    errors = reproject_points(priors, state, observations, points)
    covariance = compute_point_covariance(observations, errors.point_jacobian, errors.range_m, POINT_DAMPING)
    depth_m = state.position[observations.camera, 2] - points[observations.track, 2]
    is_precise = np.sqrt(covariance[observations.track, 2, 2]) < MAX_POINT_SIGMA * depth_m
    return np.asarray(np.bincount(observations.track, ~is_precise | (errors.error > MAX_INLIER_SIGMAS)) == 0)


def _estimate_scale_sigma(
    priors: BlockPriors, observations: Observations, adjustment: Adjustment
) -> tuple[Floats, Floats]:
    """Return the (N,) relative sigma of each camera's height above its tie points, and that height in metres.

    The sigma is infinite for a camera whose tie points do not fit.
    """
    state, points = adjustment.state, adjustment.points
    is_inlier = reproject_points(priors, state, observations, points).error < MAX_INLIER_SIGMAS
    is_usable = _is_usable_point(priors, state, observations, points)
    scale_sigma, height_m = np.full(len(priors), np.inf), np.full(len(priors), MIN_HEIGHT_M)
    for camera in np.unique(observations.camera).tolist():
        rows = observations.camera == camera
        tracks = observations.track[rows][is_usable[observations.track[rows]]]
        if len(tracks) < MIN_INLIER_COUNT or is_inlier[rows].mean() < MIN_INLIER_FRACTION:
            continue
        height_m[camera] = state.position[camera, 2] - points[tracks, 2].mean()
        derivative = -adjustment.point_sensitivity[tracks, 2].mean(axis=0) / height_m[camera]
        derivative[POSE_SIZE * camera + 2] += 1 / height_m[camera]
        scale_sigma[camera] = np.sqrt(derivative @ adjustment.covariance @ derivative)
    return scale_sigma, height_m


def _estimate_pose_sigma(priors: BlockPriors, adjustment: Adjustment) -> Floats:
    """Return `BlockSolution.pose_sigma`. The central ray depends on both rotation and principal point."""
    sigma = np.empty((len(priors), 3))
    for camera, (forward, right, down) in enumerate(adjustment.state.rotation.mT):
        pose, centre = POSE_SIZE * camera, POSE_SIZE * len(priors) + LENS_SIZE * priors.lens[camera] + 1
        derivative = np.zeros((5, len(adjustment.covariance)))
        derivative[:2, pose : pose + 2] = np.eye(2)
        derivative[2:, pose + 3 : pose + 6] = down, -right, forward
        derivative[2:4, centre : centre + 2] = -np.eye(2)
        variance = np.diag(derivative @ adjustment.covariance @ derivative.T)
        sigma[camera] = np.sqrt([variance[:2].max(), variance[2:4].max(), variance[4]])
    return sigma
