"""One-to-one matching, by beam search, of points that share an unknown, smooth error.

Each match conditions the shared error for the next, so only the correct assignment keeps a high score. The
competing hypotheses in the beam also give the certainty of each match.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from wiltwatch_app.photogrammetry.scene import Floats, Indices

BEAM_WIDTH = 48
GATE_CHI2 = 20.0
# Hypotheses that score this far below the best, in log odds, are pruned.
PRUNE_LOG_ODDS = 12.0


@dataclass(frozen=True)
class MatchCandidates:
    """K candidate matches of N points to targets. For a true match, offset = basis @ error + noise."""

    basis: Floats  # (N, 2, D)
    point: Indices  # (K,) ascending, which is the search order
    target: Indices  # (K,)
    offset: Floats  # (K, 2)
    noise: Floats  # (K, 2, 2)
    # The odds that the target is detected, divided by the density of points that belong to no target.
    reward: Floats  # (K,)


@dataclass(frozen=True)
class Assignment:
    target: Indices  # (N,) each point's target in the best hypothesis, or -1
    certainty: Floats  # (N,) the weighted fraction of hypotheses that agree
    evidence: float  # log odds of the best hypothesis against no matches


def estimate_point_density(points: Floats, min_density: float) -> Floats:
    """Return the k-nearest-neighbour density, in points per square metre, around each of (N, 2) `points`.

    Random matches are more likely in a dense cluster of dead trees.
    """
    neighbour_count = 3
    if len(points) <= neighbour_count:
        return np.full(len(points), min_density)
    radius_m = np.asarray(KDTree(points).query(points, [neighbour_count + 1])[0])[:, 0]
    return np.asarray(
        np.maximum(min_density, (neighbour_count - 1) / (np.pi * np.maximum(radius_m, 1.0) ** 2))
    )


def compute_chi2_and_determinant(errors: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """Return the chi-square of (..., 2) `errors` under (..., 2, 2) `covariances`, and their determinants."""
    x, y = errors[..., 0], errors[..., 1]
    xx, xy, yy = covariances[..., 0, 0], covariances[..., 0, 1], covariances[..., 1, 1]
    determinant = xx * yy - xy * xy
    return (x * x * yy - 2 * x * y * xy + y * y * xx) / determinant, determinant


def run_beam_search(candidates: MatchCandidates, mean: Floats, covariance: Floats) -> Assignment:
    """Return the likeliest assignment, given the shared error's prior `mean` (D,), `covariance` (D, D)."""
    point_count = len(candidates.basis)
    expected, prior_covariance = candidates.basis @ mean, candidates.basis @ covariance @ candidates.basis.mT
    chi2, _ = compute_chi2_and_determinant(
        candidates.offset - expected[candidates.point], prior_covariance[candidates.point] + candidates.noise
    )
    gated = np.flatnonzero(chi2 < GATE_CHI2)
    if not len(gated):
        return Assignment(np.full(point_count, -1, np.intp), np.ones(point_count), 0.0)
    targets, target = np.unique(candidates.target[gated], return_inverse=True)
    offset, noise = candidates.offset[gated], candidates.noise[gated]
    reward = np.log(candidates.reward[gated] / (2 * np.pi))
    starts = np.searchsorted(candidates.point[gated], np.arange(point_count + 1)).tolist()

    means, covariances, scores = mean[None], covariance[None], np.zeros(1)
    assignments, is_assigned = np.full((1, point_count), -1, np.intp), np.zeros((1, len(targets)), bool)
    for point, basis in enumerate(candidates.basis):
        rows = slice(starts[point], starts[point + 1])
        if rows.start == rows.stop:
            continue
        cross_covariance = covariances @ basis.T
        error_covariances = (basis @ cross_covariance)[:, None] + noise[rows]
        errors = offset[rows] - (means @ basis.T)[:, None]
        chi2, determinant = compute_chi2_and_determinant(errors, error_covariances)
        # The last column represents "no target".
        choice_count = rows.stop - rows.start + 1
        totals: Floats = np.zeros((len(scores), choice_count))
        match_scores = reward[rows] - 0.5 * (chi2 + np.log(determinant))
        totals[:, :-1] = np.where(is_assigned[:, target[rows]], -np.inf, match_scores)
        totals = (totals + scores[:, None]).ravel()
        best: Indices = np.argsort(-totals, kind="stable")[:BEAM_WIDTH]
        best = best[totals[best] > totals[best[0]] - PRUNE_LOG_ODDS]
        parent, choice = np.divmod(best, choice_count)
        scores = totals[best]
        means, covariances, assignments, is_assigned = (
            means[parent],
            covariances[parent],
            assignments[parent],
            is_assigned[parent],
        )

        matched = np.flatnonzero(choice < choice_count - 1)
        parent, choice = parent[matched], choice[matched]
        kalman_gain = cross_covariance[parent] @ np.linalg.inv(error_covariances[parent, choice])
        means[matched] += (kalman_gain @ errors[parent, choice, :, None])[:, :, 0]
        covariances[matched] -= kalman_gain @ cross_covariance[parent].mT
        assignments[matched, point] = target[rows][choice]
        is_assigned[matched, assignments[matched, point]] = True

    weights = np.exp(scores - scores[0])
    certainty = weights @ (assignments == assignments[0]) / weights.sum()
    return Assignment(np.where(assignments[0] < 0, -1, targets[assignments[0]]), certainty, float(scores[0]))
