"""Detection and segmentation metrics against a data set's ground truth."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import (
    Floats,
    Indices,
    compute_box_areas,
    compute_iou,
    get_enclosing_window,
    make_box_array,
)
from wiltwatch_models.core.detection import DISEASED, Detection, Stage
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import Metrics, Misses, PixelMetrics
from wiltwatch_models.core.source import ArraySource, Pixels
from wiltwatch_models.datasets.dataset import Dataset, Example
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID
from wiltwatch_models.inference.model import Model
from wiltwatch_models.inference.multiscale import detect_at_unknown_resolution

MATCH_IOU, LOOSE_MATCH_IOU = 0.5, 0.25
# Lower scores are nearly all false, and so many that they would hide the calibration of the rest.
MIN_CALIBRATED_SCORE = 0.02
PAPER_SCORE_THRESHOLD = 0.5
# Sentinel score for a crown or pixel that no detection covers.
UNDETECTED_SCORE = -1.0
SIZE_CATEGORIES = ("small", "medium", "large")
_SMALL_PX, _LARGE_PX = 32, 96


class PixelScores(NamedTuple):
    positive_scores: Floats  # scores of the ground-truth diseased pixels
    negative_scores: Floats  # scores of the other pixels that have one


class StageResult(NamedTuple):
    """A crown with a labelled stage, and the detection that matches it at `LOOSE_MATCH_IOU`."""

    true_stage: Stage
    predicted_stage: Stage | None
    score: float


@dataclass(frozen=True)
class MatchResult:
    """One image's detections, each a true or false positive, from which metrics at any threshold follow."""

    crowns: int
    area_ha: float
    scores: Floats
    is_true_positive: NDArray[np.bool_]
    pixel_scores: PixelScores | None
    name: str = ""
    boxes: Floats = field(default_factory=partial(make_box_array, []))
    crown_boxes: Floats = field(default_factory=partial(make_box_array, []))
    # For each ground-truth crown, the score of its matched detection.
    crown_scores: Floats = field(default_factory=partial(np.zeros, 0))
    # `scores` and `is_true_positive` at `LOOSE_MATCH_IOU`.
    loose_scores: Floats = field(default_factory=partial(np.zeros, 0))
    is_loose_true_positive: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    stage_results: list[StageResult] = field(default_factory=list)


def require_split_names(dataset: Dataset, split: str) -> list[str]:
    if not (names := dataset.list_names(split)):
        raise ModelError(
            "dataset_split_empty", t"{dataset.name} has no images in its {split} split. Name another split."
        )
    return names


def evaluate_model(model: Model, dataset: Dataset, split: str, threshold: float | None = None) -> Metrics:
    match_results = [
        evaluate_image(model, dataset.read_example(name)) for name in require_split_names(dataset, split)
    ]
    return compute_metrics(match_results, model.card.threshold if threshold is None else threshold)


def predict_detections(model: Model, example: Example) -> list[Detection]:
    """Search `example` as a job would: over several scales if its resolution is unknown."""
    detect = partial(detect_at_unknown_resolution, model) if example.is_gsd_assumed else model.detect
    return detect(ArraySource(example.pixels), example.gsd_m, min_score=0)


def evaluate_image(model: Model, example: Example) -> MatchResult:
    return match_detections(predict_detections(model, example), example)


