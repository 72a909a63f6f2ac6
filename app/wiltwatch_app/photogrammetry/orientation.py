"""Correction of photos rotated in an image viewer.

Their metadata keeps the original yaw, so the rotation is detectable only from neighbouring frames.
"""

from dataclasses import replace

import numpy as np

from wiltwatch_app.photogrammetry.scene import Indices, Rays, Ties

MIN_VOTES = 2


def estimate_quarter_turns(frame_count: int, ties: list[Ties], aligned_frames: list[int]) -> Indices:
    """Return the number of anticlockwise quarter turns that aligns each frame with its neighbours.

    `aligned_frames` lists a frame once for each neighbour whose pattern it already matches.
    """
    votes = np.zeros((frame_count, 4), np.intp)
    votes[:, 0] = np.bincount(np.array(aligned_frames, np.intp), minlength=frame_count)
    for a, b in ties:
        points_a, points_b = (rays.ground[:, 0] + 1j * rays.ground[:, 1] for rays in (a, b))
        angle = np.angle(((points_b - points_b.mean()) * np.conj(points_a - points_a.mean())).sum())
        turn_count = round(angle / (np.pi / 2))
        for rays, turn in ((a, turn_count), (b, -turn_count)):
            votes[rays.frame[0], turn % 4 if rays.slope.any() else 0] += 1
    # A rotated photo also adds a wrong vote to each of its neighbours, but their other neighbours outvote it.
    max_votes = votes.max(axis=1)
    return np.where(
        (max_votes >= MIN_VOTES) & (3 * max_votes > 2 * votes.sum(axis=1)), votes.argmax(axis=1), 0
    )


def rotate_rays(rays: Rays, turn_counts: Indices) -> Rays:
    """Return `rays` with each frame rotated `turn_counts` quarter turns about its camera's vertical."""
    offset = rays.ground - rays.origin
    horizontal = (offset[:, 0] + 1j * offset[:, 1]) * 1j ** turn_counts[rays.frame]
    ground = rays.origin + np.column_stack([horizontal.real, horizontal.imag, offset[:, 2]])
    return replace(rays, ground=np.where(turn_counts[rays.frame, None] > 0, ground, rays.ground))
