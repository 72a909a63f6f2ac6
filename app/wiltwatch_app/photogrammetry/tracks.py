"""Tracks: groups of rays of one crown. A track has at most one ray per image and spans at most 30 days."""

import numpy as np
import shapely

from wiltwatch_app.photogrammetry.beam_search import estimate_point_density
from wiltwatch_app.photogrammetry.bundle_adjustment import Poses
from wiltwatch_app.photogrammetry.intersection import (
    compute_height_prior,
    compute_ray_precision,
    intersect_rays,
)
from wiltwatch_app.photogrammetry.scene import (
    MAX_DAYS_APART,
    Flags,
    Floats,
    Frames,
    Indices,
    Rays,
    renumber_labels,
)

OUTLIER_CHI2 = 20.0
# The errors of a track's rays are correlated, so a long track's total weight is capped at this many rays.
MAX_INDEPENDENT_RAYS = 4
# The fraction of a frame's detections that match no tree of another frame, mostly false positives.
CLUTTER_FRACTION = 0.25
FRAME_SEPARATION_M = 1e6


def build_tracks(frames: Frames, rays: Rays, matches: Indices) -> Indices:
    """Return (N,) track labels from (M, 2) `matches`, which are ray index pairs in descending order of
    confidence.

    A match that would violate a track constraint is skipped.
    """
    track = list(range(len(rays)))
    rays_by_image = [{image: ray} for ray, image in enumerate(frames.image[rays.frame].tolist())]
    spans = [(day, day) if day == day else (np.inf, -np.inf) for day in frames.day[rays.frame].tolist()]
    for a, b in matches.tolist():
        small, large = sorted((track[a], track[b]), key=lambda index: len(rays_by_image[index]))
        first_day, last_day = min(spans[small][0], spans[large][0]), max(spans[small][1], spans[large][1])
        if last_day - first_day > MAX_DAYS_APART or not rays_by_image[small].keys().isdisjoint(
            rays_by_image[large]
        ):
            continue
        for ray in rays_by_image[small].values():
            track[ray] = large
        rays_by_image[large].update(rays_by_image[small])
        spans[large] = first_day, last_day
    return renumber_labels(np.array(track, np.intp))


def compute_day_spans(frames: Frames, rays: Rays, track: Indices) -> tuple[Floats, Floats]:
    """Return the first and last day of each track, or (inf, -inf) for a track with no dates."""
    first_day, last_day = np.full(track.max() + 1, np.inf), np.full(track.max() + 1, -np.inf)
    np.fmin.at(first_day, track, frames.day[rays.frame])
    np.fmax.at(last_day, track, frames.day[rays.frame])
    return first_day, last_day


def compute_ray_weight(ray_count: Floats) -> Floats:
    """Return the weight of each ray in a track of `ray_count` rays, reduced for their correlation."""
    return MAX_INDEPENDENT_RAYS / np.maximum(ray_count, MAX_INDEPENDENT_RAYS)


def estimate_clutter_density(frames: Frames, rays: Rays, track: Indices) -> Floats:
    """Return the expected density, per square metre, of unmatched detections around each ray in its frame."""
    counts = np.bincount(rays.frame, minlength=len(frames))
    unmatched_fraction = np.bincount(rays.frame, np.bincount(track)[track] == 1, len(frames)) / np.maximum(
        counts, 1
    )
    local_density = estimate_point_density(
        np.column_stack([rays.ground[:, :2], FRAME_SEPARATION_M * rays.frame]), 0
    )
    base_density = CLUTTER_FRACTION * counts / shapely.area(frames.footprint)
    ray_base_density = base_density[rays.frame]
    unmatched_density = unmatched_fraction[rays.frame] * local_density
    return np.asarray(np.maximum(ray_base_density, unmatched_density))


def detach_rays(track: Indices, mask: Flags) -> Indices:
    """Move each ray in `mask` to a new single-ray track."""
    return renumber_labels(np.where(mask, len(track) + np.arange(len(track)), track))


def prune_outlier_rays(frames: Frames, rays: Rays, track: Indices, poses: Poses) -> Indices:
    """Detach rays with chi-square over `OUTLIER_CHI2`, largest first: an outlier biases its track's point."""
    corrected = poses.correct_rays(rays)
    precision = compute_ray_precision(corrected, poses.covariance)
    active = np.arange(len(rays))
    is_detached = np.zeros(len(rays), bool)
    while len(active):
        active_rays, group = corrected[active], renumber_labels(track[active])
        points, _ = intersect_rays(
            active_rays, precision[active], group, compute_height_prior(frames, active_rays, group)
        )
        residuals = active_rays.compute_residuals(points[group])
        chi2 = np.einsum("ni,nij,nj->n", residuals, precision[active], residuals)
        max_chi2 = np.zeros(len(points))
        np.maximum.at(max_chi2, group, chi2)
        is_outlier = (chi2 == max_chi2[group]) & (chi2 > OUTLIER_CHI2)
        is_detached[active[is_outlier]] = True
        active = active[(max_chi2[group] > OUTLIER_CHI2) & ~is_outlier]
    return detach_rays(track, is_detached)