def match_detections(detections: list[Detection], example: Example) -> MatchResult:
    """Match `detections` greedily, by descending score, to the unmatched crown with the highest IoU.

    Crowns marked difficult, and detections that match only those, are ignored.
    """
    detections = sorted(detections, key=lambda detection: -detection.score)
    boxes = make_box_array([detection.box for detection in detections])
    scores = np.array([detection.score for detection in detections])
    crowns = [voc_object for voc_object in example.objects if voc_object.label == DISEASED]
    crown_boxes = make_box_array([crown.box for crown in crowns])
    is_difficult = np.array([crown.difficult for crown in crowns], bool)
    ious = compute_iou(boxes[:, None], crown_boxes)
    match_indices, is_counted, is_true_positive = _match_boxes(ious, is_difficult, MATCH_IOU)
    loose_indices, is_loosely_counted, is_loose_true_positive = _match_boxes(
        ious, is_difficult, LOOSE_MATCH_IOU
    )
    # Index -1, of a crown without a match, selects the appended value.
    padded_scores, stages = (
        np.append(scores, UNDETECTED_SCORE),
        [*(detection.stage for detection in detections), None],
    )
    mask = example.mask
    return MatchResult(
        crowns=int((~is_difficult).sum()),
        area_ha=compute_area_ha(example),
        scores=scores[is_counted],
        is_true_positive=is_true_positive[is_counted],
        pixel_scores=None
        if mask is None
        else partition_pixel_scores(rasterize_scores(detections, example), mask),
        name=example.name,
        boxes=boxes[is_counted],
        crown_boxes=crown_boxes[~is_difficult],
        crown_scores=padded_scores[match_indices[~is_difficult]],
        loose_scores=scores[is_loosely_counted],
        is_loose_true_positive=is_loose_true_positive[is_loosely_counted],
        stage_results=[
            StageResult(crown.stage, stages[index], padded_scores[index])
            for crown, index in zip(crowns, loose_indices, strict=True)
            if crown.stage
        ],
    )


def _match_boxes(
    ious: Floats, is_difficult: NDArray[np.bool_], min_iou: float
) -> tuple[Indices, NDArray[np.bool_], NDArray[np.bool_]]:
    """Match by the (D, C) `ious` of detections, in descending order of score, with crowns.

    Returns:
        For each crown, the index of its detection or -1. For each detection, whether it is counted, and
        whether it is a true positive.
    """
    match_indices = np.full(len(is_difficult), -1)
    is_counted, is_true_positive = np.ones(len(ious), bool), np.zeros(len(ious), bool)
    for index in np.flatnonzero((ious >= min_iou).any(axis=1)):
        free_ious = ious[index] * (match_indices < 0)
        is_true_positive[index] = (free_ious[~is_difficult] >= min_iou).any()
        is_counted[index] = is_true_positive[index] or not (ious[index, is_difficult] >= min_iou).any()
        free_ious *= is_difficult != is_true_positive[index]
        if free_ious.max() >= min_iou:
            match_indices[free_ious.argmax()] = index
    return match_indices, is_counted, is_true_positive


def compute_area_ha(example: Example) -> float:
    return float(example.pixels[..., 0].size * example.gsd_m**2 / 1e4)


def rasterize_scores(detections: list[Detection], example: Example) -> Floats:
    """Return an (H, W) map of the highest score among the detections whose mask covers each pixel."""
    score_map = np.full(example.pixels.shape[:2], UNDETECTED_SCORE)
    for detection in sorted(detections, key=lambda detection: detection.score):
        if detection.mask is not None:
            slices = get_enclosing_window(np.array(detection.box)).slices
            rows, columns = np.mgrid[slices] + 0.5
            score_map[slices][shapely.contains_xy(detection.mask, columns, rows)] = detection.score
    return score_map


def partition_pixel_scores(scores: Floats, mask: Pixels) -> PixelScores:
    diseased = mask == MASK_DISEASED
    return PixelScores(
        scores[diseased], scores[~diseased & (mask != MASK_VOID) & (scores != UNDETECTED_SCORE)]
    )


def compute_ap(scores: Floats, is_true_positive: NDArray[np.bool_], crown_count: int) -> float:
    """COCO's AP: the mean, over 101 levels of recall, of the best precision at or above that level."""
    true_positives = np.cumsum(is_true_positive[np.argsort(-scores, kind="stable")])
    precision = np.append(true_positives / np.arange(1, len(true_positives) + 1), 0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(true_positives / crown_count, np.linspace(0, 1, 101))].mean())


