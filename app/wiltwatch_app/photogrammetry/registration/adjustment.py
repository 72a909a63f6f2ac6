"""Robust bundle adjustment of one block: poses, lenses and tie points, with the metadata as priors.

A block has a bounded number of photos, so the reduced camera system is solved densely.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from wiltwatch_app.photogrammetry.registration.block import (
    LENS_SIZE,
    POSE_SIZE,
    BlockPriors,
    BlockState,
    Observations,
    compute_flight_medians,
)
from wiltwatch_app.photogrammetry.registration.reprojection import (
    compute_point_covariance,
    move_points,
    reproject_points,
)
from wiltwatch_app.photogrammetry.scene import Floats, sum_by_group

MAX_STEP_COUNT = 30
# The adjustment ends when no pose moves the ground by more than this fraction of the range.
CONVERGENCE_TOLERANCE = 1e-3
MAX_ROTATION_STEP = 0.15
# Scale of the Cauchy loss, in sigmas, for tie points and for priors.
ROBUST_SIGMAS = 2.5
MEDIAN_TO_SIGMA = 1.48
POINT_DAMPING = 0.01


@dataclass(frozen=True)
class Adjustment:
    """The adjusted block. Its P parameters are the N poses, then the L lenses."""

    state: BlockState
    points: Floats  # (T, 3)
    covariance: Floats  # (P, P)
    point_covariance: Floats  # (T, 3, 3) with fixed cameras
    point_sensitivity: Floats  # (T, 3, P) the derivative of each point with respect to the parameters


def adjust_block(
    priors: BlockPriors, observations: Observations, state: BlockState, points: Floats
) -> Adjustment:
    """Refine `state` and the (T, 3) `points` by iteratively reweighted Gauss-Newton steps."""
    pose_count, track = POSE_SIZE * len(priors), observations.track
    parameter_count = pose_count + priors.lens_sigma.size
    columns = np.hstack(
        [
            POSE_SIZE * observations.camera[:, None] + np.arange(POSE_SIZE),
            pose_count + LENS_SIZE * priors.lens[observations.camera, None] + np.arange(LENS_SIZE),
        ]
    )
    hessian_cells = (columns[:, :, None] * parameter_count + columns[:, None, :]).ravel()
    coupling_cells = (
        (3 * track[:, None] + np.arange(3))[:, :, None] * parameter_count + columns[:, None]
    ).ravel()
    for _ in range(MAX_STEP_COUNT):
        errors = reproject_points(priors, state, observations, points)
        # The noise level follows the median error, so the priors dominate until the tie points fit.
        noise = max(float(np.median(errors.error)), 1.0)
        scale = (1 + (errors.error / noise / ROBUST_SIGMAS) ** 2)[:, None, None] ** -0.5 / noise
        residual = errors.residual[:, :, None] * scale
        camera_jacobian, point_jacobian = errors.camera_jacobian * scale, errors.point_jacobian * scale

        hessian, gradient = _linearize_priors(priors, state)
        hessian += np.bincount(
            hessian_cells, (camera_jacobian.mT @ camera_jacobian).ravel(), hessian.size
        ).reshape(hessian.shape)
        gradient += np.bincount(columns.ravel(), (camera_jacobian.mT @ residual).ravel(), parameter_count)
        coupling = np.bincount(
            coupling_cells, (point_jacobian.mT @ camera_jacobian).ravel(), points.size * parameter_count
        ).reshape(-1, 3, parameter_count)
        point_covariance = compute_point_covariance(
            observations, point_jacobian, errors.range_m, POINT_DAMPING
        )
        point_gradient = sum_by_group(track, point_jacobian.mT @ residual, len(points))

        # Eliminate the points (Schur complement).
        sensitivity = -point_covariance @ coupling
        flat_sensitivity = sensitivity.reshape(-1, parameter_count)
        hessian += coupling.reshape(-1, parameter_count).T @ flat_sensitivity
        step = -np.linalg.solve(hessian, gradient + point_gradient.ravel() @ flat_sensitivity)
        pose_step = np.abs(step[:pose_count].reshape(-1, POSE_SIZE))
        step_size = max(pose_step[:, :3].max() / np.median(errors.range_m), pose_step[:, 3:].max())
        step *= min(1, MAX_ROTATION_STEP / max(step_size, 1e-12))
        point_step = sensitivity @ step - (point_covariance @ point_gradient)[:, :, 0]
        state, points = (
            _apply_step(state, step),
            move_points(points, point_step, observations, errors.range_m),
        )
        if step_size < CONVERGENCE_TOLERANCE:
            break
    return Adjustment(state, points, np.linalg.inv(hessian), point_covariance, sensitivity)


def _apply_step(state: BlockState, step: Floats) -> BlockState:
    pose_count = POSE_SIZE * len(state.position)
    pose_step = step[:pose_count].reshape(-1, POSE_SIZE)
    return BlockState(
        state.position + pose_step[:, :3],
        Rotation.from_rotvec(pose_step[:, 3:]).as_matrix() @ state.rotation,
        state.lens_correction + step[pose_count:].reshape(-1, LENS_SIZE),
    )


def compute_prior_residuals(priors: BlockPriors, state: BlockState) -> Floats:
    """Return the (N, 6) deviation of each pose from its prior. The tilt is independent of any yaw error."""
    difference = state.rotation @ priors.rotation.mT
    yaw = np.arctan2(difference[:, 1, 0] - difference[:, 0, 1], difference[:, 0, 0] + difference[:, 1, 1])
    tilt = Rotation.from_matrix(difference) * Rotation.from_rotvec(np.outer(-yaw, [0, 0, 1]))
    return np.column_stack([state.position - priors.position, tilt.as_rotvec()[:, :2], yaw])


def _linearize_priors(priors: BlockPriors, state: BlockState) -> tuple[Floats, Floats]:
    """Return the priors' (P, P) Hessian and (P,) gradient. A contradicted prior is widened."""
    residual, pose_count = compute_prior_residuals(priors, state), POSE_SIZE * len(priors)
    deviation = residual.copy()
    deviation[:, :3] -= compute_flight_medians(residual[:, :3], priors.flight)
    # A receiver may be noisier than its stated accuracy.
    position_noise = MEDIAN_TO_SIGMA * np.median(np.abs(deviation / priors.pose_sigma)[:, :3], axis=0)
    sigma = priors.pose_sigma * np.concatenate([np.maximum(position_noise, 1), np.ones(3)])
    variance = sigma**2 + (deviation / ROBUST_SIGMAS) ** 2
    # A yaw that is far off is wrong rather than noisy, so it must have no influence.
    variance[:, 5] *= 1 + (deviation[:, 5] / (2 * ROBUST_SIGMAS * sigma[:, 5])) ** 4

    hessian = np.diag(np.concatenate([np.zeros(pose_count), priors.lens_sigma.ravel() ** -2]))
    is_same_flight = priors.flight[:, None] == priors.flight
    for axis, common_sigma in enumerate(priors.flight_sigma.T):
        covariance = np.diag(variance[:, axis]) + is_same_flight * np.outer(common_sigma, common_sigma)
        hessian[axis:pose_count:POSE_SIZE, axis:pose_count:POSE_SIZE] = np.linalg.inv(covariance)
    return hessian, hessian @ np.concatenate([residual.ravel(), state.lens_correction.ravel()])
