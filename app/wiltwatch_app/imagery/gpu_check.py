"""The measurements of `wiltwatch check-gpu`: agreement between two models' results, and throughput."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
from shapely.geometry import shape

from wiltwatch_app.imagery.batch_detection import Batch, detect_in_file, get_concurrent_image_count
from wiltwatch_app.imagery.inference import SerializedDetection
from wiltwatch_models.core.boxes import match_boxes
from wiltwatch_models.inference.model import Model

type Detections = Sequence[SerializedDetection]

# JPEG decoders and float formats round differently, so a crown this close to the threshold may be on
# either side of it.
_SCORE_MARGIN = 0.1
_MIN_MATCHED_FRACTION, _MAX_SCORE_DIFFERENCE, _MIN_MASK_IOU = 0.97, 0.02, 0.9


@dataclass(frozen=True)
class Agreement:
    matched_count: int
    # Crowns that only one side found, with a score at least `_SCORE_MARGIN` above the threshold.
    unmatched_count: int
    median_score_difference: float
    median_mask_iou: float

    @property
    def is_acceptable(self) -> bool:
        return (
            self.matched_count >= _MIN_MATCHED_FRACTION * (self.matched_count + self.unmatched_count)
            and self.median_score_difference <= _MAX_SCORE_DIFFERENCE
            and self.median_mask_iou >= _MIN_MASK_IOU
        )


def detect_in_images(model: Model, batch: Batch, max_image_count: int | None = None) -> list[Detections]:
    """Return the detections in each of the first images of `batch`, without registering them."""

    def detect_in_image(path: Path) -> Detections:
        return detect_in_file(model, path, batch.images[path], batch.overrides[path], None).detections

    with ThreadPool(get_concurrent_image_count(model)) as pool:
        return list(pool.imap(detect_in_image, islice(batch.images, max_image_count)))


def measure_agreement(
    expected: Sequence[Detections], actual: Sequence[Detections], threshold: float
) -> Agreement:
    """Compare two models' detections, given image by image, of which each scores at least `threshold`."""
    score_differences, mask_ious, unmatched_scores = [], [], []
    for first, second in zip(expected, actual, strict=True):
        matches = match_boxes([crown.box for crown in first], [crown.box for crown in second])
        score_differences += [abs(first[i].score - second[j].score) for i, j in matches.items()]
        mask_ious += [_compute_mask_iou(first[i], second[j]) for i, j in matches.items()]
        for crowns, matched_indices in ((first, set(matches)), (second, set(matches.values()))):
            unmatched_scores += [crown.score for i, crown in enumerate(crowns) if i not in matched_indices]
    return Agreement(
        matched_count=len(mask_ious),
        unmatched_count=sum(score >= threshold + _SCORE_MARGIN for score in unmatched_scores),
        median_score_difference=float(np.median(score_differences or [1])),
        median_mask_iou=float(np.median(mask_ious or [0])),
    )


def _compute_mask_iou(first: SerializedDetection, second: SerializedDetection) -> float:
    if first.mask is None or second.mask is None:
        return float(first.mask == second.mask)
    first_mask, second_mask = shape(first.mask), shape(second.mask)
    return float(first_mask.intersection(second_mask).area / first_mask.union(second_mask).area)


def measure_throughput(model: Model, batch: Batch) -> float:
    """Return images per second, from files to boxes and masks. An untimed pass warms up the model first."""
    detect_in_images(model, batch)
    start_s = time.perf_counter()
    image_count = len(detect_in_images(model, batch))
    return image_count / (time.perf_counter() - start_s)
