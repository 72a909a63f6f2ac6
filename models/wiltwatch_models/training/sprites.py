"""Crown sprites for copy-paste augmentation: extracted from labeled tiles, or generated procedurally."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from wiltwatch_models.core.boxes import compute_box_sizes, get_enclosing_window
from wiltwatch_models.core.detection import Stage
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.training.sample import MaskSource, TrainingSample

_MIN_SIDE_PX = 30
_CANVAS_PX = 192


@dataclass(frozen=True)
class Sprite:
    rgba: Pixels
    mask_source: MaskSource
    stage: Stage | None = None
    is_procedural: bool = False


def find_sprite_crowns(tile: TrainingSample) -> list[int]:
    """Return the indices of the untruncated, roughly circular crowns that are large enough for texture."""
    indices = []
    for index in tile.get_crown_indices():
        instance = tile.instances[index]
        box, extent = instance.box, np.array(tile.regions.shape[::-1])
        short_side, long_side = np.sort(compute_box_sizes(box))
        if (
            not instance.is_difficult
            and short_side >= max(_MIN_SIDE_PX, 0.6 * long_side)
            and (box[:2] > 1).all()
            and (box[2:] < extent - 1).all()
            and (tile.regions[get_enclosing_window(box).slices] == index + 1).mean() > 0.4
        ):
            indices.append(index)
    return indices


def extract_sprite(tile: TrainingSample, index: int) -> Sprite:
    instance = tile.instances[index]
    slices = get_enclosing_window(instance.box).slices
    alpha = np.uint8(255) * (tile.regions[slices] == index + 1)
    return Sprite(np.dstack([tile.pixels[slices], alpha]), instance.mask_source, instance.stage)


def generate_sprite(rng: Generator) -> Sprite:
    """Generate a grey conifer seen from above: whorls of branches with tufts of needles, lit from one side.

    Labeled crowns are a few dozen pixels wide, and blur when upsampled. Procedural ones provide the
    texture of large crowns and of low-altitude imagery.
    """
    luminance, alpha = np.zeros((2, _CANVAS_PX, _CANVAS_PX), np.uint8)
    radius = _CANVAS_PX * 0.42
    apex = _CANVAS_PX / 2 + rng.normal(0, 0.1 * radius, 2)
    lobes = rng.uniform(0.72, 1.05, 8)
    sunlight, depth, bushiness = rng.uniform(0, 0.35), rng.uniform(0.15, 0.6), rng.uniform(0.02, 0.11)
    rounded = rng.random() < 0.5
    thickness, branch_count = int(rng.integers(1, 4)), int(rng.integers(50, 130))
    for height in np.linspace(0, 1, branch_count):
        angle = rng.uniform(0, 2 * np.pi)
        branch_length = np.interp(angle, np.arange(8) * np.pi / 4, lobes, period=2 * np.pi) * np.sqrt(
            1 - 0.95 * height
        )
        heading = np.array([np.cos(angle), np.sin(angle)])
        root = apex * height + _CANVAS_PX / 2 * (1 - height)
        brightness = (
            190
            * (1 - depth * (1 - height))
            * (1 + sunlight * heading[0] * branch_length)
            * rng.uniform(0.8, 1.2)
        )
        # A pine carries its needles in clumps at the ends of its branches, a spruce all along them.
        needle_positions = rng.normal(0.9, bushiness, 22) if rounded else rng.uniform(0.3, 1, 22)
        starts = (
            root
            + np.outer(needle_positions * branch_length * radius, heading)
            + rng.normal(0, bushiness * radius * 0.6, (22, 2))
        )
        ends = starts + rng.normal(0, 3, (22, 2)) + (0 if rounded else 6) * heading
        needles = np.stack([starts, ends], axis=1).astype(np.int32)
        cv2.polylines(luminance, list(needles + 2), False, brightness * 0.55, thickness + 1)
        for part in np.split(needles, 2):
            cv2.polylines(
                luminance, list(part), False, min(brightness * rng.uniform(0.85, 1.15), 255), thickness
            )
        cv2.polylines(alpha, list(needles), False, 255, thickness + 2)
    closed_alpha = cv2.morphologyEx(
        alpha, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    )
    grey = cv2.GaussianBlur(np.maximum(luminance, 60), (0, 0), rng.uniform(0.6, 1.3))
    x, y, width, crop_height = cv2.boundingRect(closed_alpha)
    rgba = np.dstack([grey, grey, grey, closed_alpha]).astype(np.uint8)
    return Sprite(rgba[y : y + crop_height, x : x + width], mask_source="model", is_procedural=True)
