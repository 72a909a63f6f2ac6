"""Initial poses for the block adjustment, which do not depend on the recorded yaw or height.

Over level ground, a ray with slope s meets the ground at c + w s, where c is the camera position and all
three are complex numbers. The modulus of w is the camera's height and its argument is the yaw error. Each
match gives one equation that is linear in the two cameras' c and w.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from wiltwatch_app.photogrammetry.registration.block import (
    LENS_SIZE,
    BlockPriors,
    BlockState,
    Observations,
    compute_flight_medians,
)
from wiltwatch_app.photogrammetry.scene import Floats, Indices, sum_by_group

Complexes = NDArray[np.complex128]

# Relief and tilt move a match this far from the level-ground model.
MODEL_SIGMA_M = 3.0
REWEIGHTING_STEPS = 6
MIN_RAY_DESCENT = 0.2
TYPICAL_HEIGHT_M = 100.0
# Below this sine of the depression angle, a rotation about the optical axis differs from a yaw.
MAX_OBLIQUE_DESCENT = 0.99
# A quarter turn is accepted if it reduces the misfit to this fraction.
MAX_TURN_MISFIT_RATIO = 0.7
_QUARTER_TURNS = Rotation.from_rotvec(np.outer(np.arange(4), [np.pi / 2, 0, 0])).as_matrix()


def correct_quarter_turns(priors: BlockPriors, observations: Observations, matches: Indices) -> BlockPriors:
    """Return `priors` with each oblique photo rotated about its optical axis to fit its neighbours.

    An image editor rotates the pixels and keeps the recorded angles. `matches` indexes `observations`.
    """
    rotation, cameras = priors.rotation.copy(), observations.camera[matches]
    oblique_cameras = np.flatnonzero(-rotation[:, 2, 0] < MAX_OBLIQUE_DESCENT)

    def compute_residual_ratios(camera: int) -> Floats:
        camera_matches = matches[(cameras == camera).any(axis=1)]
        candidates = np.repeat(rotation[None], 4, axis=0)
        candidates[:, camera] = rotation[camera] @ _QUARTER_TURNS
        misfits = np.array(
            [_compute_mean_residual(turned, observations, camera_matches) for turned in candidates]
        )
        return np.asarray(misfits / misfits[0])

    oblique_cameras = np.intersect1d(oblique_cameras, cameras)
    # A rotated photo also raises its neighbours' misfit, so only the clearest case is corrected in each pass.
    for _ in oblique_cameras:
        ratios = np.array([compute_residual_ratios(camera) for camera in oblique_cameras.tolist()])
        index, turn_count = np.unravel_index(ratios.argmin(), ratios.shape)
        if ratios[index, turn_count] > MAX_TURN_MISFIT_RATIO:
            break
        rotation[oblique_cameras[index]] @= _QUARTER_TURNS[turn_count]
    return replace(priors, rotation=rotation)


def estimate_initial_state(
    priors: BlockPriors, observations: Observations, matches: Indices
) -> tuple[BlockState, Floats]:
    """Return the initial state, and each camera's (N,) height above the ground in metres."""
    count, cameras = len(priors), observations.camera[matches]
    slopes = _compute_slopes(priors.rotation, observations)[matches]
    design = np.zeros((len(matches), 2 * count), np.complex128)
    rows = np.arange(len(matches))[:, None]
    design[rows, cameras], design[rows, count + cameras] = [1, -1], slopes * [1, -1]

    # An unknown principal point shifts the ground under the image centre, as a position error does.
    shift_m = priors.lens_sigma[priors.lens, 1] * TYPICAL_HEIGHT_M
    prior_weight = np.concatenate([np.hypot(priors.pose_sigma[:, 0], shift_m) ** -2, np.full(count, 1e-8)])
    prior_mean = np.concatenate([priors.position[:, :2] @ [1, 1j], np.full(count, TYPICAL_HEIGHT_M)])
    pair = _label_pairs(cameras)
    weight = base_weight = 4 / np.bincount(pair)[pair] / MODEL_SIGMA_M**2
    for _ in range(REWEIGHTING_STEPS):
        weighted = design.conj().T * weight
        solution = np.linalg.solve(weighted @ design + np.diag(prior_weight), prior_weight * prior_mean)
        residual_m = np.abs(design @ solution)
        weight = base_weight / (1 + (residual_m / max(2 * float(np.median(residual_m)), 0.1)) ** 2)

    centres, height_m, yaw = solution[:count], np.abs(solution[count:]), np.angle(solution[count:])
    # Flights may have different vertical datums, so assume at first that they cover ground of one elevation.
    ground_m = compute_flight_medians(priors.position[:, 2] - height_m, priors.flight)
    has_datum = priors.flight_sigma[:, 2] < MODEL_SIGMA_M
    reference_m = np.median(ground_m[has_datum] if has_datum.any() else ground_m)
    up_m = priors.position[:, 2] + np.where(has_datum, 0, reference_m - ground_m)
    state = BlockState(
        position=np.column_stack([centres.real, centres.imag, up_m]),
        rotation=Rotation.from_rotvec(np.outer(yaw, [0, 0, 1])).as_matrix() @ priors.rotation,
        lens_correction=np.zeros((len(priors.lens_sigma), LENS_SIZE)),
    )
    return state, np.asarray(height_m)


def estimate_initial_points(state: BlockState, height_m: Floats, observations: Observations) -> Floats:
    """Return each track's (T, 3) mean intersection with level ground `height_m` below its cameras."""
    slopes = _compute_slopes(state.rotation, observations)
    offsets = np.column_stack([slopes.real, slopes.imag, -np.ones(len(slopes))])
    points = state.position[observations.camera] + offsets * height_m[observations.camera, None]
    sizes = np.bincount(observations.track)
    return sum_by_group(observations.track, points, len(sizes)) / sizes[:, None]


def _compute_slopes(rotation: Floats, observations: Observations) -> Complexes:
    east, north, up = np.einsum("mij,mj->im", rotation[observations.camera], observations.direction)
    return np.asarray((east + 1j * north) / np.maximum(-up, MIN_RAY_DESCENT))


def _label_pairs(cameras: Indices) -> Indices:
    return np.unique(cameras[:, 0] * (cameras.max() + 1) + cameras[:, 1], return_inverse=True)[1]


def _compute_mean_residual(rotation: Floats, observations: Observations, matches: Indices) -> float:
    """Return the mean relative residual of each pair's best similarity transform between ray slopes."""
    pair = _label_pairs(observations.camera[matches])
    slopes = _compute_slopes(rotation, observations[matches.ravel()]).reshape(-1, 2)
    misfits = []
    for index in range(pair.max() + 1):
        a, b = (slopes[pair == index] - slopes[pair == index].mean(axis=0)).T
        correlation = abs(np.vdot(a, b)) / max(float(np.linalg.norm(a) * np.linalg.norm(b)), 1e-12)
        misfits.append(np.sqrt(max(1 - correlation**2, 1e-6)))
    return float(np.mean(misfits))