def compute_metrics(
    match_results: list[MatchResult], threshold: float, *, include_masks: bool = True
) -> Metrics:
    """Compute AP over all scores, the first paper's metrics at score 0.5, and the rest at `threshold`."""
    crown_count = sum(result.crowns for result in match_results)
    scores = np.concatenate([result.scores for result in match_results])
    is_true_positive = np.concatenate([result.is_true_positive for result in match_results])
    prediction_count, true_positives = (
        int((scores >= threshold).sum()),
        int(is_true_positive[scores >= threshold].sum()),
    )
    pixel_scores = [result.pixel_scores for result in match_results if include_masks and result.pixel_scores]
    return Metrics(
        images=len(match_results),
        crowns=crown_count,
        threshold=threshold,
        ap50=compute_ap(scores, is_true_positive, crown_count) if crown_count else None,
        recall=true_positives / crown_count if crown_count else None,
        precision=true_positives / max(prediction_count, 1) if crown_count else None,
        false_alarms_per_ha=(prediction_count - true_positives)
        / sum(result.area_ha for result in match_results),
        recall_at_half=is_true_positive[scores >= PAPER_SCORE_THRESHOLD].sum() / crown_count
        if crown_count
        else None,
        misses_by_size=_count_misses_by_size(match_results) if crown_count else {},
        **(_compute_loose_metrics(match_results, threshold) if crown_count else {}),
        **compute_pixel_metrics(pixel_scores, threshold).model_dump(),
    )


def _compute_loose_metrics(match_results: list[MatchResult], threshold: float) -> dict[str, Any]:
    crown_count = sum(result.crowns for result in match_results)
    scores = np.concatenate([result.loose_scores for result in match_results])
    is_true_positive = np.concatenate([result.is_loose_true_positive for result in match_results])
    stage_results = [stage_result for result in match_results for stage_result in result.stage_results]
    is_found = [score >= threshold for stage, _, score in stage_results if stage == "yellowing"]
    is_correct = [
        predicted_stage == stage
        for stage, predicted_stage, score in stage_results
        if stage != "yellowing" and predicted_stage and score >= threshold
    ]
    is_binned = scores >= MIN_CALIBRATED_SCORE
    bin_errors = np.bincount(
        (10 * scores[is_binned]).astype(int).clip(max=9), (scores - is_true_positive)[is_binned]
    )
    return {
        "ap25": compute_ap(scores, is_true_positive, crown_count),
        "recall_at_iou25": is_true_positive[scores >= threshold].sum() / crown_count,
        "yellowing_recall": np.mean(is_found) if is_found else None,
        "red_grey_accuracy": np.mean(is_correct) if is_correct else None,
        "calibration_error": np.abs(bin_errors).sum() / is_binned.sum() if is_binned.any() else None,
    }


def _count_misses_by_size(match_results: list[MatchResult]) -> dict[str, Misses]:
    area = np.concatenate([compute_box_areas(result.crown_boxes) for result in match_results])
    is_missed = np.concatenate([result.crown_scores for result in match_results]) < PAPER_SCORE_THRESHOLD
    size_indices = (area > _SMALL_PX**2).astype(int) + (area >= _LARGE_PX**2)
    return {
        name: Misses(missed=is_missed[size_indices == i].sum(), crowns=(size_indices == i).sum())
        for i, name in enumerate(SIZE_CATEGORIES)
    }


def compute_pixel_metrics(pixel_scores: list[PixelScores], threshold: float) -> PixelMetrics:
    positive_count = sum(len(scores.positive_scores) for scores in pixel_scores)
    if not positive_count:
        return PixelMetrics()
    true_positives = sum(int((scores.positive_scores >= threshold).sum()) for scores in pixel_scores)
    false_positives = sum(int((scores.negative_scores >= threshold).sum()) for scores in pixel_scores)
    return PixelMetrics(
        iou=true_positives / (positive_count + false_positives),
        f1=2 * true_positives / (positive_count + true_positives + false_positives),
        pixel_precision=true_positives / max(true_positives + false_positives, 1),
        pixel_recall=true_positives / positive_count,
    )
