"""Registration of two frames by their detection patterns, and by tie points where available.

A match is accepted only if nearly all hypotheses of the beam search agree on it.
"""

from dataclasses import dataclass

import numpy as np
import shapely

from wiltwatch_app.photogrammetry.beam_search import (
    GATE_CHI2,
    MatchCandidates,
    compute_chi2_and_determinant,
    estimate_point_density,
    run_beam_search,
)
from wiltwatch_app.photogrammetry.offsets import CROWN_HEIGHT_SIGMA_M, build_offset_field
from wiltwatch_app.photogrammetry.scene import Flags, Frames, Indices, Rays, Ties, compute_size_similarity

CANDIDATE_COUNT = 24
MAX_POINTS = 200
# The odds that a crown detected in one frame is detected in another frame that covers it.
DETECTION_ODDS = 3.0
MIN_CERTAINTY = 0.95
# Tie points may lie on open ground or low vegetation, far below the crown.
HEIGHT_OUTLIER_FRACTION = 0.25
HEIGHT_OUTLIER_SIGMA_M = 10.0
EDGE_MARGIN_M = 5.0
MIN_TIES = 6
MAX_POSE_CHI2 = 100.0


@dataclass(frozen=True)
class PairMatches:
    """Indices of the rays in two frames that belong to the same crowns."""

    a: Indices
    b: Indices
    evidence: float  # log odds of the best hypothesis against no matches


NO_MATCHES = PairMatches(np.empty(0, np.intp), np.empty(0, np.intp), 0.0)


def _compute_footprint_mask(frames: Frames, frame: int, rays: Rays) -> Flags:
    """Return a mask of the `rays` that hit the ground within `EDGE_MARGIN_M` of `frame`'s footprint."""
    points = shapely.points(rays.ground[:, :2])
    return np.asarray(shapely.dwithin(frames.footprint[frame], points, EDGE_MARGIN_M))


def match_frame_pair(frames: Frames, a: Rays, b: Rays, ties: Ties | None = None) -> PairMatches:
    """Match rays `a` of one frame one-to-one to rays `b` of another, with at least `MIN_CERTAINTY`."""
    selected = _select_central_rays(a, _compute_footprint_mask(frames, b.frame[0], a))
    if not len(selected):
        return NO_MATCHES
    tie_rays = ties[0] if ties else a[selected[:0]]
    field = build_offset_field(frames, Rays.concatenate_rays([a[selected], tie_rays]), b)
    ray_field, tie_field = field[: len(selected)], field[len(selected) :]
    mean, covariance = np.zeros(ray_field.basis.shape[2]), np.eye(ray_field.basis.shape[2])
    height_priors = [(CROWN_HEIGHT_SIGMA_M, 1.0)]
    if ties:
        measured = ties[1].ground[:, :2] - tie_rays.ground[:, :2]
        roughness_m, inliers = tie_field.estimate_roughness(measured)
        mean, covariance = tie_field[inliers].compute_posterior(measured[inliers], roughness_m)
        height_priors = [
            (roughness_m, 1 - HEIGHT_OUTLIER_FRACTION),
            (HEIGHT_OUTLIER_SIGMA_M, HEIGHT_OUTLIER_FRACTION),
        ]

    offsets = b.ground[None, :, :2] - a.ground[selected, None, :2]
    expected = (ray_field.basis @ mean)[:, None]
    nearest = np.argsort(((offsets - expected) ** 2).sum(axis=2), axis=1, kind="stable")[:, :CANDIDATE_COUNT]
    # Each candidate is repeated once for each height prior.
    point, rank, prior_index = np.indices((*nearest.shape, len(height_priors))).reshape(3, -1)
    target = nearest[point, rank]
    noise = np.stack([ray_field.compute_noise(sigma_m) for sigma_m, _ in height_priors])[prior_index, point]
    noise += b.sigma_m[target, None, None] ** 2 * np.eye(2)
    log_ratios = a.compute_log_radius(a.ground)[selected][point] - b.compute_log_radius(b.ground)[target]
    density_a, density_b = (
        estimate_point_density(r.ground[:, :2], len(r) / frames.footprint[r.frame[0]].area) for r in (a, b)
    )
    density = np.maximum(density_a[selected][point], density_b[target])
    reward = (
        DETECTION_ODDS
        / density
        * compute_size_similarity(log_ratios / np.sqrt(2))
        * np.array(height_priors)[prior_index, 1]
    )
    assignment = run_beam_search(
        MatchCandidates(ray_field.basis, point, target, offsets[point, target], noise, reward),
        mean,
        covariance,
    )
    is_certain = (assignment.target >= 0) & (assignment.certainty >= MIN_CERTAINTY)
    return PairMatches(selected[is_certain], assignment.target[is_certain], assignment.evidence)


def filter_tie_point_outliers(frames: Frames, ties: Ties) -> Ties | None:
    """Return the `ties` that fit one smooth offset field.

    Returns None if fewer than `MIN_TIES` remain, or if the offset is inconsistent with the frames' metadata.
    """
    a, b = ties
    field, offsets = build_offset_field(frames, a, b), b.ground[:, :2] - a.ground[:, :2]
    inliers = np.arange(len(a))
    while len(inliers) >= MIN_TIES:
        mean, _ = field[inliers].compute_posterior(offsets[inliers], CROWN_HEIGHT_SIGMA_M)
        chi2, _ = compute_chi2_and_determinant(
            offsets[inliers] - field.basis[inliers] @ mean, field[inliers].compute_noise(CROWN_HEIGHT_SIGMA_M)
        )
        if chi2.max() < GATE_CHI2:
            return (a[inliers], b[inliers]) if mean @ mean < MAX_POSE_CHI2 else None
        inliers = inliers[chi2 < max(GATE_CHI2, chi2.max() / 2)]
    return None


def _select_central_rays(rays: Rays, mask: Flags) -> Indices:
    """Return the indices of up to `MAX_POINTS` rays in `mask`, by ascending distance from their centroid.

    In this order, each ray is close to those before it.
    """
    indices = np.flatnonzero(mask)
    if not len(indices):
        return indices
    points = rays.ground[indices, :2]
    distances = np.linalg.norm(points - points.mean(axis=0), axis=1)
    nearest = np.argsort(distances, kind="stable")[:MAX_POINTS]
    selected: Indices = indices[nearest]
    return selected
