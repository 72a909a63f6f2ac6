"""Inference with the detector or the segmenter by itself, as in the papers' evaluations."""

import math
from collections.abc import Callable, Sequence
from itertools import batched, product

import cv2
import numpy as np
from scipy.special import expit

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.boxes import Floats, apply_nms, make_box_array
from wiltwatch_models.core.detection import Detection
from wiltwatch_models.core.engine import OutputArray
from wiltwatch_models.core.model_card import ModelCard
from wiltwatch_models.core.source import Pixels, Window, resample_image
from wiltwatch_models.datasets.dataset import Example
from wiltwatch_models.evaluation.metrics import UNDETECTED_SCORE
from wiltwatch_models.inference.crops import make_detector_input
from wiltwatch_models.inference.tiling import split_into_tiles

# `Engine.detect_boxes` or `Engine.segment_crops`.
Network = Callable[[Pixels], Sequence[OutputArray]]

# FCOS defaults: the minimum score, and the maximum number of boxes per input before NMS.
_MIN_SCORE, _MAX_BOXES = 0.05, 1000
_MIN_PROBABILITY = 0.005
_CROPS_PER_BATCH = 8


def run_detector_only(detector: Network, card: ModelCard, example: Example) -> list[Detection]:
    """Return the detector's boxes after NMS, with the detector's own scores and no outlines."""
    architecture = card.architecture
    pixels = _resample_to_model_gsd(example, architecture)
    height, width = pixels.shape[:2]
    all_boxes, all_scores = [], []
    for tile in split_into_tiles(Window(0, 0, width, height), width, height, architecture.gsd_m, card):
        (scores,), (boxes,) = detector(make_detector_input(pixels[tile.window.slices], architecture)[None])
        top_indices = np.argsort(-scores, kind="stable")[:_MAX_BOXES]
        image_boxes = make_box_array(boxes[top_indices]) * architecture.reduction + tile.window[:2] * 2
        image_boxes = image_boxes.clip(0, (width, height) * 2)
        keep_mask = (
            (scores[top_indices] >= _MIN_SCORE)
            & tile.contains_box_centers(image_boxes)
            & (image_boxes[:, 2:] > image_boxes[:, :2]).all(axis=1)
        )
        all_boxes.append(image_boxes[keep_mask])
        all_scores.append(scores[top_indices][keep_mask])
    detected_boxes = np.concatenate(all_boxes) * np.tile(
        np.divide(example.pixels.shape[1::-1], (width, height)), 2
    )
    scores = np.concatenate(all_scores).astype(float)
    return [
        Detection(tuple(detected_boxes[i].tolist()), float(scores[i]), None)
        for i in apply_nms(detected_boxes, scores)
    ]


def run_segmenter_only(segmenter: Network, architecture: Architecture, example: Example) -> Floats:
    """Return the (H, W) probability of disease per pixel, using the fewest crops that cover the image."""
    crop_px = architecture.segmenter.crop_px
    pixels = _resample_to_model_gsd(example, architecture)
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, ((0, max(crop_px - height, 0)), (0, max(crop_px - width, 0)), (0, 1)))
    starts = (
        np.linspace(0, length_px - crop_px, math.ceil(length_px / crop_px)).round().astype(int)
        for length_px in padded.shape[:2]
    )
    windows = [Window(x, y, x + crop_px, y + crop_px).slices for y, x in product(*starts)]
    logit_sums, counts = np.zeros((2, *padded.shape[:2]), np.float32)
    for batch in batched(windows, _CROPS_PER_BATCH, strict=False):
        for slices, logits in zip(
            batch, segmenter(np.stack([padded[slices] for slices in batch]))[0], strict=True
        ):
            logit_sums[slices] += logits
            counts[slices] += 1
    probabilities = expit(cv2.resize((logit_sums / counts)[:height, :width], example.pixels.shape[1::-1]))
    return np.asarray(np.where(probabilities >= _MIN_PROBABILITY, probabilities, UNDETECTED_SCORE))


def _resample_to_model_gsd(example: Example, architecture: Architecture) -> Pixels:
    height, width = (
        max(round(length_px * example.gsd_m / architecture.gsd_m), 1)
        for length_px in example.pixels.shape[:2]
    )
    return resample_image(example.pixels, (width, height))
