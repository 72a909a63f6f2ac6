"""The image interface that inference needs: a size, and resampled windows."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

ASSUMED_GSD_M = 0.08


class Window(NamedTuple):
    """A half-open rectangle of whole pixels."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def add_margin(self, margin: int, width: int, height: int) -> Window:
        """Return the window expanded by `margin` on every side, clipped to a `width` x `height` image."""
        return Window(
            max(self.x0 - margin, 0),
            max(self.y0 - margin, 0),
            min(self.x1 + margin, width),
            min(self.y1 + margin, height),
        )


class Source(Protocol):
    """An upright RGB image of any size."""

    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...

    def read(self, window: Window, size: tuple[int, int]) -> Pixels | None:
        """A window inside the image, resampled to `size` (width, height), as (height, width, 3) RGB.

        Pixels with no data are black. A window with no data at all may be None.
        """
        ...


def resample_image(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize to `size` (width, height), averaging when downsampling so that fine texture does not alias.

    Down to half size, bilinear sampling covers every pixel, and is several times faster than area
    interpolation.
    """
    for next_size in iter_resampling_sizes((pixels.shape[1], pixels.shape[0]), size):
        pixels = np.asarray(cv2.resize(pixels, next_size), np.uint8)
    return pixels


def iter_resampling_sizes(size: tuple[int, int], final_size: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Yield the sizes after `size` up to `final_size`, each at least half of the previous one."""
    while size != final_size:
        size = max(final_size[0], (size[0] + 1) // 2), max(final_size[1], (size[1] + 1) // 2)
        yield size


class ArraySource:
    """An image that is already in memory."""

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self.height, self.width = pixels.shape[:2]

    def read(self, window: Window, size: tuple[int, int]) -> Pixels:
        return resample_image(self.pixels[window.slices], size)
