"""Ray intersection by weighted least squares."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wiltwatch_app.photogrammetry.scene import Flags, Floats, Frames, Indices, Rays, sum_by_group


@dataclass(frozen=True)
class HeightPrior:
    """Gaussian priors on the heights of T crowns, in metres."""

    mean_m: Floats
    sigma_m: Floats

    def __getitem__(self, indices: Indices | Flags) -> Self:
        return type(self)(self.mean_m[indices], self.sigma_m[indices])

    @property
    def cost(self) -> Floats:
        """The prior as (T, 4, 4) quadratic costs, in the form that `compute_ray_costs` returns."""
        row = np.zeros((len(self.mean_m), 4))
        row[:, 2], row[:, 3] = 1 / self.sigma_m, -self.mean_m / self.sigma_m
        return row[:, :, None] * row[:, None, :]


def compute_height_prior(frames: Frames, rays: Rays, track: Indices) -> HeightPrior:
    """Return each track's height prior from the metadata. A mosaic's vertical rays give no height."""
    track_count = int(track.max()) + 1
    weight = np.where(rays.slope.any(axis=1), 1.0, 1e-6)
    sums = sum_by_group(
        track,
        np.column_stack([weight, weight * rays.ground[:, 2], weight * frames.relief_m[rays.frame]]),
        track_count,
    )
    return HeightPrior(sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0])


def compute_ray_precision(rays: Rays, pose_covariance: Floats) -> Floats:
    """Return the (N, 2, 2) inverse covariance of the ray residuals, given (F, 6, 6) `pose_covariance`."""
    jacobian = rays.compute_pose_jacobian(rays.ground)
    pose_term = jacobian @ pose_covariance[rays.frame] @ jacobian.mT
    return np.asarray(np.linalg.inv(pose_term + rays.sigma_m[:, None, None] ** 2 * np.eye(2)), np.float64)


def compute_ray_costs(rays: Rays, precision: Floats) -> Floats:
    """Return (N, 4, 4) matrices Q for which [x, y, z, 1] Q [x, y, z, 1] is a point's chi-square against each
    ray.

    Costs are additive, so the cost of a track, or of two merged tracks, is a sum.
    """
    projection = rays.horizontal_projection
    rows = np.concatenate([projection, -projection @ rays.ground[:, :, None]], axis=2)
    return np.asarray(rows.mT @ precision @ rows)


def minimize_quadratic_costs(costs: Floats) -> tuple[Floats, Floats]:
    """Return the (T, 3) points that minimise the (T, 4, 4) `costs`, and the (T,) minimum chi-square."""
    points = np.linalg.solve(costs[:, :3, :3], -costs[:, :3, 3:])[:, :, 0].astype(np.float64)
    return points, costs[:, 3, 3] + (costs[:, :3, 3] * points).sum(axis=1)


def intersect_rays(
    rays: Rays, precision: Floats, track: Indices, heights: HeightPrior
) -> tuple[Floats, Floats]:
    """Return each track's least-squares point (T, 3) and its inverse covariance (T, 3, 3)."""
    costs = sum_by_group(track, compute_ray_costs(rays, precision), len(heights.mean_m)) + heights.cost
    return minimize_quadratic_costs(costs)[0], costs[:, :3, :3]
