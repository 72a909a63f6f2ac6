"""Decoding of the blocks of a JPEG-compressed GeoTIFF without GDAL.

The JPEG library in rasterio's wheels takes three times as long as libjpeg-turbo, and has no scaled decoding.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from wiltwatch_app.imagery.jpeg import allocate_pixels, decode_into_buffer
from wiltwatch_models.core.source import Pixels, Window
from wiltwatch_models.core.threads import get_thread_count

_CACHE_BYTES = 96 * 2**20
_MAX_BLOCK_PIXELS = 2048**2


def has_plain_jpeg_blocks(dataset: DatasetReader) -> bool:
    structure, (rows, columns) = dataset.tags(ns="IMAGE_STRUCTURE"), dataset.block_shapes[0]
    return bool(
        dataset.driver == "GTiff"
        and dataset.dtypes == ("uint8",) * 3
        and (structure.get("COMPRESSION"), structure.get("INTERLEAVE")) == ("YCbCr JPEG", "PIXEL")
        and rows * columns <= _MAX_BLOCK_PIXELS
        and rows % 8 == 0
    )


class JpegBlockReader:
    def __init__(self, dataset: DatasetReader, path: Path) -> None:
        self._dataset, self._file = dataset, path.open("rb")
        self._rows, self._columns = dataset.block_shapes[0]
        self._block_bytes = 3 * self._rows * self._columns
        # The shared JPEG tables, without their EOI marker. If there are none, each block contains its own.
        self._tables = bytes.fromhex(self._get_tag("JPEGTABLES") or "FFD8FFD9")[:-2]
        self._pool = ThreadPoolExecutor(get_thread_count(), "jpeg")
        self._get_block = lru_cache(_CACHE_BYTES // self._block_bytes)(self._submit_block_decode)

    def read_window(self, window: Window, reduction: int) -> Pixels | None:
        """Read `window` at 1/`reduction` scale (1, 2, 4 or 8).

        Return None if a block is missing or fails to decode, so that the caller falls back to GDAL.
        """
        x0, y0 = window.x0 // reduction, window.y0 // reduction
        x1, y1 = -(-window.x1 // reduction), -(-window.y1 // reduction)
        rows, columns = self._rows // reduction, -(-self._columns // reduction)
        block_indices = list(
            product(range(y0 // rows, -(-y1 // rows)), range(x0 // columns, -(-x1 // columns)))
        )
        pixels = np.empty((y1 - y0, x1 - x0, 3), np.uint8)
        try:
            blocks = [self._get_block(row, column, reduction) for row, column in block_indices]
            for (row, column), block in zip(block_indices, blocks, strict=True):
                top, left = row * rows - y0, column * columns - x0
                destination = pixels[max(top, 0) : top + rows, max(left, 0) : left + columns]
                destination[:] = block.result()[max(-top, 0) :, max(-left, 0) :][
                    : len(destination), : destination.shape[1]
                ]
        except ValueError:
            return None
        return pixels

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._get_block.cache_clear()
        self._file.close()

    def _get_tag(self, name: str) -> str | None:
        value: str | None = self._dataset.get_tag_item(name, "TIFF", bidx=1)
        return value

    def _submit_block_decode(self, row: int, column: int, reduction: int) -> Future[Pixels]:
        offset, size = (
            int(self._get_tag(f"BLOCK_{field}_{column}_{row}") or 0) for field in ("OFFSET", "SIZE")
        )
        self._file.seek(offset)
        stream = self._tables + self._file.read(min(size, 2 * self._block_bytes))[2:]
        # The last strip of a striped file contains only the remaining rows.
        is_strip = self._columns == self._dataset.width
        rows = min(self._rows, self._dataset.height - row * self._rows) if is_strip else self._rows
        return self._pool.submit(decode_into_buffer, allocate_pixels(rows, self._columns, reduction), stream)
