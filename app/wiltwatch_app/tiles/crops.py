"""JPEG crops of an image: a tree with its surroundings, or a tile for the zoomable viewer."""

import math

import numpy as np

from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.images import Image
from wiltwatch_app.storage import Storage
from wiltwatch_app.tiles.derived_files import open_view
from wiltwatch_app.tiles.pyramid import encode_jpeg
from wiltwatch_models.core.detection import Box
from wiltwatch_models.core.source import Pixels, Source, Window

TILE_PX = 256

_MIN_CROP_SIDE_M = 20.0
_CROP_TO_CROWN_RATIO = 3.0


def compute_crop_window(box: Box, gsd_m: float) -> Window:
    """Return a square window centred on `box`, with enough neighbouring crowns for a colour comparison."""
    x0, y0, x1, y1 = box
    side = round(max(_MIN_CROP_SIDE_M / gsd_m, _CROP_TO_CROWN_RATIO * max(x1 - x0, y1 - y0)))
    left, top = round((x0 + x1 - side) / 2), round((y0 + y1 - side) / 2)
    return Window(left, top, left + side, top + side)


def read_padded_window(source: Source, window: Window, size: tuple[int, int]) -> Pixels:
    """Like `source.read`, but `window` may extend beyond the image. Pixels outside it are black."""
    result = np.zeros((size[1], size[0], 3), np.uint8)
    clipped_window = Window(*np.clip(window, 0, (source.width, source.height) * 2).tolist())
    scale = (size[0] / window.width, size[1] / window.height) * 2
    output_window = Window(*np.rint(np.subtract(clipped_window, window[:2] * 2) * scale).astype(int).tolist())
    if min(output_window.width, output_window.height) > 0:
        pixels = source.read(clipped_window, (output_window.width, output_window.height))
        if pixels is not None:
            result[output_window.slices] = pixels
    return result


def render_crop(storage: Storage, image: Image, window: Window, max_side_px: int) -> bytes:
    """Return `window` as a JPEG of at most `max_side_px` per side. Upscaling is left to the browser."""
    scale = min(max_side_px / max(window.width, window.height), 1)
    size = max(round(window.width * scale), 1), max(round(window.height * scale), 1)
    with open_view(storage, image) as view:
        return encode_jpeg(read_padded_window(view, window, size))


def compute_max_zoom(image: Image) -> int:
    """Return the zoom level of full resolution. At zoom 0, one tile contains the whole image."""
    return math.ceil(math.log2(max(image.width, image.height, TILE_PX) / TILE_PX))


def render_tile(storage: Storage, image: Image, zoom: int, column: int, row: int) -> bytes:
    side = TILE_PX << max(compute_max_zoom(image) - zoom, 0)
    window = Window(column * side, row * side, (column + 1) * side, (row + 1) * side)
    if zoom > compute_max_zoom(image) or not (0 <= window.x0 < image.width and 0 <= window.y0 < image.height):
        raise NotFoundError("image_tile_not_found", t"{image.name} has no tile {zoom}/{column}/{row}.")
    return render_crop(storage, image, window, TILE_PX)
