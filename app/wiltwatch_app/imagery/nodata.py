"""Detection of the valid-data region of an image."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from wiltwatch_models.core.device import DeviceArray, DeviceSource, JpegDecoder
from wiltwatch_models.core.source import Pixels, Source, Window

_DATA_STRIDE = 16
# Both allow for JPEG compression.
_MIN_WHITE_VALUE = 250
_MAX_NEUTRAL_CHROMA = 2
# 9 m at 8 cm a pixel. A narrower grey area is a road or a rock.
_MIN_GREY_FILL_CELLS = 7


class ValidDataTracker:
    """A `Source` wrapper that records the valid-data region of each window read, to avoid a second read."""

    def __init__(self, source: Source) -> None:
        self.source, self.width, self.height = source, source.width, source.height
        self.valid_regions: list[shapely.Geometry] = []

    def read(self, window: Window, size: tuple[int, int]) -> Pixels | None:
        pixels = self.source.read(window, size)
        if pixels is not None:
            self.valid_regions.append(_compute_valid_region(pixels, window))
        return pixels

    def read_on_device(
        self, decoder: JpegDecoder, window: Window, size: tuple[int, int]
    ) -> DeviceArray | None:
        if not isinstance(self.source, DeviceSource):
            return None
        pixels = self.source.read_on_device(decoder, window, size)
        if pixels is not None:
            self.valid_regions.append(_compute_valid_region(pixels, window))
        return pixels


def compute_valid_mask(pixels: Pixels) -> Pixels:
    """Return a uint8 mask, 1 where valid. Nodata is black; a 5 x 5 closing keeps small shadows valid."""
    nonblack_mask = (cv2.inRange(pixels, np.zeros(3), np.zeros(3)) == 0).astype(np.uint8)
    return np.asarray(cv2.morphologyEx(nonblack_mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)), np.uint8)


def compute_white_mask(pixels: Pixels) -> NDArray[np.bool_]:
    return np.asarray(pixels.min(axis=-1) >= _MIN_WHITE_VALUE)


def compute_neutral_mask(pixels: Pixels) -> NDArray[np.bool_]:
    """Return which of the (..., 3) `pixels` are black, grey or white."""
    return np.asarray(np.ptp(pixels, axis=-1) <= _MAX_NEUTRAL_CHROMA)


def _compute_searchable_mask(cells: Pixels) -> Pixels:
    """Like `compute_valid_mask`, but also exclude undeclared fill: white, and wide areas without colour."""
    wide_neutral_mask = cv2.morphologyEx(
        compute_neutral_mask(cells).astype(np.uint8),
        cv2.MORPH_OPEN,
        np.ones((_MIN_GREY_FILL_CELLS,) * 2, np.uint8),
        borderValue=(0,),
    )
    is_fill = compute_white_mask(cells) | (wide_neutral_mask > 0)
    return compute_valid_mask(np.where(is_fill[..., None], np.uint8(0), cells))


def _compute_valid_region(pixels: Pixels | DeviceArray, window: Window) -> shapely.Geometry:
    offset = min(_DATA_STRIDE, *pixels.shape[:2]) // 2
    cells = _compute_searchable_mask(np.ascontiguousarray(pixels[offset::_DATA_STRIDE, offset::_DATA_STRIDE]))
    if cells.all():
        return shapely.box(*window)
    xs = np.linspace(window.x0, window.x1, cells.shape[1] + 1).round()
    ys = np.linspace(window.y0, window.y1, cells.shape[0] + 1).round()
    rows, edges = np.nonzero(np.diff(cells, axis=1, prepend=0, append=0))
    runs = shapely.box(xs[edges[::2]], ys[rows[::2]], xs[edges[1::2]], ys[rows[::2] + 1])
    return shapely.union_all(runs)
