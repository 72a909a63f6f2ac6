"""An image pyramid of JPEG tiles, for fast reads of any window at any scale.

One zip archive holds the tiles of a square of 8,192 pixels and of its four downsampled levels, so a photo is
one file. A larger image has another tier of archives built from its level 4, and so on.
"""

import itertools
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from wiltwatch_app.imagery.nodata import compute_valid_mask
from wiltwatch_models.core.atomic_write import write_atomically
from wiltwatch_models.core.source import Pixels, Source, Window, resample_image

TILE_PX = 512
_LEVELS_PER_TIER = 4
ARCHIVE_PX = TILE_PX << _LEVELS_PER_TIER
_JPEG_QUALITY = 90


class TileArchiveKey(NamedTuple):
    tier: int
    row: int
    column: int


def encode_jpeg(pixels: Pixels, quality: int = _JPEG_QUALITY) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def decode_jpeg(data: bytes) -> Pixels:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB), np.uint8)


class Pyramid:
    """A `Source` once `is_complete` is true. Level n is the image downsampled by 2**n."""

    def __init__(self, directory: Path, width: int, height: int) -> None:
        self.directory, self.width, self.height = directory, width, height
        self.top_level = max(math.ceil(math.log2(max(width, height) / TILE_PX)), 0)

    @property
    def is_complete(self) -> bool:
        return self._get_archive_path(TileArchiveKey(_get_tier(self.top_level), 0, 0)).exists()

    def iter_missing_archives(self) -> Iterator[TileArchiveKey]:
        """Yield the key of each missing archive, in the order in which they must be written."""
        for tier in range(_get_tier(self.top_level) + 1):
            width, height = self._get_level_size(tier * _LEVELS_PER_TIER)
            for cell in itertools.product(
                range(math.ceil(height / ARCHIVE_PX)), range(math.ceil(width / ARCHIVE_PX))
            ):
                if not self._get_archive_path(TileArchiveKey(tier, *cell)).exists():
                    yield TileArchiveKey(tier, *cell)

    def write_archive(self, archive_key: TileArchiveKey, original: Source) -> None:
        first_level = archive_key.tier * _LEVELS_PER_TIER
        width, height = self._get_level_size(first_level)
        x, y = archive_key.column * ARCHIVE_PX, archive_key.row * ARCHIVE_PX
        window = Window(x, y, min(x + ARCHIVE_PX, width), min(y + ARCHIVE_PX, height))
        pixels = (
            self._stitch_tiles(first_level, window)
            if first_level
            else original.read(window, (window.width, window.height))
        )
        with (
            write_atomically(self._get_archive_path(archive_key)) as path,
            zipfile.ZipFile(path, "w") as archive,
        ):
            if pixels is None:
                return
            for level in range(first_level, min(first_level + _LEVELS_PER_TIER, self.top_level) + 1):
                if level > first_level:
                    pixels = _downsample_by_two(pixels)
                if _get_tier(level) == archive_key.tier:
                    _write_tiles(archive, level, pixels)

    def read(self, window: Window, size: tuple[int, int]) -> Pixels | None:
        downscale_factor = min(window.width / size[0], window.height / size[1])
        level = min(max(math.floor(math.log2(downscale_factor) + 0.01), 0), self.top_level)
        x0, y0, x1, y1 = np.divide(window, 2**level)
        outer_window = Window(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1))
        pixels = self._stitch_tiles(level, outer_window)
        if pixels is None or outer_window == (x0, y0, x1, y1):
            return None if pixels is None else resample_image(pixels, size)
        # The window has a subpixel offset at this level. Rounding it would misalign outlines drawn over the
        # result.
        scale_x, scale_y = (x1 - x0) / size[0], (y1 - y0) / size[1]
        affine_matrix = [
            [scale_x, 0, x0 - outer_window.x0 + (scale_x - 1) / 2],
            [0, scale_y, y0 - outer_window.y0 + (scale_y - 1) / 2],
        ]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(
            pixels, np.array(affine_matrix), size, flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        return np.asarray(warped, np.uint8)

    def _get_level_size(self, level: int) -> tuple[int, int]:
        return math.ceil(self.width / 2**level), math.ceil(self.height / 2**level)

    def _get_archive_path(self, archive_key: TileArchiveKey) -> Path:
        return self.directory / f"{archive_key.tier}-{archive_key.row}-{archive_key.column}.zip"

    def _stitch_tiles(self, level: int, window: Window) -> Pixels | None:
        """Assemble `window`, given in the pixels of `level`, from tiles. Return None if it has no data."""
        tier = _get_tier(level)
        side = ARCHIVE_PX >> (level - tier * _LEVELS_PER_TIER)
        result, is_empty = np.zeros((window.height, window.width, 3), np.uint8), True
        for row, column, archive_window, output_window in _iter_grid_cells(window, side):
            with zipfile.ZipFile(self._get_archive_path(TileArchiveKey(tier, row, column))) as archive:
                for tile_row, tile_column, tile_window, destination in _iter_grid_cells(
                    archive_window, TILE_PX
                ):
                    tile = _read_tile(archive, f"{level}/{tile_row}-{tile_column}")
                    if tile is not None:
                        result[output_window.slices][destination.slices] = tile[tile_window.slices]
                        is_empty = False
        return None if is_empty else result


def _get_tier(level: int) -> int:
    return max(level - 1, 0) // _LEVELS_PER_TIER


def _iter_grid_cells(window: Window, side: int) -> Iterator[tuple[int, int, Window, Window]]:
    """Yield (row, column, overlap in the cell, overlap in `window`) for each intersecting cell."""
    for row in range(window.y0 // side, (window.y1 - 1) // side + 1):
        for column in range(window.x0 // side, (window.x1 - 1) // side + 1):
            x, y = column * side, row * side
            x0, y0, x1, y1 = (
                max(window.x0, x),
                max(window.y0, y),
                min(window.x1, x + side),
                min(window.y1, y + side),
            )
            in_window = Window(x0 - window.x0, y0 - window.y0, x1 - window.x0, y1 - window.y0)
            yield row, column, Window(x0 - x, y0 - y, x1 - x, y1 - y), in_window


def _downsample_by_two(pixels: Pixels) -> Pixels:
    rows, columns = pixels.shape[:2]
    if rows % 2 or columns % 2:
        pixels = np.asarray(
            cv2.copyMakeBorder(pixels, 0, rows % 2, 0, columns % 2, cv2.BORDER_REPLICATE), np.uint8
        )
    return resample_image(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))


def _write_tiles(archive: zipfile.ZipFile, level: int, pixels: Pixels) -> None:
    for row, column, _, tile_window in _iter_grid_cells(
        Window(0, 0, pixels.shape[1], pixels.shape[0]), TILE_PX
    ):
        tile = pixels[tile_window.slices]
        valid_mask = compute_valid_mask(tile)
        if valid_mask.any():
            archive.writestr(f"{level}/{row}-{column}.jpg", encode_jpeg(tile))
        # Store a lossless mask, since JPEG artefacts would make black nodata pixels nonzero.
        if valid_mask.any() and not valid_mask.all():
            archive.writestr(f"{level}/{row}-{column}.png", cv2.imencode(".png", valid_mask)[1].tobytes())


def _read_tile(archive: zipfile.ZipFile, name: str) -> Pixels | None:
    names = archive.NameToInfo
    if f"{name}.jpg" not in names:
        return None
    tile = decode_jpeg(archive.read(f"{name}.jpg"))
    if f"{name}.png" in names:
        tile[
            cv2.imdecode(np.frombuffer(archive.read(f"{name}.png"), np.uint8), cv2.IMREAD_GRAYSCALE) == 0
        ] = 0
    return tile
