"""Reprojection errors of tie points, and their Jacobians."""

from dataclasses import dataclass

import numpy as np

from wiltwatch_app.photogrammetry.distortion import apply_distortion
from wiltwatch_app.photogrammetry.registration.block import BlockPriors, BlockState, Observations
from wiltwatch_app.photogrammetry.scene import Floats, sum_by_group

MIN_FORWARD_M = 1.0
# The distortion polynomial is not monotonic far outside the image.
MAX_PLANE_COORDINATE = 1.2
# A point moves at most this fraction of its range in one step, so that it stays in front of its cameras.
MAX_STEP_FRACTION = 0.3


@dataclass(frozen=True)
class Reprojection:
    """The errors of M observations and their Jacobians, in units of `BlockPriors.image_sigma`."""

    residual: Floats  # (M, 2)
    point_jacobian: Floats  # (M, 2, 3)
    camera_jacobian: Floats  # (M, 2, 10) the pose, then the lens
    range_m: Floats  # (M,)

    @property
    def error(self) -> Floats:
        return np.asarray(np.linalg.norm(self.residual, axis=1))


def reproject_points(
    priors: BlockPriors, state: BlockState, observations: Observations, points: Floats
) -> Reprojection:
    """Project the (T, 3) `points` into the cameras that observe them."""
    lens, rotation = priors.lens[observations.camera], state.rotation[observations.camera]
    offset = points[observations.track] - state.position[observations.camera]
    local = np.einsum("mij,mi->mj", rotation, offset)
    forward_m = np.maximum(local[:, :1], MIN_FORWARD_M)
    plane = np.clip(local[:, 1:] / forward_m, -MAX_PLANE_COORDINATE, MAX_PLANE_COORDINATE)
    correction, coefficients = state.lens_correction[lens], priors.distortion[lens]
    coefficients[:, 0] += correction[:, 3]
    distorted, focal = apply_distortion(plane, coefficients), np.exp(correction[:, :1])
    residual = focal * distorted + correction[:, 1:3] - observations.image_point

    # The tangential terms are negligible in the Jacobian.
    r2, (k1, k2, _, _, k3) = (plane**2).sum(axis=1), coefficients.T
    radial, radial_slope = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), k1 + r2 * (2 * k2 + 3 * r2 * k3)
    outer = plane[:, :, None] * plane[:, None, :]
    distortion_jacobian = radial[:, None, None] * np.eye(2) + 2 * radial_slope[:, None, None] * outer
    plane_jacobian = rotation.mT[:, 1:] - plane[:, :, None] * rotation.mT[:, :1]
    point_jacobian = (focal / forward_m)[:, :, None] * distortion_jacobian @ plane_jacobian
    camera_jacobian = np.concatenate(
        [
            -point_jacobian,
            np.cross(point_jacobian, offset[:, None, :]),
            (focal * distorted)[:, :, None],
            np.broadcast_to(np.eye(2), (len(plane), 2, 2)),
            (focal * plane * r2[:, None])[:, :, None],
        ],
        axis=2,
    )
    sigma = priors.image_sigma[observations.camera, None]
    return Reprojection(
        residual / sigma,
        point_jacobian / sigma[:, :, None],
        camera_jacobian / sigma[:, :, None],
        np.linalg.norm(offset, axis=1),
    )


def compute_point_covariance(
    observations: Observations, jacobian: Floats, range_m: Floats, damping: float
) -> Floats:
    """Return the (T, 3, 3) covariance of each point with fixed cameras, from the (M, 2, 3) `jacobian`.

    `damping` is the precision of a move by one range, which bounds the depth of a point without parallax.
    """
    precision = jacobian.mT @ jacobian + (damping / np.maximum(range_m, 1) ** 2)[:, None, None] * np.eye(3)
    return np.asarray(
        np.linalg.inv(sum_by_group(observations.track, precision, int(observations.track.max()) + 1)),
        np.float64,
    )


def move_points(points: Floats, step: Floats, observations: Observations, range_m: Floats) -> Floats:
    """Return `points + step`, with each step limited to `MAX_STEP_FRACTION` of the point's shortest range."""
    max_step_m = np.full(len(points), np.inf)
    np.minimum.at(max_step_m, observations.track, MAX_STEP_FRACTION * range_m)
    scale = np.minimum(1, max_step_m / np.maximum(np.linalg.norm(step, axis=1), 1e-9))
    return np.asarray(points + step * scale[:, None])


def triangulate_points(
    priors: BlockPriors, state: BlockState, observations: Observations, points: Floats, step_count: int = 5
) -> Floats:
    """Refine the (T, 3) `points` by Gauss-Newton steps, with fixed cameras."""
    for _ in range(step_count):
        errors = reproject_points(priors, state, observations, points)
        covariance = compute_point_covariance(observations, errors.point_jacobian, errors.range_m, 1.0)
        gradient = sum_by_group(
            observations.track, errors.point_jacobian.mT @ errors.residual[:, :, None], len(points)
        )
        points = move_points(points, -(covariance @ gradient)[:, :, 0], observations, errors.range_m)
    return points
