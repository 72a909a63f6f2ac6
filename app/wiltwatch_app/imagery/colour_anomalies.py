"""Crown-sized patches that are redder than their surroundings: evidence that is independent of any model."""

import itertools

import cv2
import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.source import Pixels, Source, Window

_CELL_M = 0.5
# The standard deviations of the difference of Gaussians, chosen on training and validation images.
_CROWN_SIGMA_CELLS = 3.5
_BACKGROUND_SIGMA_CELLS = 16
_PEAK_KERNEL = np.ones((9, 9), np.uint8)
# Added to the brightness, so that noise in shadows gives no strong colour.
_DARK_OFFSET = 20
_MIN_CONTRAST = 0.01
_BLOCK_CELLS = 1024
_MARGIN_CELLS = 3 * _BACKGROUND_SIGMA_CELLS


def find_colour_anomalies(source: Source, gsd_m: float) -> NDArray[np.float32]:
    """Return (N, 3) rows of x and y in pixels, and the local contrast of (red - green) / (red + green)."""
    cell_px = _CELL_M / gsd_m
    block_px, margin_px = round(_BLOCK_CELLS * cell_px), round(_MARGIN_CELLS * cell_px)
    anomalies = [np.empty((0, 3))]
    for y, x in itertools.product(range(0, source.height, block_px), range(0, source.width, block_px)):
        window = Window(
            max(x - margin_px, 0),
            max(y - margin_px, 0),
            min(x + block_px + margin_px, source.width),
            min(y + block_px + margin_px, source.height),
        )
        size = max(round(window.width / cell_px), 1), max(round(window.height / cell_px), 1)
        if (pixels := source.read(window, size)) is None:
            continue
        contrast = _compute_contrast(pixels)
        rows, columns = np.nonzero(
            (contrast == cv2.dilate(contrast, _PEAK_KERNEL)) & (contrast > _MIN_CONTRAST)
        )
        xs = window.x0 + (columns + 0.5) * window.width / size[0]
        ys = window.y0 + (rows + 0.5) * window.height / size[1]
        is_in_block = (xs >= x) & (xs < x + block_px) & (ys >= y) & (ys < y + block_px)
        peaks = np.column_stack([xs, ys, contrast[rows, columns]])
        anomalies.append(peaks[is_in_block])
    return np.concatenate(anomalies).astype(np.float32)


def _compute_contrast(pixels: Pixels) -> NDArray[np.float32]:
    """Return the local excess of redness. Black nodata pixels have none, and do not affect the others."""
    red, green, _ = pixels.astype(np.float32).transpose(2, 0, 1)
    redness = (red - green) / (red + green + _DARK_OFFSET)
    is_valid = pixels.any(axis=2).astype(np.float32)

    def blur_redness(sigma: float) -> NDArray[np.float32]:
        total, weight = (cv2.GaussianBlur(values, (0, 0), sigma) for values in (redness, is_valid))
        return np.asarray(total / np.maximum(weight, 1e-3), np.float32)

    return (blur_redness(_CROWN_SIGMA_CELLS) - blur_redness(_BACKGROUND_SIGMA_CELLS)) * is_valid
