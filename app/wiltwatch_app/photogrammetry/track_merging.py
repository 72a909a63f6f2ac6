"""Merging of tracks whose rays intersect after pose correction."""

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from wiltwatch_app.photogrammetry.bundle_adjustment import Poses
from wiltwatch_app.photogrammetry.canopy import estimate_canopy_prior
from wiltwatch_app.photogrammetry.intersection import (
    compute_height_prior,
    compute_ray_costs,
    compute_ray_precision,
)
from wiltwatch_app.photogrammetry.pair_matching import DETECTION_ODDS
from wiltwatch_app.photogrammetry.scene import (
    MAX_DAYS_APART,
    Flags,
    Floats,
    Frames,
    Indices,
    Rays,
    renumber_labels,
    sum_by_group,
)
from wiltwatch_app.photogrammetry.tracks import (
    compute_day_spans,
    compute_ray_weight,
    estimate_clutter_density,
)

CANDIDATE_COUNT = 12
MAX_DISTANCE_M = 60.0
MAX_PASSES = 16
BORDER_TOLERANCE_M = 0.3
# Any two coplanar rays intersect, so a merged track of three rays or fewer requires these odds.
SHORT_TRACK_ODDS = 15.0


def merge_tracks(
    frames: Frames,
    rays: Rays,
    track: Indices,
    poses: Poses,
    landmarks: Floats,
    margin: float,
    slack_m: float = 0.0,
) -> Indices:
    """Repeatedly merge mutually best pairs of tracks whose rays intersect, and return the new (N,) track
    labels.

    `landmarks` are (M, 3) points of known height.
    A merge is deferred while a conflicting merge is within `margin` of it in log odds.
    `slack_m` is an extra position sigma for groups of frames that are consistent internally but not yet
    registered to each other.
    """
    corrected = poses.correct_rays(rays)
    covariance = poses.covariance + np.diag([slack_m**2, slack_m**2, 0, 0, 0, 0])
    costs = compute_ray_costs(corrected, compute_ray_precision(corrected, covariance))
    density = estimate_clutter_density(frames, rays, track)
    for _ in range(MAX_PASSES):
        a, b, log_odds = _find_merge_candidates(frames, corrected, track, costs, density, landmarks)
        a, b = _select_unambiguous_merges(a, b, log_odds, int(track.max()) + 1, margin)
        if not len(a):
            break
        successor = np.arange(track.max() + 1)
        successor[b] = a
        track = renumber_labels(successor[track])
    return track


def _find_merge_candidates(
    frames: Frames, rays: Rays, track: Indices, costs_by_ray: Floats, density: Floats, landmarks: Floats
) -> tuple[Indices, Indices, Floats]:
    """Return the pairs of tracks that are more likely one crown than two, and the log odds of each pair."""
    track_count = int(track.max()) + 1
    size = np.bincount(track)
    costs = (
        sum_by_group(track, costs_by_ray, track_count)
        * compute_ray_weight(size.astype(np.float64))[:, None, None]
    )
    canopy = estimate_canopy_prior(costs, compute_height_prior(frames, rays, track), landmarks)
    points, separate = canopy.compute_evidence(costs)

    nearest = KDTree(points[:, :2]).query(
        points[:, :2], CANDIDATE_COUNT + 1, distance_upper_bound=MAX_DISTANCE_M
    )[1]
    a, b = np.repeat(np.arange(track_count), CANDIDATE_COUNT + 1), np.ravel(nearest)
    is_valid = (b < track_count) & (a != b)
    pair_keys = np.minimum(a, b)[is_valid] * track_count + np.maximum(a, b)[is_valid]
    a, b = np.divmod(np.unique(pair_keys), track_count)
    is_compatible = _compute_compatibility_mask(frames, rays, track, a, b)
    a, b = a[is_compatible], b[is_compatible]

    larger = np.where(size[a] >= size[b], a, b)
    _, joint = canopy[larger].compute_evidence(costs[a] + costs[b])
    clutter_density = np.bincount(track, density) / size
    # If there are two crowns, each was missed in every frame that detected the other.
    smaller_size = np.minimum(size[a], size[b])
    miss_count = np.minimum(smaller_size * 2 - 1, 5)
    pair_density = np.maximum(clutter_density[a], clutter_density[b])
    log_likelihood_ratio = joint - separate[a] - separate[b]
    log_odds = log_likelihood_ratio - np.log(pair_density) + miss_count * np.log(DETECTION_ODDS)
    likely = np.flatnonzero(log_odds > np.where(size[a] + size[b] <= 3, np.log(SHORT_TRACK_ODDS), 0))
    likely = likely[_compute_visibility_mask(frames, rays, track, a[likely], b[likely])]
    return a[likely], b[likely], log_odds[likely]


