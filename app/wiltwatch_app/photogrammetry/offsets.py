"""Model of the offset between two frames' ground positions of the same point.

The offset results from the two pose errors and from terrain parallax, so it varies smoothly over the ground.
It is modelled as a Gaussian field: a few basis functions, each with an unknown weight of unit variance.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wiltwatch_app.photogrammetry.scene import Floats, Frames, Indices, Rays

CROWN_HEIGHT_SIGMA_M = 5.0
MIN_HEIGHT_SIGMA_M = 0.5
TERRAIN_SLOPE = 0.25
# Lens distortion and linearisation error: a smooth component over the frame, and a per-point component.
WARP_SIGMA_M = 0.5
POINT_SIGMA_M = 0.25
MAD_TO_SIGMA = 1.48


@dataclass(frozen=True)
class OffsetField:
    """The offset field evaluated at N points."""

    basis: Floats  # (N, 2, D)
    parallax: Floats  # (N, 2) the offset that a metre of height adds
    sigma_m: Floats  # (N,)

    def __getitem__(self, indices: Indices | slice) -> Self:
        return type(self)(self.basis[indices], self.parallax[indices], self.sigma_m[indices])

    def compute_noise(self, height_sigma_m: float) -> Floats:
        """Return the (N, 2, 2) covariance of the independent offsets, from height sigma about the terrain."""
        parallax_covariance = height_sigma_m**2 * self.parallax[:, :, None] * self.parallax[:, None, :]
        return parallax_covariance + (self.sigma_m**2 + POINT_SIGMA_M**2)[:, None, None] * np.eye(2)

    def compute_posterior(self, offsets: Floats, height_sigma_m: float) -> tuple[Floats, Floats]:
        """Return the posterior mean and covariance of the weights, given the measured (N, 2) `offsets`."""
        weighted = np.linalg.solve(self.compute_noise(height_sigma_m), self.basis)
        precision = np.eye(self.basis.shape[2]) + np.einsum("nia,nib->ab", self.basis, weighted)
        covariance = np.linalg.inv(precision).astype(np.float64)
        return covariance @ np.einsum("nia,ni->a", weighted, offsets), covariance

    def estimate_roughness(self, offsets: Floats) -> tuple[float, Indices]:
        """Return a robust sigma of point heights about the terrain, and the indices within 3 sigma."""
        residuals = offsets - self.basis @ self.compute_posterior(offsets, CROWN_HEIGHT_SIGMA_M)[0]
        heights = (residuals * self.parallax).sum(axis=1) / np.maximum((self.parallax**2).sum(axis=1), 1e-4)
        deviations = np.abs(heights - np.median(heights))
        sigma_m = max(MAD_TO_SIGMA * float(np.median(deviations)), MIN_HEIGHT_SIGMA_M)
        return min(sigma_m, CROWN_HEIGHT_SIGMA_M), np.flatnonzero(deviations <= 3 * sigma_m)


def build_offset_field(frames: Frames, a: Rays, b: Rays) -> OffsetField:
    """Return the field of the offset of `b`'s frame from `a`'s frame, evaluated at the rays `a`."""
    is_vertical = not b.slope.any()
    origin = a.ground + (b.origin[0] - b.ground[0]) if is_vertical else np.tile(b.origin[0], (len(a), 1))
    rays_from_b = replace(a, origin=origin)
    parallax = a.slope - rays_from_b.slope

    centred = a.ground[:, :2] - a.ground[:, :2].mean(axis=0)
    extent = max(float(np.abs(centred).max()), 1.0)
    x, y = (centred / extent).T
    monomials = np.column_stack([x, y, x * x, x * y, y * y, x**3, x * x * y, x * y * y, y**3])
    relief = frames.relief_m[[a.frame[0], b.frame[0]]].max()
    heights = np.column_stack([np.full(len(a), relief), monomials * min(TERRAIN_SLOPE * extent, relief)])

    warp = WARP_SIGMA_M * monomials[:, None, :5]
    basis = np.concatenate(
        [
            a.compute_pose_jacobian(a.ground) * frames.pose_sigma[a.frame[0]],
            rays_from_b.compute_pose_jacobian(a.ground) * frames.pose_sigma[b.frame[0]],
            parallax[:, :, None] * heights[:, None, :],
            warp * np.array([[1.0], [0.0]]),
            warp * np.array([[0.0], [1.0]]),
        ],
        axis=2,
    )
    # Many basis functions are nearly collinear, and the search cost is quadratic in their number, so reduce
    # the rank.
    singular_vectors, singular_values, _ = np.linalg.svd(basis.reshape(2 * len(a), -1), full_matrices=False)
    rank = max(2, int((singular_values > POINT_SIGMA_M).sum()))
    basis = (singular_vectors[:, :rank] * singular_values[:rank]).reshape(len(a), 2, rank)
    return OffsetField(basis, parallax, a.sigma_m)
