"""Resection: rematching each frame against the crowns triangulated from the other frames.

Pairwise matching can confuse a crown with its neighbour. A crown triangulated from several frames also has a
height, which removes most of the ambiguity.
"""

import numpy as np
import shapely
from scipy.spatial import KDTree

from wiltwatch_app.photogrammetry.beam_search import MatchCandidates, run_beam_search
from wiltwatch_app.photogrammetry.bundle_adjustment import Poses
from wiltwatch_app.photogrammetry.intersection import (
    compute_height_prior,
    compute_ray_costs,
    compute_ray_precision,
    minimize_quadratic_costs,
)
from wiltwatch_app.photogrammetry.pair_matching import DETECTION_ODDS
from wiltwatch_app.photogrammetry.scene import (
    MAX_DAYS_APART,
    Floats,
    Frames,
    Indices,
    Rays,
    compute_size_similarity,
    split_indices_by_group,
    sum_by_group,
)
from wiltwatch_app.photogrammetry.tracks import (
    build_tracks,
    compute_day_spans,
    compute_ray_weight,
    estimate_clutter_density,
)

CANDIDATE_COUNT = 16
MOSAIC_MARGIN_M = 2.0
MIN_RELIABLE_RAY_COUNT = 3
MIN_CERTAINTY = 0.8


def rematch_rays(frames: Frames, rays: Rays, track: Indices, poses: Poses, pose_prior: Floats) -> Indices:
    """Assign each ray to the track whose other rays it fits best, and return the new (N,) track labels.

    `pose_prior` is the (F, 6, 6) covariance of each pose estimated without its detections.
    """
    size = np.bincount(track)
    multi_view = np.flatnonzero(size > 1)
    if not len(multi_view):
        return track
    corrected = poses.correct_rays(rays)
    ray_cost = compute_ray_costs(corrected, compute_ray_precision(corrected, poses.covariance))
    costs = sum_by_group(track, ray_cost, len(size))
    height_cost = compute_height_prior(frames, corrected, track).cost
    points = minimize_quadratic_costs(costs + height_cost)[0]
    kd_tree = KDTree(points[multi_view, :2])
    ray_size = np.column_stack(
        [np.nan_to_num(corrected.compute_log_radius(points[track])), corrected.is_complete]
    )
    sizes = sum_by_group(track, ray_size, len(size))
    first_day, last_day = compute_day_spans(frames, rays, track)
    density = estimate_clutter_density(frames, rays, track)

    choice = np.full(len(rays), -1, np.intp)
    for frame, rows in enumerate(split_indices_by_group(rays.frame, len(frames))):
        if not len(rows):
            continue
        frame_rays, day = corrected[rows], frames.day[frame]
        nearby = _find_visible_points(frames, frame, frame_rays, kd_tree)
        nearby_tracks = multi_view[nearby]
        day_span = np.fmax(last_day[nearby_tracks], day) - np.fmin(first_day[nearby_tracks], day)
        nearby = nearby[~(day_span > MAX_DAYS_APART)]
        tracks = multi_view[nearby]
        membership = (tracks[:, None] == track[rows]).astype(np.float64)
        other_count = size[tracks] - membership.sum(axis=1)
        cost = costs[tracks] - (membership @ ray_cost[rows].reshape(-1, 16)).reshape(-1, 4, 4)
        cost = cost * compute_ray_weight(other_count)[:, None, None] + height_cost[tracks]
        total, complete_count = (sizes[tracks] - membership @ ray_size[rows]).T
        log_size = total / np.where(complete_count > 0, complete_count, np.nan)
        tracks, other_count, cost, log_size = (
            array[other_count > 1] for array in (tracks, other_count, cost, log_size)
        )
        if not len(tracks):
            continue
        # The fewer rays a track has, the more likely it is a random intersection or a fragment of another
        # track.
        reward = DETECTION_ODDS * (other_count / (other_count + 3)) ** 2
        order, candidates = _build_candidates(frame_rays, density[rows], cost, log_size, reward)
        prior_mean = -pose_prior[frame] @ (poses.correction[frame] / frames.pose_sigma[frame] ** 2)
        assignment = run_beam_search(candidates, prior_mean, pose_prior[frame])
        # An uncertain choice between two reliable tracks is harmless, whereas a third tree would be a false
        # positive.
        is_reliable = other_count[assignment.target] >= MIN_RELIABLE_RAY_COUNT
        # A two-ray track was not among its own rays' candidates, so only a reliable track may take a ray from
        # it.
        ordered_rows = rows[order]
        current_tracks = track[ordered_rows]
        is_paired = size[current_tracks] == 2
        is_accepted = (assignment.target >= 0) & (
            is_reliable | (assignment.certainty >= MIN_CERTAINTY) & ~is_paired
        )
        choice[rows[order]] = np.where(is_accepted, tracks[assignment.target], -1)
    return _rebuild_tracks(frames, rays, track, choice)


