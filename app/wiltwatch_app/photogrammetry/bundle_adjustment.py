"""Bundle adjustment: the pose corrections that minimise the ray residuals of all tracks."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import bsr_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.transform import Rotation

from wiltwatch_app.photogrammetry.intersection import compute_height_prior, intersect_rays
from wiltwatch_app.photogrammetry.scene import Floats, Frames, Indices, Rays, renumber_labels, sum_by_group

# Scale of the robust loss, in sigmas, for each step: rays with larger residuals are down-weighted. It
# decreases so that a pose with a large initial error converges before outliers are rejected.
ROBUST_SIGMAS = (12.0, 5.0, 3.0)
MAX_CG_STEPS = 200
# A pose's covariance is computed as if the other poses were exact, which underestimates it.
POSE_COVARIANCE_INFLATION = 4.0

MIN_DEGREES_OF_FREEDOM = 100
MEDIAN_CHI2 = 2 * np.log(2)
NOISE_MARGIN = 1.15
NOISE_FACTOR_RANGE = (0.5, 3.0)


@dataclass(frozen=True)
class Poses:
    """Pose corrections of F frames, in the component order of `Frames.pose_sigma`, and their covariances."""

    correction: Floats  # (F, 6)
    covariance: Floats  # (F, 6, 6)

    @classmethod
    def create_unadjusted_poses(cls, frames: Frames) -> Poses:
        return cls(np.zeros((len(frames), 6)), frames.pose_sigma[:, :, None] ** 2 * np.eye(6))

    def correct_rays(self, rays: Rays) -> Rays:
        """Return `rays` transformed by the pose corrections of their frames."""
        rotations = Rotation.from_rotvec(self.correction[:, 3:]).as_matrix()[rays.frame]
        direction = (rotations @ (rays.ground - rays.origin)[:, :, None])[:, :, 0]
        origin = rays.origin + self.correction[rays.frame, :3]
        return replace(rays, origin=origin, ground=origin + direction)


def adjust_poses(frames: Frames, rays: Rays, track: Indices, initial_poses: Poses) -> Poses:
    """Refine `initial_poses` by Gauss-Newton, with a `frames.pose_sigma` prior on the metadata poses."""
    multi_view_indices = np.flatnonzero(np.bincount(track)[track] > 1)
    if not len(multi_view_indices):
        return Poses.create_unadjusted_poses(frames)
    multi_view_indices = multi_view_indices[np.argsort(rays.frame[multi_view_indices], kind="stable")]
    rays, track = rays[multi_view_indices], renumber_labels(track[multi_view_indices])
    heights = compute_height_prior(frames, rays, track)
    prior = frames.pose_sigma[:, :, None] ** -2 * np.eye(6)

    poses, weight = initial_poses, rays.sigma_m**-2
    for scale in ROBUST_SIGMAS:
        corrected = poses.correct_rays(rays)
        points, _ = intersect_rays(corrected, weight[:, None, None] * np.eye(2), track, heights)
        chi2 = (corrected.compute_residuals(points[track]) ** 2).sum(axis=1) / rays.sigma_m**2
        weight = rays.sigma_m**-2 / (1 + chi2 / scale**2)
        points, point_precision = intersect_rays(corrected, weight[:, None, None] * np.eye(2), track, heights)
        step, pose_blocks = _solve_gauss_newton_step(
            corrected, points[track], track, weight, point_precision, prior, poses.correction
        )
        covariance = np.linalg.inv(prior + (pose_blocks - prior) / POSE_COVARIANCE_INFLATION).astype(
            np.float64
        )
        poses = Poses(poses.correction + step, covariance)
    return poses


def estimate_noise_factor(frames: Frames, rays: Rays, track: Indices, poses: Poses) -> float:
    """Return the ratio of the residuals to `rays.sigma_m`, because box noise differs between forests."""
    in_long_track = np.bincount(track)[track] > 2
    rays, track = poses.correct_rays(rays[in_long_track]), renumber_labels(track[in_long_track])
    # Each point and each pose absorbs degrees of freedom.
    degrees_of_freedom = 2 * len(rays) - 3 * len(np.unique(track)) - 5 * len(np.unique(rays.frame))
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        return 1.0
    precision = rays.sigma_m[:, None, None] ** -2 * np.eye(2)
    points, _ = intersect_rays(rays, precision, track, compute_height_prior(frames, rays, track))
    chi2 = (rays.compute_residuals(points[track]) ** 2).sum(axis=1) / rays.sigma_m**2
    measured_factor = np.sqrt(np.median(chi2) / MEDIAN_CHI2 * 2 * len(rays) / degrees_of_freedom)
    return float(np.clip(NOISE_MARGIN * measured_factor, *NOISE_FACTOR_RANGE))


def _solve_gauss_newton_step(
    rays: Rays,
    points: Floats,
    track: Indices,
    weight: Floats,
    point_precision: Floats,
    prior: Floats,
    correction: Floats,
) -> tuple[Floats, Floats]:
    """Return the (F, 6) pose update and the (F, 6, 6) diagonal blocks of the reduced system.

    The points, which are at their optimum, are eliminated (Schur complement). The reduced system is solved by
    conjugate gradients: every pose has a prior, so the iteration count does not grow with the survey.
    """
    frame_count = len(prior)
    jacobian = rays.compute_pose_jacobian(points)
    weighted = jacobian.mT * weight[:, None, None]
    pose_hessian = prior + sum_by_group(rays.frame, weighted @ jacobian, frame_count)
    gradient = prior @ correction[:, :, None] + sum_by_group(
        rays.frame, weighted @ rays.compute_residuals(points)[:, :, None], frame_count
    )

    point_cholesky = np.linalg.cholesky(np.linalg.inv(point_precision))
    coupling = weighted @ rays.horizontal_projection @ point_cholesky[track]
    schur_blocks = pose_hessian - sum_by_group(rays.frame, coupling @ coupling.mT, frame_count)
    row_starts = np.searchsorted(rays.frame, np.arange(frame_count + 1))
    coupling_matrix = bsr_array(
        (coupling, track, row_starts), shape=(6 * frame_count, 3 * len(point_cholesky))
    )
    coupling_t, diagonal = coupling_matrix.T, _build_block_diagonal(pose_hessian)

    system = LinearOperator(
        diagonal.shape, lambda x: diagonal @ x - coupling_matrix @ (coupling_t @ x), dtype=np.float64
    )
    preconditioner = _build_block_diagonal(np.linalg.inv(schur_blocks).astype(np.float64))
    step, _ = cg(system, -gradient.ravel(), rtol=1e-4, maxiter=MAX_CG_STEPS, M=preconditioner)
    return step.reshape(frame_count, 6), schur_blocks


def _build_block_diagonal(blocks: Floats) -> bsr_array:
    return bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))
