"""Preprocessing for the two networks."""

import cv2
import numpy as np

from wiltwatch_models.core.architecture import Architecture, SegmenterConfig
from wiltwatch_models.core.boxes import Floats, compute_box_centers, compute_box_sizes, get_enclosing_window
from wiltwatch_models.core.preprocessing import CELL_PX, CONTEXT_SCALE
from wiltwatch_models.core.source import Pixels, resample_image
from wiltwatch_models.inference.color_balance import normalize_colors, normalize_crop_colors


def compute_crop_frames(boxes: Floats, architecture: Architecture) -> Floats:
    """Return the (N, 4) square crop region around each of `boxes`."""
    half_sides = (
        np.maximum(
            compute_box_sizes(boxes).max(axis=1, keepdims=True) * CONTEXT_SCALE, architecture.min_frame_px
        )
        / 2
    )
    return np.hstack([compute_box_centers(boxes) - half_sides, compute_box_centers(boxes) + half_sides])


def normalize_boxes_to_frames(boxes: Floats, frames: Floats) -> Floats:
    """Return `boxes` in coordinates normalized to 0..1 within their `frames`."""
    return ((boxes.reshape(-1, 2, 2) - frames[:, None, :2]) / compute_box_sizes(frames)[:, None]).reshape(
        -1, 4
    )


def extract_crop(pixels: Pixels, frame: Floats, crop_px: int) -> Pixels:
    """Resample `frame` to a square of `crop_px`. Pixels outside the image are black."""
    left, top, right, _ = frame.tolist()
    # Bilinear sampling aliases when it shrinks by more than 2, so large frames are averaged down.
    side_px = crop_px * max(1, round((right - left) / crop_px))
    step = (right - left) / side_px
    matrix = np.array([[step, 0, left + step / 2 - 0.5], [0, step, top + step / 2 - 0.5]])
    crop = cv2.warpAffine(pixels, matrix, (side_px, side_px), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    if side_px > crop_px:
        crop = cv2.resize(crop, (crop_px, crop_px), interpolation=cv2.INTER_AREA)
    return np.asarray(crop, np.uint8)


def make_detector_input(pixels: Pixels, architecture: Architecture) -> Pixels:
    """Zero-pad `pixels` to a multiple of `architecture.multiple_px`, and downsample by its `reduction`."""
    reduction = architecture.reduction
    padding_rows, padding_columns = (-side % architecture.multiple_px for side in pixels.shape[:2])
    padded = (
        np.pad(pixels, ((0, padding_rows), (0, padding_columns), (0, 0)))
        if padding_rows or padding_columns
        else pixels
    )
    reduced = resample_image(padded, (padded.shape[1] // reduction, padded.shape[0] // reduction))
    if architecture.balanced and architecture.detector.light:
        return normalize_colors(reduced, CELL_PX // reduction)
    return reduced


def make_segmenter_input(pixels: Pixels, boxes: Floats, architecture: Architecture) -> Pixels:
    """Return (N, crop_px, crop_px, 4) crops: RGB, and a mask channel that is 255 inside the box."""
    frames, crop_px = compute_crop_frames(boxes, architecture), architecture.segmenter.crop_px
    crops = np.zeros((len(boxes), crop_px, crop_px, 4), np.uint8)
    crop_boxes = normalize_boxes_to_frames(boxes, frames) * crop_px
    for crop, frame, crop_box in zip(crops, frames, crop_boxes, strict=True):
        rgb_crop = extract_crop(pixels, frame, crop_px)
        if architecture.balanced and isinstance(architecture.segmenter, SegmenterConfig):
            rgb_crop = normalize_crop_colors(rgb_crop, pixels, compute_box_centers(frame))
        cv2.mixChannels([rgb_crop], [crop], [0, 0, 1, 1, 2, 2])
        crop[get_enclosing_window(crop_box).slices][..., 3] = 255
    return crops