def _compute_compatibility_mask(frames: Frames, rays: Rays, track: Indices, a: Indices, b: Indices) -> Flags:
    """Return a mask of the track pairs that have no image in common and span at most `MAX_DAYS_APART`."""
    first_day, last_day = compute_day_spans(frames, rays, track)
    latest_day, earliest_day = np.maximum(last_day[a], last_day[b]), np.minimum(first_day[a], first_day[b])
    within_day_limit = latest_day - earliest_day <= MAX_DAYS_APART
    incidence = csr_array((np.ones(len(rays), np.int8), (track, frames.image[rays.frame])))
    return np.asarray(within_day_limit & (np.diff(incidence[a].multiply(incidence[b]).tocsr().indptr) == 0))


def _compute_visibility_mask(frames: Frames, rays: Rays, track: Indices, a: Indices, b: Indices) -> Flags:
    """Return a mask of the track pairs that coverage allows to be one crown.

    Adjacent mosaics that do not overlap can have a crown in common only if their border bisects it.
    """
    first_ray = np.unique(track, return_index=True)[1]
    is_vertical = np.bincount(track, rays.slope.any(axis=1)) == 0
    vertical_pairs = np.flatnonzero(is_vertical[a] & is_vertical[b])
    pair_rays = first_ray[np.stack([a[vertical_pairs], b[vertical_pairs]])]
    outside_m = shapely.distance(
        frames.coverage[rays.frame[pair_rays[::-1]]], shapely.points(rays.ground[pair_rays, :2])
    )
    is_visible = np.ones(len(a), bool)
    is_visible[vertical_pairs] = (outside_m == 0).any(axis=0) | (
        outside_m <= rays.radius_m[pair_rays] + BORDER_TOLERANCE_M
    ).all(axis=0)
    return is_visible


def _select_unambiguous_merges(
    a: Indices, b: Indices, log_odds: Floats, track_count: int, margin: float
) -> tuple[Indices, Indices]:
    """Return the candidate pairs to merge in this pass: mutual best matches with no competitor within
    `margin`.

    A competitor is another partner that cannot also merge with the best partner, so fragments of one crown do
    not compete.
    """
    source, partner, log_odds = (
        np.concatenate([a, b]),
        np.concatenate([b, a]),
        np.concatenate([log_odds, log_odds]),
    )
    order = np.lexsort((partner, -log_odds, source))
    source, partner, log_odds = source[order], partner[order], log_odds[order]
    _, first, group = np.unique(source, return_index=True, return_inverse=True)
    best, best_odds = partner[first][group], log_odds[first][group]
    fits_best = (partner == best) | np.isin(partner * track_count + best, source * track_count + partner)
    is_ambiguous = np.zeros(track_count, bool)
    is_ambiguous[source[~fits_best & (log_odds > best_odds - margin)]] = True

    choice = np.full(track_count, -1, np.intp)
    choice[source[first]] = partner[first]
    is_mutual = (choice[a] == b) & (choice[b] == a) & ~is_ambiguous[a] & ~is_ambiguous[b]
    return a[is_mutual], b[is_mutual]
