"""Arithmetic on arrays of half-open (x0, y0, x1, y1) boxes."""

import math

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from wiltwatch_models.core.source import Window

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# Touching crowns overlap far less than this; two boxes of one crown overlap more.
SAME_CROWN_IOU = 0.4
# A box with this IoS against a higher-scoring one is a branch of that crown, or encloses a group of crowns.
SAME_CROWN_IOS = 0.8
VOTING_IOU = 0.5
_MIN_MATCH_IOU = 0.3
# A run at another scale may box only the centre of a crown, or an area larger than the crown.
_MIN_MATCH_IOS = 0.7


def make_box_array(boxes: ArrayLike) -> Floats:
    return np.asarray(boxes, np.float64).reshape(-1, 4)


def get_enclosing_window(box: Floats) -> Window:
    """Return the smallest integer window that contains `box`, clipped to non-negative coordinates."""
    x0, y0, x1, y1 = (max(edge, 0) for edge in box.tolist())
    return Window(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1))


def compute_box_sizes(boxes: Floats) -> Floats:
    return boxes[..., 2:] - boxes[..., :2]


def compute_box_centers(boxes: Floats) -> Floats:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_box_areas(boxes: Floats) -> Floats:
    return np.asarray(compute_box_sizes(boxes).clip(min=0).prod(axis=-1))


def compute_intersection_area(a: Floats, b: Floats) -> Floats:
    """Return the intersection area of `a` and `b`, broadcast over leading axes."""
    top_left, bottom_right = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    overlap_sizes = bottom_right - top_left
    return np.asarray(overlap_sizes.clip(min=0).prod(axis=-1))


def compute_iou(a: Floats, b: Floats) -> Floats:
    """Intersection over union, broadcast over leading axes."""
    intersection_area = compute_intersection_area(a, b)
    return np.asarray(
        intersection_area / np.maximum(compute_box_areas(a) + compute_box_areas(b) - intersection_area, 1e-9)
    )


def compute_ios(a: Floats, b: Floats) -> Floats:
    """Return the intersection over the smaller area (IoS), broadcast over leading axes."""
    return np.asarray(
        compute_intersection_area(a, b)
        / np.maximum(np.minimum(compute_box_areas(a), compute_box_areas(b)), 1e-9)
    )


def apply_nms(boxes: Floats, scores: Floats) -> Indices:
    """Return the indices kept by standard NMS, by descending score, for one tile's many near-duplicates."""
    rectangles = np.hstack([boxes[:, :2], compute_box_sizes(boxes)])
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, scores, 0, SAME_CROWN_IOU)).astype(np.intp)  # type: ignore[arg-type]


def suppress_duplicate_boxes(boxes: ArrayLike, scores: ArrayLike) -> Indices:
    """Return the indices of the boxes to keep, one per crown, by descending score.

    This is greedy NMS by IoU or IoS over a spatial index, so it takes about linear time on a whole mosaic.
    Ties are broken by position, so the result is independent of the input order.
    """
    boxes = make_box_array(boxes)
    order = np.lexsort((*boxes.T, -np.asarray(scores, np.float64)))
    boxes = boxes[order]
    pairs = find_intersecting_pairs(boxes, boxes)
    higher_ranked, lower_ranked = pairs[:, pairs[0] < pairs[1]]
    a, b = boxes[higher_ranked], boxes[lower_ranked]
    is_duplicate = (compute_iou(a, b) > SAME_CROWN_IOU) | (compute_ios(a, b) > SAME_CROWN_IOS)
    keep_mask = np.ones(len(boxes), bool)
    for kept_index, duplicate_index in sorted(
        zip(higher_ranked[is_duplicate].tolist(), lower_ranked[is_duplicate].tolist(), strict=True)
    ):
        keep_mask[duplicate_index] &= not keep_mask[kept_index]
    return order[keep_mask]


def match_boxes(first_boxes: ArrayLike, second_boxes: ArrayLike) -> dict[int, int]:
    """Match two box lists of one image one-to-one, greedily by IoU. Returns {first index: second index}."""
    first_array, second_array = make_box_array(first_boxes), make_box_array(second_boxes)
    pairs = find_intersecting_pairs(first_array, second_array)
    a, b = first_array[pairs[0]], second_array[pairs[1]]
    ious = compute_iou(a, b)
    is_candidate = (ious >= _MIN_MATCH_IOU) | (compute_ios(a, b) >= _MIN_MATCH_IOS)
    order = np.lexsort((pairs[1], pairs[0], -ious))
    # mypy's time is exponential in the depth of nested NumPy indexing: inlined, this takes minutes.
    is_ordered_candidate = is_candidate[order]
    candidate_order = order[is_ordered_candidate]
    matches: dict[int, int] = {}
    matched_second_indices = set()
    for first_index, second_index in pairs.T[candidate_order].tolist():
        if first_index not in matches and second_index not in matched_second_indices:
            matches[first_index] = second_index
            matched_second_indices.add(second_index)
    return matches


def find_intersecting_pairs(a: Floats, b: Floats) -> Indices:
    """Return (2, N) indices into `a` and `b`, one column for each pair of boxes that intersect or touch."""
    # A diagonal has the bounds of its box, and is far cheaper to make than a polygon.
    diagonals_a, diagonals_b = (shapely.linestrings(boxes.reshape(-1, 2, 2)) for boxes in (a, b))
    return np.asarray(shapely.STRtree(diagonals_a).query(diagonals_b)[::-1])


def apply_box_voting(
    kept_boxes: Floats, candidate_boxes: Floats, candidate_scores: Floats
) -> tuple[Floats, Floats]:
    """Replace each kept box by the weighted mean of the candidates with IoU > `VOTING_IOU` (0.5).

    Args:
        kept_boxes: (K, 4) boxes that passed NMS, as x0, y0, x1, y1 in pixels.
        candidate_boxes: (N, 4) boxes before NMS.
        candidate_scores: (N,) scores. A candidate's weight is its score squared.

    Returns:
        The (K, 4) averaged boxes and the (K,) sum of weights for each.
    """
    kept_indices, candidate_indices = find_intersecting_pairs(kept_boxes, candidate_boxes)
    weights = (
        compute_iou(kept_boxes[kept_indices], candidate_boxes[candidate_indices]) > VOTING_IOU
    ) * candidate_scores[candidate_indices] ** 2
    weighted_sums = np.zeros_like(kept_boxes)
    np.add.at(weighted_sums, kept_indices, candidate_boxes[candidate_indices] * weights[:, None])
    weight_sums = np.asarray(np.bincount(kept_indices, weights, len(kept_boxes)), np.float64)
    return weighted_sums / weight_sums[:, None], weight_sums
