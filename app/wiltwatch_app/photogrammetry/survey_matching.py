"""Matching of one survey's trees to a later survey's. Each survey has its own smooth position error."""

import numpy as np
from scipy.spatial import KDTree

from wiltwatch_app.photogrammetry.beam_search import MatchCandidates, estimate_point_density, run_beam_search
from wiltwatch_app.photogrammetry.scene import Floats, Indices, split_indices_by_group

CELL_SIZE_M = 200.0
SHIFT_SIGMA_M = 2.5
# The rest of a position's error is common to its neighbours, and is modelled by the shift.
INDEPENDENT_ERROR_FRACTION = 0.6
CANDIDATE_COUNT = 12
# About two new trees per hectare: the disease spreads, so the density near an earlier case is never zero.
MIN_DENSITY = 1 / 5000
MIN_CERTAINTY = 0.7


def match_surveys(earlier: Floats, earlier_sigma_m: Floats, later: Floats, later_sigma_m: Floats) -> Indices:
    """Return the index in (M, 2) `later` of each of (N, 2) `earlier`, or -1 if no match is likely."""
    match, certainty = np.full(len(earlier), -1, np.intp), np.zeros(len(earlier))
    if not len(earlier) or not len(later):
        return match
    nearest = np.asarray(KDTree(later).query(earlier, range(1, min(CANDIDATE_COUNT, len(later)) + 1))[1])
    reward = 1 / estimate_point_density(later, MIN_DENSITY)
    cells, cell_indices = np.unique(earlier // CELL_SIZE_M, axis=0, return_inverse=True)
    for rows in split_indices_by_group(cell_indices.ravel(), len(cells)):
        point, target = np.repeat(np.arange(len(rows)), nearest.shape[1]), nearest[rows].ravel()
        variance = INDEPENDENT_ERROR_FRACTION**2 * (
            earlier_sigma_m[rows][point] ** 2 + later_sigma_m[target] ** 2
        )
        candidates = MatchCandidates(
            basis=np.tile(SHIFT_SIGMA_M * np.eye(2), (len(rows), 1, 1)),
            point=point,
            target=target,
            offset=later[target] - earlier[rows][point],
            noise=variance[:, None, None] * np.eye(2),
            reward=reward[target],
        )
        assignment = run_beam_search(candidates, np.zeros(2), np.eye(2))
        match[rows], certainty[rows] = assignment.target, assignment.certainty

    # Two cells may both match a tree on their border. Keep the more certain match.
    order = np.argsort(-certainty, kind="stable")
    is_best = np.zeros(len(earlier), bool)
    is_best[order[np.unique(match[order], return_index=True)[1]]] = True
    return np.where(is_best & (certainty >= MIN_CERTAINTY), match, -1)
