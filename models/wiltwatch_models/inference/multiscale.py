"""Detection in an image of unknown resolution, by searching an image pyramid."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import (
    Floats,
    compute_box_areas,
    compute_ios,
    find_intersecting_pairs,
    make_box_array,
    suppress_duplicate_boxes,
)
from wiltwatch_models.core.detection import Detection
from wiltwatch_models.core.source import Source, Window
from wiltwatch_models.inference.model import Model

# Each level halves the image. From 8 cm, the last one suits 0.5 cm, which is a close-up of one crown.
_REDUCTIONS = (1, 2, 4, 8, 16)
# A whole image that is shrunk further can pass for one crown.
_MIN_LEVEL_SIDE_PX = 192
# The box sizes that a level reports, in its own pixels. The first has no minimum, and the last no maximum.
_MIN_BOX_PX, _MAX_BOX_PX = 56, 180
# A box is part of another if it has at most this fraction of its area, and lies mostly inside it.
_MAX_PART_AREA_RATIO, _MIN_PART_IOS = 0.45, 0.6
_SCORE_EXPONENT = 4
_PART_WEIGHT = 3
# Crowns in one photo differ in size by about this many octaves.
_SIZE_BANDWIDTH_OCTAVES = 1.2
# The odds of a box of unusual size are multiplied by no less than this.
_MIN_SIZE_LIKELIHOOD = 0.15


def detect_at_unknown_resolution(
    model: Model, source: Source, gsd_m: float, block: Window | None = None, min_score: float | None = None
) -> list[Detection]:
    """Return the detections of `Model.detect` at `gsd_m` and at each finer resolution, one for each crown.

    Only detections above the served threshold affect others, so `min_score` does not change the served ones.
    """
    threshold = model.card.threshold
    min_score = threshold if min_score is None else min_score
    longest_side = max(source.width, source.height)
    reductions = [1, *(factor for factor in _REDUCTIONS[1:] if longest_side / factor >= _MIN_LEVEL_SIDE_PX)]
    detections = []
    for reduction in reductions:
        min_size = _MIN_BOX_PX * reduction if reduction > 1 else 0
        max_size = _MAX_BOX_PX * reduction if reduction < reductions[-1] else np.inf
        detections += [
            detection
            for detection in model.detect(source, gsd_m / reduction, block, min(min_score, threshold))
            if min_size <= np.sqrt(compute_box_areas(np.array(detection.box))) <= max_size
        ]
    boxes = make_box_array([detection.box for detection in detections])
    scores = np.array([detection.score for detection in detections])
    weights = (scores >= threshold) * scores**_SCORE_EXPONENT
    indices = np.flatnonzero(_resolve_nested_boxes(boxes, weights))
    indices = indices[suppress_duplicate_boxes(boxes[indices], scores[indices])]
    scores = _penalize_unusual_sizes(boxes[indices], scores[indices], weights[indices])
    return [
        replace(detections[indices[rank]], score=float(scores[rank]))
        for rank in np.argsort(-scores, kind="stable")
        if scores[rank] >= min_score
    ]


def _resolve_nested_boxes(boxes: Floats, weights: Floats) -> NDArray[np.bool_]:
    """Return which boxes to keep: a crown and not its branches, or several crowns and not their group.

    From the largest down, a box and its parts compete by the area that they claim, weighted by `weights`.
    """
    areas = compute_box_areas(boxes)
    wholes, parts = find_intersecting_pairs(boxes, boxes)
    is_nested = (areas[parts] <= _MAX_PART_AREA_RATIO * areas[wholes]) & (
        compute_ios(boxes[wholes], boxes[parts]) >= _MIN_PART_IOS
    )
    wholes, parts = wholes[is_nested], parts[is_nested]
    claims, is_kept = weights * areas, np.ones(len(boxes), bool)
    for whole in sorted(np.unique(wholes[weights[wholes] > 0]), key=lambda index: -areas[index]):
        own_parts = parts[wholes == whole]
        # Two levels may report the same part.
        distinct_parts = own_parts[suppress_duplicate_boxes(boxes[own_parts], weights[own_parts])]
        if is_kept[whole] and claims[whole] >= _PART_WEIGHT * claims[distinct_parts].sum():
            is_kept[own_parts] = False
        else:
            is_kept[whole] = False
    return is_kept


def _penalize_unusual_sizes(boxes: Floats, scores: Floats, weights: Floats) -> Floats:
    """Return `scores`, lowered for boxes whose size differs from that of the image's confident boxes."""
    if not weights.any():
        return scores
    log_sizes = np.log2(compute_box_areas(boxes).clip(min=1)) / 2
    grid = np.linspace(log_sizes[weights > 0].min() - 4, log_sizes[weights > 0].max() + 4, 128)
    kernels = np.exp(-0.5 * ((grid[:, None] - log_sizes) / _SIZE_BANDWIDTH_OCTAVES) ** 2)
    density = kernels @ (weights * 2**log_sizes)
    likelihoods = np.interp(log_sizes, grid, 2 * density / density.max()).clip(_MIN_SIZE_LIKELIHOOD, 1)
    return np.asarray(scores * likelihoods / (scores * likelihoods + 1 - scores)).round(4)
