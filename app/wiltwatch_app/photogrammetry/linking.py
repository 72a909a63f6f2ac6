"""The linking pipeline, which groups a survey's rays by crown."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wiltwatch_app.photogrammetry import tracks
from wiltwatch_app.photogrammetry.bundle_adjustment import Poses, adjust_poses, estimate_noise_factor
from wiltwatch_app.photogrammetry.canopy import select_triangulated_points
from wiltwatch_app.photogrammetry.intersection import (
    compute_height_prior,
    compute_ray_costs,
    compute_ray_precision,
    intersect_rays,
)
from wiltwatch_app.photogrammetry.orientation import estimate_quarter_turns, rotate_rays
from wiltwatch_app.photogrammetry.pair_matching import (
    PairMatches,
    filter_tie_point_outliers,
    match_frame_pair,
)
from wiltwatch_app.photogrammetry.pair_selection import select_neighbour_pairs
from wiltwatch_app.photogrammetry.resection import rematch_rays
from wiltwatch_app.photogrammetry.scene import (
    Flags,
    Floats,
    Frames,
    Indices,
    Rays,
    Ties,
    split_indices_by_group,
    sum_by_group,
)
from wiltwatch_app.photogrammetry.tie_tracks import build_tie_tracks
from wiltwatch_app.photogrammetry.track_merging import merge_tracks

# A pattern match is sufficient when it overdetermines the five degrees of freedom between two cameras.
MIN_PATTERN_MATCHES = 8
MIN_PATTERN_EVIDENCE = 12.0
# Each round's `slack_m`, and the `margin` in log odds that a merge needs over its competitors. A merge made
# with slack only guides the adjustment: it becomes permanent if its rays then intersect without slack.
ROUNDS = ((0.0, 2.0), (2.0, 1.0), (2.0, 1.0), (0.0, 1.0))

FindTies = Callable[[int, int], Ties | None]


@dataclass(frozen=True)
class LinkResult:
    track: Indices  # (N,) the crown index of each ray, from 0
    rays: Rays  # with the estimated noise, and with quarter-turn corrections applied
    poses: Poses
    is_rotated: Flags  # (N,)


def link_rays(frames: Frames, rays: Rays, find_ties: FindTies | None = None) -> LinkResult:
    """Group `rays` by crown. `find_ties` is called for frame pairs whose pattern match is weak."""
    matches, ties, quarter_turn_counts = _register_frame_pairs(frames, rays, find_ties)
    rays = rotate_rays(rays, quarter_turn_counts)
    track = tracks.build_tracks(frames, rays, matches)
    tie_rays, tie_track = build_tie_tracks(ties) if ties else (rays[:0], track[:0])
    poses = adjust_poses(frames, tie_rays, tie_track, Poses.create_unadjusted_poses(frames))
    pose_prior, initial_rays, landmarks = poses.covariance, rays, np.empty((0, 3))
    for slack_m, margin in ROUNDS:
        tentative_track = (
            merge_tracks(frames, rays, track, poses, landmarks, margin, slack_m) if slack_m else track
        )
        poses = adjust_poses(
            frames,
            Rays.concatenate_rays([rays, tie_rays]),
            np.concatenate([tentative_track, tie_track + len(rays)]),
            poses,
        )
        landmarks = _triangulate_landmarks(frames, poses.correct_rays(tie_rays), tie_track)
        rays = replace(
            initial_rays,
            sigma_m=initial_rays.sigma_m * estimate_noise_factor(frames, initial_rays, track, poses),
        )
        track = tracks.prune_outlier_rays(frames, rays, track, poses)
        track = merge_tracks(frames, rays, track, poses, landmarks, margin)
        track = rematch_rays(frames, rays, track, poses, pose_prior)
    track = merge_tracks(frames, rays, track, poses, landmarks, margin)
    return LinkResult(track, rays, poses, quarter_turn_counts[rays.frame] > 0)


def _register_frame_pairs(
    frames: Frames, rays: Rays, find_ties: FindTies | None
) -> tuple[Indices, list[Ties], Indices]:
    """Register each pair of neighbouring frames.

    Returns the (M, 2) matched ray indices by descending evidence, the tie points used, and each frame's
    quarter turns.
    """
    rows = split_indices_by_group(rays.frame, len(frames))
    matches_by_pair, ties_by_pair, aligned_frames = {}, {}, []
    for a, b in select_neighbour_pairs(frames).tolist():
        if len(rows[a]) and len(rows[b]):
            matches_by_pair[a, b] = matches = match_frame_pair(frames, rays[rows[a]], rays[rows[b]])
            if _is_strong_match(matches):
                aligned_frames += [a, b]
            elif find_ties and (ties := find_ties(a, b)):
                ties_by_pair[a, b] = ties

    turn_counts = estimate_quarter_turns(len(frames), list(ties_by_pair.values()), aligned_frames)
    rays, all_ties = rotate_rays(rays, turn_counts), []
    for (a, b), (rays_a, rays_b) in ties_by_pair.items():
        if ties := filter_tie_point_outliers(
            frames, (rotate_rays(rays_a, turn_counts), rotate_rays(rays_b, turn_counts))
        ):
            matches_by_pair[a, b] = match_frame_pair(frames, rays[rows[a]], rays[rows[b]], ties)
            all_ties.append(ties)
        else:
            del matches_by_pair[a, b]

    # A weak pattern match may be random. Frames constrained by tie points are matched more reliably after
    # adjustment.
    tied_frames = {int(tie_rays.frame[0]) for ties in all_ties for tie_rays in ties}
    trusted = {
        pair: match
        for pair, match in matches_by_pair.items()
        if pair in ties_by_pair or _is_strong_match(match) or not tied_frames >= {*pair}
    }
    by_evidence = sorted(trusted.items(), key=lambda pair: -pair[1].evidence)
    pairs = [np.column_stack([rows[a][match.a], rows[b][match.b]]) for (a, b), match in by_evidence]
    return np.concatenate([np.empty((0, 2), np.intp), *pairs]), all_ties, turn_counts


def _is_strong_match(matches: PairMatches) -> bool:
    return len(matches.a) >= MIN_PATTERN_MATCHES and matches.evidence >= MIN_PATTERN_EVIDENCE


def _triangulate_landmarks(frames: Frames, rays: Rays, track: Indices) -> Floats:
    """Return the (M, 3) tie points whose heights are well determined."""
    if not len(rays):
        return np.empty((0, 3))
    heights = compute_height_prior(frames, rays, track)
    costs = compute_ray_costs(rays, rays.sigma_m[:, None, None] ** -2 * np.eye(2))
    return select_triangulated_points(sum_by_group(track, costs, len(heights.mean_m)) + heights.cost)


def compute_track_positions(
    frames: Frames, rays: Rays, track: Indices, poses: Poses
) -> tuple[Floats, Floats]:
    """Return the (T, 3) intersection of each track's corrected rays, and its largest horizontal sigma (T,).

    The sigma is derived from the metadata of the track's frames. The adjusted error is smaller, but by an
    amount that depends on errors common to the frames, which are unobservable.
    """
    corrected = poses.correct_rays(rays)
    heights = compute_height_prior(frames, rays, track)
    points, _ = intersect_rays(corrected, compute_ray_precision(corrected, poses.covariance), track, heights)
    _, precision = intersect_rays(
        corrected,
        compute_ray_precision(corrected, Poses.create_unadjusted_poses(frames).covariance),
        track,
        heights,
    )
    return points, np.sqrt(np.linalg.eigvalsh(np.linalg.inv(precision)[:, :2, :2])[:, 1])
