"""Local color normalization. A wilted crown is redder than the surrounding forest under any illumination."""

import cv2
import numpy as np

from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.preprocessing import (
    CELL_PX,
    GREY_LEVEL,
    MEAN_SUBTRACTION_FRACTION,
    NEIGHBORHOOD_PX,
    NEIGHBORHOOD_SAMPLE_STEP_PX,
)
from wiltwatch_models.core.source import Pixels

_NEIGHBORHOOD_CELLS = NEIGHBORHOOD_PX // CELL_PX
_SAMPLES_PER_CELL = CELL_PX // NEIGHBORHOOD_SAMPLE_STEP_PX
_SATURATION_MATRIX = 2 * np.eye(3) - 1 / 3


def normalize_colors(pixels: Pixels, cell_px: int) -> Pixels:
    """Normalize each pixel by its neighborhood's mean color. `cell_px` is `CELL_PX` scaled to `pixels`."""
    height, width = pixels.shape[:2]
    step = cell_px // _SAMPLES_PER_CELL
    samples = _subsample_pixels(pixels, step)
    size = max(width // cell_px, 1), max(height // cell_px, 1)
    cells = cv2.resize(samples.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    means = _compute_mean_color(
        cv2.blur(cells, (_NEIGHBORHOOD_CELLS, _NEIGHBORHOOD_CELLS), borderType=cv2.BORDER_CONSTANT)
    )
    # The means vary slowly, so nearest-neighbor interpolation suffices for the last and costliest upsampling.
    coarse = cv2.resize(means, samples.shape[1::-1])
    return _subtract_local_mean(
        pixels, np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST), np.uint8)
    )


def normalize_crop_colors(crop: Pixels, pixels: Pixels, centre: Floats) -> Pixels:
    """Normalize `crop` by the mean color of the neighborhood of `centre` (x, y) in `pixels`."""
    (x, y), radius_px = centre.astype(int).tolist(), NEIGHBORHOOD_PX // 2
    neighborhood = pixels[max(y - radius_px, 0) : y + radius_px, max(x - radius_px, 0) : x + radius_px]
    mean = _compute_mean_color(
        np.array([[cv2.mean(_subsample_pixels(neighborhood, NEIGHBORHOOD_SAMPLE_STEP_PX))]])
    )
    return _subtract_local_mean(crop, np.asarray(cv2.repeat(mean, *crop.shape[:2]), np.uint8))


def _subsample_pixels(pixels: Pixels, step: int) -> Pixels:
    """Return every `step`-th pixel, with a fourth band that is 255 for valid pixels."""
    size = max(pixels.shape[1] // step, 1), max(pixels.shape[0] // step, 1)
    samples = cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST)
    nodata_mask = cv2.inRange(samples, (0, 0, 0), (0, 0, 0))
    return np.asarray(cv2.merge([samples, cv2.bitwise_not(nodata_mask)]), np.uint8)


def _compute_mean_color(means: np.ndarray) -> Pixels:
    """Return the mean color of valid pixels from means of `_subsample_pixels`, or grey if none is valid."""
    return np.asarray(
        ((255 * means[..., :3] + GREY_LEVEL) / (means[..., 3:] + 1)).round().clip(0, 255), np.uint8
    )


def _subtract_local_mean(pixels: Pixels, local_mean: Pixels) -> Pixels:
    shifted = cv2.addWeighted(
        pixels, 1, local_mean, -MEAN_SUBTRACTION_FRACTION, MEAN_SUBTRACTION_FRACTION * GREY_LEVEL
    )
    return np.asarray(cv2.transform(shifted, _SATURATION_MATRIX), np.uint8)
