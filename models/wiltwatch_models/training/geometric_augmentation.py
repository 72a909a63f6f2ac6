"""Geometric augmentation: a labeled tile randomly translated, flipped, scaled and cropped."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from wiltwatch_models.core.boxes import (
    Floats,
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    get_enclosing_window,
)
from wiltwatch_models.core.source import resample_image
from wiltwatch_models.training.color_augmentation import (
    sample_log_uniform,
)
from wiltwatch_models.training.sample import VOID, TrainingSample

_MIN_VISIBLE_FRACTION = 0.3
_MIN_SHRUNK_BOX_PX = 14
_MIN_REGION_AREAS_PX = {"labelled": 16, "model": 48}


def sample_scale(rng: Generator, *, preserve_scale: bool = False) -> float:
    """Sample a factor by which to enlarge a tile. With `preserve_scale`, it stays close to 1."""
    scale_range = (0.85, 1.18) if preserve_scale else (0.52, 1.5) if rng.random() < 0.88 else (1.5, 3)
    return sample_log_uniform(rng, *scale_range)


def sample_random_view(
    tile: TrainingSample, max_size: tuple[int, int], scale: float, rng: Generator
) -> TrainingSample:
    """Return a random view of `tile` at `scale`. It is smaller than `max_size` where the tile is."""
    stretch = sample_log_uniform(rng, 0.88, 1.14)
    linear = np.diag(scale * np.array([stretch, 1 / stretch]) * rng.choice([-1, 1], 2))[rng.permutation(2)]
    extent = np.array(tile.regions.shape[::-1])
    width, height = np.minimum(max_size, np.abs(linear) @ extent).astype(int).clip(min=1).tolist()
    half_extent = np.abs(np.linalg.inv(linear)) @ (width, height) / 2
    center = rng.uniform(0, extent)
    if tile.instances and rng.random() < 0.65:
        center = compute_box_centers(tile.instances[rng.integers(len(tile.instances))].box)
        center = center + rng.uniform(-1.15, 1.15, 2) * half_extent
    center = center.clip(half_extent, extent - half_extent)
    if rng.random() < 0.2:
        linear = cv2.getRotationMatrix2D((0, 0), rng.uniform(-45, 45), 1)[:, :2] @ linear
    return warp_tile(tile, np.c_[linear, np.array([width, height]) / 2 - linear @ center], (width, height))


def shrink_tile(tile: TrainingSample, factor: int) -> TrainingSample:
    """Return `tile` as a coarse level of a multiscale search sees it. Crowns that become specks are void."""
    size = tile.regions.shape[1] // factor, tile.regions.shape[0] // factor
    pixels = resample_image(tile.pixels[: size[1] * factor, : size[0] * factor], size)
    regions = tile.regions[factor // 2 :: factor, factor // 2 :: factor][: size[1], : size[0]]
    shrunk = TrainingSample(pixels, np.where(regions > 0, VOID, 0).astype(np.uint16))
    for region_id, instance in enumerate(tile.instances, 1):
        box = (instance.box / factor).clip(0, size * 2)
        if compute_box_sizes(box).min() >= _MIN_SHRUNK_BOX_PX:
            shrunk.regions[regions == region_id] = shrunk.add_instance(replace(instance, box=box))
    return shrunk


def warp_tile(tile: TrainingSample, matrix: Floats, size: tuple[int, int]) -> TrainingSample:
    """Warp `tile` and its labels to `size` by the (2, 3) affine tile-to-view `matrix`."""
    # OpenCV counts from the centre of the first pixel, boxes from its corner.
    opencv_matrix = matrix + np.c_[np.zeros((2, 2)), matrix[:, :2].sum(axis=1) / 2 - 0.5]
    pixels = np.asarray(cv2.warpAffine(tile.pixels, opencv_matrix, size), np.uint8)
    regions = cv2.warpAffine(tile.regions, opencv_matrix, size, flags=cv2.INTER_NEAREST)
    view = TrainingSample(pixels, np.where(regions == VOID, VOID, 0).astype(np.uint16))
    boxes, linear = tile.get_boxes(), matrix[:, :2]
    centers = compute_box_centers(boxes) @ linear.T + matrix[:, 2]
    # A crown is closer to the ellipse in its box than to the box, whose corners a rotation would swing out.
    half_sizes = np.sqrt((compute_box_sizes(boxes) / 2) ** 2 @ linear.T**2)
    unclipped_boxes = np.hstack([centers - half_sizes, centers + half_sizes])
    clipped_boxes = unclipped_boxes.clip(0, size * 2)
    areas, unclipped_areas = compute_box_areas(clipped_boxes), compute_box_areas(unclipped_boxes)
    for index in np.flatnonzero(areas >= 1):
        instance, box = tile.instances[index], clipped_boxes[index]
        window, visible_fraction = get_enclosing_window(box), areas[index] / unclipped_areas[index]
        if instance.has_outline:
            window = window.add_margin(round(half_sizes[index].max() / 2), *size)
        region = regions[window.slices] == index + 1
        is_visible = visible_fraction >= _MIN_VISIBLE_FRACTION
        if instance.has_outline or (instance.mask_source == "model" and visible_fraction < 0.5):
            x, y, width, height = cv2.boundingRect(region.view(np.uint8))
            box = np.array([x, y, x + width, y + height], float) + window[:2] * 2
            is_visible = region.sum() >= _MIN_REGION_AREAS_PX[instance.mask_source]
        view.regions[window.slices][region] = (
            view.add_instance(replace(instance, box=box)) if is_visible else VOID
        )
    return view
