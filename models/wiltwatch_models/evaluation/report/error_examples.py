"""Thumbnails of the worst prediction errors."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import nlargest
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from wiltwatch_models.core.boxes import Floats, compute_box_areas, compute_box_centers, compute_box_sizes
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.datasets.dataset import Dataset, Example
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID
from wiltwatch_models.evaluation.metrics import UNDETECTED_SCORE, MatchResult
from wiltwatch_models.inference.crops import extract_crop, normalize_boxes_to_frames

# For each pixel of an image, the model's score for it.
ScoreMapPredictor = Callable[[Example], Floats]

GROUND_TRUTH_COLOR, PREDICTION_COLOR = (0, 220, 255), (255, 0, 220)
_MAX_THUMBNAILS = 12
_THUMBNAIL_PX = 256


@dataclass(frozen=True)
class Thumbnail:
    jpeg: bytes
    caption: str


def render_false_positives(
    match_results: list[MatchResult], dataset: Dataset, threshold: float
) -> list[Thumbnail]:
    """Return thumbnails of the false positives, by descending score."""
    false_positives = [
        (image_result, i)
        for image_result in match_results
        for i in np.flatnonzero(~image_result.is_true_positive & (image_result.scores >= threshold))
    ]
    return [
        _render_box_crop(result.boxes[i], result, dataset, threshold, f"score {result.scores[i]:.2f}")
        for result, i in nlargest(
            _MAX_THUMBNAILS, false_positives, key=lambda entry: entry[0].scores[entry[1]]
        )
    ]


def render_false_negatives(
    match_results: list[MatchResult], dataset: Dataset, threshold: float
) -> list[Thumbnail]:
    """Return thumbnails of the missed crowns, by ascending score and then descending area."""
    false_negatives = [
        (result, i) for result in match_results for i in np.flatnonzero(result.crown_scores < threshold)
    ]
    thumbnails = []
    for result, i in nlargest(
        _MAX_THUMBNAILS,
        false_negatives,
        key=lambda entry: (
            -entry[0].crown_scores[entry[1]],
            compute_box_areas(entry[0].crown_boxes[entry[1]]),
        ),
    ):
        score = result.crown_scores[i]
        note = "no box fits" if score == UNDETECTED_SCORE else f"score {score:.2f}"
        thumbnails.append(_render_box_crop(result.crown_boxes[i], result, dataset, threshold, note))
    return thumbnails


def render_pixel_errors(
    match_results: list[MatchResult], dataset: Dataset, threshold: float, predict_score_map: ScoreMapPredictor
) -> list[Thumbnail]:
    """Return thumbnails of the images with the most misclassified pixels."""
    error_counts = {
        result.name: count
        for result in match_results
        if (scores := result.pixel_scores)
        and (
            count := int(
                (scores.positive_scores < threshold).sum() + (scores.negative_scores >= threshold).sum()
            )
        )
    }
    thumbnails = []
    for name in nlargest(_MAX_THUMBNAILS, error_counts, key=error_counts.__getitem__):
        example = dataset.read_example(name)
        predicted, diseased = predict_score_map(example) >= threshold, example.mask == MASK_DISEASED
        pixels = example.pixels.copy()
        false_positives = predicted & ~diseased & (example.mask != MASK_VOID)
        for error_mask, colour in (
            (diseased & ~predicted, GROUND_TRUTH_COLOR),
            (false_positives, PREDICTION_COLOR),
        ):
            pixels[error_mask] = 0.4 * pixels[error_mask] + 0.6 * np.array(colour)
        thumbnails.append(_encode_thumbnail(_downscale_image(pixels), f"{name}: {error_counts[name]:,} px"))
    return thumbnails


def _render_box_crop(
    box: Floats, match_result: MatchResult, dataset: Dataset, threshold: float, note: str
) -> Thumbnail:
    half_side = max(1.5 * compute_box_sizes(box).max(), 40)
    frame = np.r_[compute_box_centers(box) - half_side, compute_box_centers(box) + half_side]
    crop = Image.fromarray(extract_crop(dataset.read_example(match_result.name).pixels, frame, _THUMBNAIL_PX))
    draw = ImageDraw.Draw(crop)
    for boxes, colour in (
        (match_result.crown_boxes, GROUND_TRUTH_COLOR),
        (match_result.boxes[match_result.scores >= threshold], PREDICTION_COLOR),
    ):
        for image_box, crop_box in zip(
            boxes, normalize_boxes_to_frames(boxes, frame[None]) * _THUMBNAIL_PX, strict=True
        ):
            draw.rectangle(crop_box.tolist(), outline=colour, width=3 if (image_box == box).all() else 1)
    return _encode_thumbnail(crop, f"{match_result.name}: {note}")


def _downscale_image(pixels: Pixels) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((2 * _THUMBNAIL_PX, 2 * _THUMBNAIL_PX))
    return image


def _encode_thumbnail(image: Image.Image, caption: str) -> Thumbnail:
    image.save(file := BytesIO(), "JPEG", quality=90, subsampling=0)
    return Thumbnail(file.getvalue(), caption)