def _find_visible_points(frames: Frames, frame: int, rays: Rays, kd_tree: KDTree) -> Indices:
    """Return the indices of the points in `kd_tree` that the frame's `rays` may intersect."""
    low, high = rays.ground[:, :2].min(axis=0), rays.ground[:, :2].max(axis=0)
    error_m = 4 * (frames.pose_sigma[frame, 0] + frames.relief_m[frame] * np.abs(rays.slope).max())
    radius_m = np.linalg.norm(high - low) / 2 + error_m
    nearby = np.array(kd_tree.query_ball_point((low + high) / 2, radius_m, return_sorted=True), np.intp)
    if rays.slope.any():
        return nearby
    covered = shapely.dwithin(frames.coverage[frame], shapely.points(kd_tree.data[nearby]), MOSAIC_MARGIN_M)
    return nearby[np.flatnonzero(covered)]


def _build_candidates(
    rays: Rays, density: Floats, costs: Floats, log_size: Floats, reward: Floats
) -> tuple[Indices, MatchCandidates]:
    """Return the search order of `rays`, outwards from their centroid, and their nearest candidate crowns."""
    order = np.argsort(np.linalg.norm(rays.ground - rays.ground.mean(axis=0), axis=1), kind="stable")
    rays = rays[order]
    points, covariance = minimize_quadratic_costs(costs)[0], np.linalg.inv(costs[:, :3, :3])
    height_offsets = points[None, :, 2:] - rays.ground[:, None, 2:]
    residuals = rays.ground[:, None, :2] + rays.slope[:, None] * height_offsets - points[None, :, :2]
    nearest = np.argsort((residuals**2).sum(axis=2), axis=1, kind="stable")[:, :CANDIDATE_COUNT]
    ray, crown = np.repeat(np.arange(len(rays)), nearest.shape[1]), nearest.ravel()

    projection = rays.horizontal_projection[ray]
    noise = projection @ covariance[crown] @ projection.mT + rays.sigma_m[ray, None, None] ** 2 * np.eye(2)
    basis = rays.compute_pose_jacobian(points[nearest[:, 0]])
    reward = (
        reward[crown]
        / density[order][ray]
        * compute_size_similarity(rays[ray].compute_log_radius(points[crown]) - log_size[crown])
    )
    return order, MatchCandidates(basis, ray, crown, -residuals[ray, crown], noise, reward)


def _rebuild_tracks(frames: Frames, rays: Rays, track: Indices, choice: Indices) -> Indices:
    """Build tracks from each ray's `choice`. A two-ray track cannot be tested, so it is unchanged."""
    label = np.where((choice < 0) & (np.bincount(track)[track] <= 2), track, choice)
    assigned = np.flatnonzero(label >= 0)
    # Rays that keep their track come first, so that a reassigned ray is dropped if the two violate a track
    # constraint.
    assigned = assigned[np.lexsort((label[assigned] != track[assigned], label[assigned]))]
    _, first, group = np.unique(label[assigned], return_index=True, return_inverse=True)
    return build_tracks(frames, rays, np.column_stack([assigned[first][group], assigned]))
