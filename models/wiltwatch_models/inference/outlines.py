"""Conversion of the segmenter's masks to image polygons.

Masks are stacked into one tall image, so that most calls to OpenCV and Shapely are made once for many
crowns. Calls for single crowns hold the GIL for longer than a GPU takes to find them.
"""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.detection import Outline
from wiltwatch_models.core.engine import OutputArray
from wiltwatch_models.inference.crops import normalize_boxes_to_frames

_UPSAMPLING_FACTOR = 2
_MIN_PART_AREA_RATIO = 0.05
_LOGITS_PER_STACK = 2**18


def trace_outlines(logits: OutputArray, frames: Floats, boxes: Floats) -> list[Outline | None]:
    """Return each crown's polygon within its box, or None if its mask is empty.

    Args:
        logits: (N, S, S) mask logits.
        frames: (N, 4) regions that the masks cover, in image pixels.
        boxes: (N, 4) boxes, in image pixels.
    """
    stack_size = max(_LOGITS_PER_STACK // logits.shape[1] ** 2, 1)
    stacks = (slice(start, start + stack_size) for start in range(0, len(logits), stack_size))
    return [
        outline for stack in stacks for outline in _trace_stack(logits[stack], frames[stack], boxes[stack])
    ]


def _trace_stack(logits: OutputArray, frames: Floats, boxes: Floats) -> list[Outline | None]:
    side_px = _UPSAMPLING_FACTOR * logits.shape[1]
    masks = _compute_masks(logits, normalize_boxes_to_frames(boxes, frames) * side_px)
    rings, ring_owners = _find_rings(masks)
    if not rings:
        return [None] * len(boxes)
    ring_indices = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
    points, owners = np.concatenate(rings)[:, 0], ring_owners[ring_indices]
    points[:, 1] %= masks.shape[1]
    steps = (frames[:, 2:] - frames[:, :2]) / side_px
    coordinates = (points * steps[owners] + frames[owners, :2]).clip(boxes[owners, :2], boxes[owners, 2:])
    parts = np.asarray(shapely.polygons(shapely.linearrings(coordinates.round(2), indices=ring_indices)))
    outlines = np.full(len(boxes), None)
    outlines[ring_owners] = parts
    for index in np.flatnonzero(np.bincount(ring_owners) > 1):
        outlines[index] = shapely.multipolygons(parts[ring_owners == index])
    is_invalid = ~shapely.is_valid(outlines)
    outlines[is_invalid] = shapely.make_valid(outlines[is_invalid], method="structure", keep_collapsed=False)
    outlines[shapely.is_empty(outlines)] = None
    return list(outlines)


def _compute_masks(logits: OutputArray, mask_boxes: Floats) -> NDArray[np.uint8]:
    """Return upsampled binary masks, cleared outside `mask_boxes`, with two empty rows below each."""
    count, side_px = len(logits), _UPSAMPLING_FACTOR * logits.shape[1]
    # Repeating the edge rows keeps the interpolation from mixing neighboring masks.
    stack = np.pad(logits, ((0, 0), (1, 1), (0, 0)), "edge").reshape(-1, logits.shape[2])
    upsampled = cv2.resize(stack, (side_px, _UPSAMPLING_FACTOR * len(stack))).reshape(count, -1, side_px)
    indices = np.arange(side_px)
    is_inside = (indices >= np.floor(mask_boxes[:, :2, None])) & (indices < np.ceil(mask_boxes[:, 2:, None]))
    masks = np.zeros((count, side_px + 2, side_px), np.uint8)
    is_crown = upsampled[:, _UPSAMPLING_FACTOR:-_UPSAMPLING_FACTOR] > 0
    masks[:, :side_px] = is_crown & is_inside[:, 0, None] & is_inside[:, 1, :, None]
    # Contours pass through pixel centers. Dilating by one pixel to the right and down moves them to pixel
    # edges.
    dilated = cv2.dilate(masks.reshape(-1, side_px), np.ones((2, 2), np.uint8)).reshape(masks.shape)
    dilated[:, side_px:] = 0
    return np.asarray(dilated, np.uint8)


def _find_rings(masks: NDArray[np.uint8]) -> tuple[list[np.ndarray], NDArray[np.intp]]:
    """Return the simplified (P, 1, 2) outer contours in the stacked `masks`, and the mask index of each."""
    contours, _ = cv2.findContours(
        masks.reshape(-1, masks.shape[2]), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    owners = np.array([contour[0, 0, 1] for contour in contours], np.intp) // masks.shape[1]
    areas, max_areas = np.array([cv2.contourArea(contour) for contour in contours]), np.zeros(len(masks))
    np.maximum.at(max_areas, owners, areas)
    rings = {
        index: ring
        for index in np.flatnonzero(areas >= _MIN_PART_AREA_RATIO * max_areas[owners]).tolist()
        if len(ring := cv2.approxPolyDP(contours[index], 0.8, closed=True)) >= 3
    }
    return list(rings.values()), owners[list(rings)]
