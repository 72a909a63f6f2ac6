"""Conversion of 16-bit and floating-point samples to the model's 8-bit input."""

import cv2
import numpy as np

from wiltwatch_models.core.source import Pixels

_WHITE_PERCENTILE = 99.9


def estimate_white_point(samples: np.ndarray) -> float:
    """Return the value of the (..., 3) `samples` that maps to 255. Value ranges vary between files."""
    # Undeclared fill, such as 65535, is equal in all bands, and would otherwise become the white point.
    is_coloured = (samples != samples[..., :1]).any(axis=-1)
    samples = samples[is_coloured] if is_coloured.any() else samples
    positive_samples = samples[np.isfinite(samples) & (samples > 0)]
    if positive_samples.size == 0:
        return 255.0
    percentile_value = float(np.percentile(positive_samples, _WHITE_PERCENTILE))
    # 8-bit data stored in a wider dtype is not rescaled.
    return 255.0 if 64 < percentile_value <= 255 else percentile_value


def scale_to_uint8(samples: np.ndarray, white_point: float) -> Pixels:
    """Scale `samples` so that `white_point` is 255. One scale for all bands preserves crown colours."""
    if samples.dtype != np.uint16:
        samples = np.nan_to_num(samples.astype(np.float32)).clip(0, white_point)
    return np.asarray(cv2.convertScaleAbs(samples, alpha=255 / white_point), np.uint8)
