"""Rejection of greyscale and false-colour images, in which the model cannot see discoloured crowns."""

import itertools

import numpy as np

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery.nodata import compute_neutral_mask, compute_white_mask
from wiltwatch_app.imagery.readers import ImageReader
from wiltwatch_models.core.source import Pixels, Window

_WINDOW_PX = 128
_WINDOWS_PER_AXIS = 8
_SAMPLES_PER_WINDOW_AXIS = 8
_MIN_SAMPLE_COUNT = 256
_MAX_NEUTRAL_FRACTION = 0.995
# Near-infrared cameras render vegetation with green as the weakest channel. Among the 2,000 training and
# validation images, such pixels make up at most 33% of an image.
_MAX_MAGENTA_FRACTION = 0.6
_MAGENTA_MARGIN = 3


def require_natural_colour(reader: ImageReader) -> None:
    """Raise `InvalidInputError` for a greyscale or near-infrared image. Reuses a photo's decoded pixels."""
    samples = _sample_pixels(reader)
    if len(samples) < _MIN_SAMPLE_COUNT:
        return
    if compute_neutral_mask(samples).mean() > _MAX_NEUTRAL_FRACTION:
        raise InvalidInputError(
            "image_no_colour",
            t"{reader.name} has no colour: its three bands are equal. Crowns are found by their colour, so "
            t"send the RGB image.",
        )
    red, green, blue = samples.astype(int).T
    if (np.minimum(red, blue) - green > _MAGENTA_MARGIN).mean() > _MAX_MAGENTA_FRACTION:
        raise InvalidInputError(
            "image_false_colour",
            t"{reader.name} has the colours of a near-infrared image, in which healthy trees are red. Send "
            t"the RGB image.",
        )


def _sample_pixels(reader: ImageReader) -> Pixels:
    """Return (N, 3) pixels from a fixed grid of windows, without fill: uniform windows, black and white."""
    samples = [np.empty((0, 3), np.uint8)]
    for y, x in itertools.product(_get_window_offsets(reader.height), _get_window_offsets(reader.width)):
        window = Window(x, y, min(x + _WINDOW_PX, reader.width), min(y + _WINDOW_PX, reader.height))
        size = (min(_SAMPLES_PER_WINDOW_AXIS, window.width), min(_SAMPLES_PER_WINDOW_AXIS, window.height))
        pixels = reader.read(window, size)
        if pixels is not None and (pixels != pixels[0, 0]).any():
            samples.append(pixels[pixels.any(axis=2) & ~compute_white_mask(pixels)])
    return np.concatenate(samples)


def _get_window_offsets(length: int) -> list[int]:
    window_count = min(max(length // _WINDOW_PX, 1), _WINDOWS_PER_AXIS)
    return [
        max((2 * index + 1) * length // (2 * window_count) - _WINDOW_PX // 2, 0)
        for index in range(window_count)
    ]
