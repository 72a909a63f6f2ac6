"""Labeled images resampled to the model's GSD, with a region for each crown."""

import cv2
import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import Floats, compute_box_centers, compute_box_sizes, get_enclosing_window
from wiltwatch_models.core.detection import DISEASED
from wiltwatch_models.core.source import Pixels, Window, resample_image
from wiltwatch_models.datasets.dataset import Example
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID
from wiltwatch_models.training.sample import VOID, Instance, MaskSource, TrainingSample

# A model-labelled mask that fills less of its box is of a branch, or of the ground.
_MIN_MODEL_REGION_FRACTION = 0.25


def load_tile(example: Example, gsd_m: float) -> TrainingSample:
    height, width = example.pixels.shape[:2]
    size = (max(round(width * example.gsd_m / gsd_m), 1), max(round(height * example.gsd_m / gsd_m), 1))
    tile = TrainingSample(resample_image(example.pixels, size), np.zeros(size[::-1], np.uint16))
    mask = np.zeros(size[::-1], np.uint8)
    if example.mask is not None:
        mask = np.asarray(cv2.resize(example.mask, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)
        tile.regions[mask == MASK_VOID] = VOID
    model_ids = np.zeros(size[::-1], np.int32)
    if example.model_labelled_masks is not None:
        model_ids[:] = cv2.resize(
            example.model_labelled_masks.astype(np.int32), size, interpolation=cv2.INTER_NEAREST
        )
    # A pixel in several boxes goes to the one whose centre is nearest, in units of the box's size.
    min_radii = np.full(size[::-1], np.inf, np.float32)
    for voc_object in example.objects:
        box = (np.array(voc_object.box) * np.tile([size[0] / width, size[1] / height], 2)).clip(0, size * 2)
        slices = get_enclosing_window(box).slices
        # A difficult object with a stage is a crown that is hard to see. Without one, it may be no crown.
        if voc_object.difficult and not voc_object.stage:
            tile.regions[slices][tile.regions[slices] == 0] = VOID
        elif voc_object.label != DISEASED:
            tile.add_instance(Instance(box, voc_object.label))
        else:
            diseased_mask = mask[slices] == MASK_DISEASED
            # A crown without an outline is void in the mask, though a neighbor's outline may extend into its
            # box.
            mask_source: MaskSource
            if diseased_mask.sum() > (mask[slices] == MASK_VOID).sum():
                region, mask_source = diseased_mask, "labelled"
            elif (region := _select_model_region(model_ids, box)).mean() >= _MIN_MODEL_REGION_FRACTION:
                mask_source = "model"
            else:
                region, mask_source = estimate_region(tile.pixels, box), "estimated"
            radii = _compute_normalized_radii(get_enclosing_window(box), box)
            instance_mask = region & (radii < min_radii[slices])
            tile.regions[slices][instance_mask] = tile.add_instance(
                Instance(box, DISEASED, mask_source, voc_object.stage, voc_object.difficult)
            )
            min_radii[slices][instance_mask] = radii[instance_mask]
    return tile


def _select_model_region(ids: NDArray[np.int32], box: Floats) -> NDArray[np.bool_]:
    """Return the pixels of `box` that have its most frequent instance id. Id 0 is background."""
    box_ids = ids[get_enclosing_window(box).slices]
    return np.asarray(box_ids == np.bincount(box_ids.ravel(), minlength=2)[1:].argmax() + 1)


def _compute_normalized_radii(window: Window, box: Floats) -> Floats:
    """Each pixel's distance from the box's centre, which is 1 on the ellipse inscribed in the box."""
    (x, y), (width, height) = compute_box_centers(box), np.maximum(compute_box_sizes(box), 1)
    columns, rows = np.arange(window.x0, window.x1) + 0.5, np.arange(window.y0, window.y1)[:, None] + 0.5
    return np.asarray(2 * np.hypot((columns - x) / width, (rows - y) / height))


def estimate_region(pixels: Pixels, box: Floats) -> NDArray[np.bool_]:
    """Return a mask of the pixels in `box` that probably belong to its crown.

    A linear discriminant separates the colors at the box's center from those around it. The inscribed
    ellipse is the prior where color is ambiguous.
    """
    inner = get_enclosing_window(box)
    outer = get_enclosing_window(
        (box + np.outer([-0.3, 0.3], compute_box_sizes(box)).ravel()).clip(0, pixels.shape[1::-1] * 2)
    )
    radii = _compute_normalized_radii(outer, box)
    evidence = 2.5 * (0.85 - radii)
    sigma = max(compute_box_sizes(box).mean() / 40, 0.7)
    colours = cv2.GaussianBlur(
        cv2.cvtColor(pixels[outer.slices], cv2.COLOR_RGB2Lab).astype(float), (0, 0), sigma
    )
    crown_colors, background_colors = colours[radii < 0.55], colours[radii > 1.15]
    if min(len(crown_colors), len(background_colors)) > 8:
        mean_difference = crown_colors.mean(axis=0) - background_colors.mean(axis=0)
        axis = np.linalg.solve(
            np.cov(crown_colors.T) + np.cov(background_colors.T) + np.eye(3), mean_difference
        )
        projection = (colours - background_colors.mean(axis=0)) @ axis / max(mean_difference @ axis, 1e-6)
        evidence = evidence + 2 * (projection.clip(-0.1, 1.1) - 0.45)
    region = cv2.GaussianBlur(evidence, (0, 0), sigma) > 0
    x, y = inner.x0 - outer.x0, inner.y0 - outer.y0
    return np.asarray(region[y : y + inner.height, x : x + inner.width])
