"""Copy-paste augmentation: single crowns, touching groups of crowns, and hard negatives."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from wiltwatch_models.core.boxes import Floats, compute_box_areas, compute_ios, get_enclosing_window
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.training.color_augmentation import (
    blend_pixels,
    recolor_pixels,
    sample_healthy_color,
    sample_log_uniform,
    sample_wilted_color,
)
from wiltwatch_models.training.sample import VOID, Instance, TrainingSample
from wiltwatch_models.training.sprites import Sprite

CROWN_DIAMETERS_M = (1.8, 15.0)
_MAX_IOS = 0.35


def paste_crown_group(
    sample: TrainingSample, sample_sprite: Callable[[], Sprite], gsd_m: float, rng: Generator
) -> None:
    """Paste adjacent crowns of similar size, some green so that paste artifacts do not predict the label."""
    diameter = sample_log_uniform(rng, *CROWN_DIAMETERS_M) / gsd_m
    colour, shadow = sample_wilted_color(rng), rng.uniform(0.15, 0.7)
    pasted_centers = [rng.uniform(0.1, 0.9, 2) * sample.regions.shape[::-1]]
    for n in range(rng.choice([1, 2, 4, 8, 14])):
        angle = rng.uniform(0, 2 * np.pi)
        step = diameter * rng.uniform(0.75, 1.05) * np.array([np.cos(angle), np.sin(angle)])
        centre = pasted_centers[rng.integers(len(pasted_centers))] + step * (n > 0)
        sprite = sample_sprite()
        rgba = _warp_sprite(sprite, centre, diameter * rng.uniform(0.75, 1.25), sample, rng)
        wilted = rng.random() < 0.75
        tint = (
            colour * rng.uniform(0.88, 1.12) * rng.normal(1, 0.02, 3) if wilted else sample_healthy_color(rng)
        )
        if (box := _find_paste_box(sample, rgba)) is None:
            continue
        keep_original_color = (
            wilted and sprite.mask_source != "estimated" and not sprite.is_procedural and rng.random() < 0.6
        )
        slices = _composite_sprite(sample, rgba, box, None if keep_original_color else tint, shadow)
        is_large_enough = compute_box_areas(box) > 0.1 * diameter**2
        instance = Instance(
            box, mask_source=sprite.mask_source, stage=sprite.stage if keep_original_color else None
        )
        region_id = (sample.add_instance(instance) if is_large_enough else VOID) if wilted else 0
        sample.regions[slices][rgba[slices][..., 3] > 127] = region_id
        pasted_centers.append(centre)


def paste_hard_negative(
    sample: TrainingSample, sprite: Sprite, background: Pixels, gsd_m: float, rng: Generator
) -> None:
    """Paste a crown-shaped region of `background`, an image without diseased trees."""
    centre = rng.uniform(0.1, 0.9, 2) * sample.regions.shape[::-1]
    rgba = _warp_sprite(sprite, centre, sample_log_uniform(rng, *CROWN_DIAMETERS_M) / gsd_m, sample, rng)
    rgba[..., :3] = background
    if (box := _find_paste_box(sample, rgba)) is not None:
        slices = _composite_sprite(sample, rgba, box, None, rng.uniform(0, 0.4))
        sample.regions[slices][rgba[slices][..., 3] > 127] = 0


def _warp_sprite(
    sprite: Sprite, centre: Floats, diameter: float, sample: TrainingSample, rng: Generator
) -> Pixels:
    """Return `sprite`, rotated and scaled, on a transparent RGBA layer of the size of `sample`."""
    rgba = sprite.rgba
    while max(rgba.shape[:2]) > 1.6 * diameter:
        rgba = np.asarray(cv2.pyrDown(rgba), np.uint8)
    sprite_center = np.array(rgba.shape[1::-1]) / 2
    matrix = cv2.getRotationMatrix2D(
        tuple(sprite_center), rng.uniform(0, 360), diameter / max(rgba.shape[:2])
    )
    matrix[:, 2] += centre - sprite_center
    # A transparent border in the sprite's own colors prevents black from being interpolated into its edge.
    padded = cv2.copyMakeBorder(rgba, 2, 2, 2, 2, cv2.BORDER_REPLICATE)
    padded[..., 3] = np.pad(rgba[..., 3], 2)
    return np.asarray(cv2.warpAffine(padded, matrix, sample.regions.shape[::-1]), np.uint8)


def _find_paste_box(sample: TrainingSample, rgba: Pixels) -> Floats | None:
    """Return the box of the opaque pixels of `rgba`, or None if outside `sample` or occluding an instance."""
    x, y, width, height = cv2.boundingRect((rgba[..., 3] > 127).view(np.uint8))
    box = np.array([x, y, x + width, y + height], float)
    return None if min(width, height) < 4 or (compute_ios(box, sample.get_boxes()) > _MAX_IOS).any() else box


def _composite_sprite(
    sample: TrainingSample, rgba: Pixels, box: Floats, tint: Floats | None, shadow: float
) -> tuple[slice, slice]:
    """Blend `rgba` and its shadow into `sample`, and return the slices that were modified."""
    shadow_radius = int(np.sqrt(compute_box_areas(box)) / 8) + 2
    slices = get_enclosing_window(box + np.array([-1, -1, 1, 1]) * shadow_radius).slices
    alpha = np.asarray(cv2.blur(rgba[slices][..., 3], (3, 3)) / 255)
    colours = rgba[slices][..., :3] if tint is None else recolor_pixels(rgba[slices][..., :3], alpha, tint)
    shadow_alpha = shadow * np.minimum(2 * cv2.blur(alpha, (2 * shadow_radius - 1, 2 * shadow_radius - 1)), 1)
    blend_pixels(sample.pixels[slices], np.zeros_like(colours), shadow_alpha)
    blend_pixels(sample.pixels[slices], colours, alpha)
    return slices
