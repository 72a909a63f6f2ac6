"""Crown height priors from neighbouring points, the only height information for a single-ray track."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from wiltwatch_app.photogrammetry.intersection import HeightPrior, minimize_quadratic_costs
from wiltwatch_app.photogrammetry.offsets import MAD_TO_SIGMA, MIN_HEIGHT_SIGMA_M
from wiltwatch_app.photogrammetry.pair_matching import HEIGHT_OUTLIER_FRACTION, HEIGHT_OUTLIER_SIGMA_M
from wiltwatch_app.photogrammetry.scene import Floats, Indices

NEIGHBOUR_COUNT = 5
MAX_HEIGHT_SIGMA_M = 3.0
TYPICAL_SLOPE = 0.1
STEEP_SLOPE = 0.3


@dataclass(frozen=True)
class CanopyPrior:
    """A two-component height prior for T tracks: level with their neighbours (inlier), or outlier."""

    inlier: HeightPrior
    outlier: HeightPrior

    def __getitem__(self, indices: Indices) -> Self:
        return type(self)(self.inlier[indices], self.outlier[indices])

    def compute_evidence(self, costs: Floats) -> tuple[Floats, Floats]:
        """Return the (T, 3) track points, and the (T,) log likelihood marginalised over position."""
        likelihoods = []
        for heights, weight in (
            (self.inlier, 1 - HEIGHT_OUTLIER_FRACTION),
            (self.outlier, HEIGHT_OUTLIER_FRACTION),
        ):
            total = costs + heights.cost
            points, chi2 = minimize_quadratic_costs(total)
            log_determinant = np.linalg.slogdet(total[:, :3, :3])[1]
            likelihoods.append(np.log(2 * np.pi * weight / heights.sigma_m) - 0.5 * (chi2 + log_determinant))
        return points, np.logaddexp(*likelihoods)


def select_triangulated_points(costs: Floats) -> Floats:
    """Return the (M, 3) points of the tracks whose height sigma is below `MAX_HEIGHT_SIGMA_M`."""
    return minimize_quadratic_costs(costs)[0][
        np.linalg.inv(costs[:, :3, :3])[:, 2, 2] < MAX_HEIGHT_SIGMA_M**2
    ]


def estimate_canopy_prior(costs: Floats, default_prior: HeightPrior, landmarks: Floats) -> CanopyPrior:
    measured = np.vstack([select_triangulated_points(costs + default_prior.cost), landmarks])
    canopy = CanopyPrior(default_prior, default_prior)
    if len(measured) < NEIGHBOUR_COUNT:
        return canopy
    kd_tree = KDTree(measured[:, :2])
    # A single ray's horizontal position and its height depend on each other, so iterate.
    for _ in range(2):
        distances, indices = kd_tree.query(
            minimize_quadratic_costs(costs + canopy.outlier.cost)[0][:, :2], NEIGHBOUR_COUNT
        )
        distance_m, median_m = np.median(distances, axis=1), np.median(measured[indices, 2], axis=1)
        spread = MAD_TO_SIGMA * np.abs(measured[indices, 2] - median_m[:, None]).mean(axis=1)
        inlier_sigma_m = np.sqrt(MIN_HEIGHT_SIGMA_M**2 + spread**2 + (TYPICAL_SLOPE * distance_m) ** 2)
        outlier_sigma_m = np.hypot(HEIGHT_OUTLIER_SIGMA_M, STEEP_SLOPE * distance_m)
        canopy = CanopyPrior(
            *(
                _select_narrower_prior(HeightPrior(median_m, sigma), default_prior)
                for sigma in (inlier_sigma_m, outlier_sigma_m)
            )
        )
    return canopy


def _select_narrower_prior(first: HeightPrior, second: HeightPrior) -> HeightPrior:
    is_first_narrower = first.sigma_m < second.sigma_m
    return HeightPrior(
        np.where(is_first_narrower, first.mean_m, second.mean_m), np.minimum(first.sigma_m, second.sigma_m)
    )
