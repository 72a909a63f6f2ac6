"""Interpolation of the canopy surface between tie points, by Gaussian process regression."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from wiltwatch_app.photogrammetry.scene import Floats, split_indices_by_group

MAX_SAMPLE_COUNT = 160
MIN_CELL_M = 4.0
# The surface is the sum of landforms, stands of different heights, and uncorrelated crowns (roughness).
RELIEF_LENGTH_M = 200.0
STAND_LENGTH_M = 30.0
STAND_SIGMA_M = 10.0
# Candidate sigmas, of which the likeliest pair is used. The lowest relief is that of hills, because
# level tie points are no evidence that the ground beyond them is level.
RELIEF_SIGMAS_M = (25.0, 60.0, 150.0)
ROUGHNESS_SIGMAS_M = (1.5, 3.0, 6.0)


@dataclass(frozen=True)
class Surface:
    positions_m: Floats  # (S, 2)
    mean_m: float
    relief_m: float
    roughness_m: float
    cholesky: Floats  # (S, S) of the samples' covariance
    whitened: Floats  # (S,) the samples' heights about `mean_m`, multiplied by the inverse of `cholesky`

    @property
    def log_likelihood(self) -> float:
        return float(-self.whitened @ self.whitened / 2 - np.log(np.diag(self.cholesky)).sum())

    def predict_heights(self, positions_m: Floats) -> tuple[Floats, Floats]:
        """Return the (N,) height at each of (N, 2) `positions_m`, and its sigma, in metres."""
        covariance = _compute_covariance(cdist(self.positions_m, positions_m), self.relief_m)
        weights = solve_triangular(self.cholesky, covariance, lower=True)
        variance = self.relief_m**2 + STAND_SIGMA_M**2 - (weights**2).sum(axis=0) + self.roughness_m**2
        return self.mean_m + self.whitened @ weights, np.sqrt(variance)


def fit_surface(points: Floats) -> Surface:
    """Fit a surface to (T, 3) `points`."""
    samples = _sample_cell_medians(points)
    positions_m, mean_m = samples[:, :2], float(np.median(samples[:, 2]))
    distances_m = cdist(positions_m, positions_m)
    covariances = {relief_m: _compute_covariance(distances_m, relief_m) for relief_m in RELIEF_SIGMAS_M}
    candidates = []
    for relief_m, roughness_m in product(RELIEF_SIGMAS_M, ROUGHNESS_SIGMAS_M):
        cholesky = np.linalg.cholesky(covariances[relief_m] + roughness_m**2 * np.eye(len(samples)))
        whitened = solve_triangular(cholesky, samples[:, 2] - mean_m, lower=True)
        candidates.append(Surface(positions_m, mean_m, relief_m, roughness_m, cholesky, whitened))
    return max(candidates, key=lambda surface: surface.log_likelihood)


def _compute_covariance(distances_m: Floats, relief_m: float) -> Floats:
    """Return the sum of two Matérn 3/2 covariances of heights at `distances_m` from each other."""
    relief, stand = (np.sqrt(3) / length_m * distances_m for length_m in (RELIEF_LENGTH_M, STAND_LENGTH_M))
    return np.asarray(
        relief_m**2 * (1 + relief) * np.exp(-relief) + STAND_SIGMA_M**2 * (1 + stand) * np.exp(-stand)
    )


def _sample_cell_medians(points: Floats) -> Floats:
    """Return the point of median height in each of at most `MAX_SAMPLE_COUNT` grid cells."""
    cell_m = MIN_CELL_M
    while True:
        cells, cell = np.unique((points[:, :2] // cell_m) @ [1, 1j], return_inverse=True)
        if len(cells) <= MAX_SAMPLE_COUNT:
            break
        cell_m *= 1.2
    order = np.argsort(points[:, 2], kind="stable")
    return points[[order[rows[len(rows) // 2]] for rows in split_indices_by_group(cell[order], len(cells))]]
