"""The windowed reader for a GeoTIFF, or for a JPEG or PNG that is too large to decode in memory."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, Compression, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from wiltwatch_app.core.errors import DiskFullError, InvalidInputError
from wiltwatch_app.geo.map_placement import Transform, fit_transform
from wiltwatch_app.imagery.bands import find_named_rgb_bands
from wiltwatch_app.imagery.bit_depth import estimate_white_point, scale_to_uint8
from wiltwatch_app.imagery.exif import read_tiff_exif
from wiltwatch_app.imagery.jpeg import compute_jpeg_reduction
from wiltwatch_app.imagery.jpeg_blocks import JpegBlockReader, has_plain_jpeg_blocks
from wiltwatch_app.imagery.photo import make_not_rgb_error, make_truncated_file_error, require_visible_light
from wiltwatch_app.imagery.tags import PhotoTags, parse_tags
from wiltwatch_models.core.source import Pixels, Window, resample_image
from wiltwatch_models.core.threads import get_thread_count

MAX_BLOCK_BYTES = 400_000_000

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_LOSSLESS_COMPRESSIONS = (Compression.deflate, Compression.lzw, Compression.zstd)
_DISK_FULL_PATTERN = re.compile("space|write error", re.IGNORECASE)
_CHUNK_PX = 2560
_SAMPLE_PX = 64
_SAMPLES_PER_AXIS = 16


def create_gdal_env() -> rasterio.Env:
    """Return a GDAL environment that ignores sibling files and caps the cache (by default 5% of memory)."""
    return rasterio.Env(
        GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR",
        GDAL_PAM_ENABLED="NO",
        GDAL_CACHEMAX=96 * 2**20,
        GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE",
        GDAL_TIFF_INTERNAL_MASK="YES",
    )


@contextmanager
def guard_gdal_read(path: Path, name: str) -> Iterator[None]:
    """Apply `create_gdal_env`, and convert GDAL errors to an `InvalidInputError` that cites `name`."""
    try:
        with create_gdal_env():
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise make_truncated_file_error(path, name) from error


def _open_with_driver(path: Path, name: str, driver: str, **options: str) -> DatasetReader:
    """Open `path` with `driver` only: some formats that GDAL autodetects can reference other files."""
    with (
        guard_gdal_read(path, name),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
    ):
        return rasterio.open(path.resolve(), driver=driver, **options)


class RasterHeader(NamedTuple):
    """A raster's embedded metadata. `crs` and `transform` may each be None."""

    crs: str | None
    transform: Transform | None
    band_names: tuple[str | None, ...]
    fit_error_px: float = 0.0
    """The largest residual of `transform`, if it was fitted to ground control points."""


def read_header(path: Path, name: str, driver: str = "GTiff") -> RasterHeader:
    """Read the header directly: the `open_dataset` view drops band names and invents a missing transform."""
    with _open_with_driver(path, name, driver) as dataset:
        control_points, control_point_crs = dataset.gcps
        crs, transform, fit_error_px = dataset.crs, dataset.transform[:6], 0.0
        if dataset.transform.is_identity:
            transform, fit_error_px = fit_transform(
                [(point.col, point.row) for point in control_points],
                [(point.x, point.y) for point in control_points],
            )
            crs = control_point_crs or crs
        # An engineering CRS has no relation to the Earth, so the job's `crs` replaces it.
        is_map_crs = crs and (crs.is_projected or crs.is_geographic)
        return RasterHeader(
            crs.to_wkt() if is_map_crs else None, transform, dataset.descriptions, fit_error_px
        )


def open_dataset(path: Path, name: str, driver: str = "GTiff") -> DatasetReader:
    # Disable overviews, since a TIFF can reference another file as its overviews.
    dataset = _open_with_driver(path, name, driver, OVERVIEW_LEVEL="NONE")
    sample_bytes = 16 if "complex" in dataset.dtypes[0] else np.dtype(dataset.dtypes[0]).itemsize
    if math.prod(dataset.block_shapes[0]) * dataset.count * sample_bytes > MAX_BLOCK_BYTES:
        dataset.close()
        max_block_mb = MAX_BLOCK_BYTES // 10**6
        raise InvalidInputError(
            "raster_block_too_large",
            t"{name} is stored in blocks of over {max_block_mb} MB, which must be decoded whole. Export it "
            t"again, tiled.",
        )
    # Multithread only lossless codecs: GDAL's threads do not inherit the option that makes a corrupt JPEG
    # block an error.
    if (
        driver == "GTiff"
        and dataset.compression in _LOSSLESS_COMPRESSIONS
        and max(dataset.block_shapes[0]) <= _CHUNK_PX
    ):
        dataset.close()
        return _open_with_driver(
            path, name, driver, OVERVIEW_LEVEL="NONE", NUM_THREADS=str(get_thread_count())
        )
    return dataset


class RasterReader:
    """A `Source` whose memory use is independent of the image size."""

    def __init__(self, path: Path, name: str, driver: str = "GTiff") -> None:
        self.path, self.name = path, name
        self.header = read_header(path, name, driver)
        self.dataset = open_dataset(path, name, driver)
        self.width: int = self.dataset.width
        self.height: int = self.dataset.height
        with guard_gdal_read(path, name):
            roles = list(self.dataset.colorinterp)
            self._has_mask = MaskFlags.per_dataset in self.dataset.mask_flag_enums[0]
        # GDAL honours alpha only as the fourth of four bands.
        self._alpha_band = roles.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in roles else None
        self._jpeg_reader: JpegBlockReader | None = None
        try:
            require_visible_light(self.tags, name)
            self._bands = self._find_rgb_bands(roles)
        except InvalidInputError:
            self.close()
            raise
        with guard_gdal_read(path, name):
            if self._bands == [1, 2, 3] and not self.dataset.nodata and has_plain_jpeg_blocks(self.dataset):
                self._jpeg_reader = JpegBlockReader(self.dataset, path)

    def _find_rgb_bands(self, roles: list[ColorInterp]) -> list[int]:
        if named_bands := len(roles) > 1 and find_named_rgb_bands(self.name, self.header.band_names):
            return named_bands
        if all(role in roles for role in _RGB):
            return [roles.index(role) + 1 for role in _RGB]
        # Multispectral cameras put blue first, and in that order a red crown would be blue.
        if (band_count := len(roles) - bool(self._alpha_band)) > 4:
            raise InvalidInputError(
                "image_unnamed_bands",
                t"{self.name} has {band_count} bands, and does not say which are red, green and blue. Name "
                t"the bands, or send the RGB image.",
            )
        if band_count >= 3 and "complex" not in self.dataset.dtypes[0]:
            return [1, 2, 3]
        error = make_not_rgb_error(self.name)
        if len(roles) == 1:
            raise InvalidInputError(
                "image_one_band",
                t"{error} If it holds heights, not temperatures, name it as a DSM, or send it as the "
                t"elevation model.",
            )
        raise error

    @cached_property
    def tags(self) -> PhotoTags:
        """The camera's tags, if this is a photo developed to TIFF. GDAL ignores its Orientation tag."""
        if self.header.transform or self.dataset.driver != "GTiff":
            return PhotoTags()
        return parse_tags(read_tiff_exif(self.path), (self.width, self.height), applies_orientation=False)

    @property
    def taken_at(self) -> datetime | None:
        try:
            stamp = self.dataset.tags().get("TIFFTAG_DATETIME", "")
            return datetime.strptime(stamp, "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC)
        except ValueError:
            return None

    @property
    def has_slow_window_reads(self) -> bool:
        """Whether reading a window decodes far more than the window, as with the strips of a wide image."""
        rows, columns = self.dataset.block_shapes[0]
        return bool(self.dataset.driver != "GTiff" or max(rows, columns) > 3 * _CHUNK_PX)

    def write_tiled_copy(self, path: Path) -> None:
        """Write a lossless tiled GeoTIFF copy to `path` in one pass, for fast windowed reads."""
        layout = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}
        with guard_gdal_read(self.path, self.name):
            try:
                rasterio.shutil.copy(self.dataset, path, driver="GTiff", **layout)
            except (RasterioError, CPLE_BaseError) as error:
                # Only the message distinguishes a write failure, which is not caused by the input file, from
                # a read failure.
                if _DISK_FULL_PATTERN.search(str(error)):
                    raise DiskFullError(
                        "tiled_copy_disk_full", t"The disk has no free space for a tiled copy of {self.name}."
                    ) from error
                raise
        with _open_with_driver(path, self.name, "GTiff", mode="r+") as copy:
            copy.descriptions = self.header.band_names

    def read(self, window: Window, size: tuple[int, int]) -> Pixels | None:
        """Read `window` resampled to `size`, in chunks, since it may be many times larger than `size`."""
        columns = _split_span(window.x0, window.x1, size[0])
        rows = _split_span(window.y0, window.y1, size[1])
        result = None
        for (y0, y1, top, bottom), (x0, x1, left, right) in itertools.product(rows, columns):
            chunk = self._read_uint8(Window(x0, y0, x1, y1), compute_jpeg_reduction(window, size))
            if chunk is None:
                continue
            chunk = resample_image(chunk, (right - left, bottom - top))
            if len(rows) == len(columns) == 1:
                return chunk
            if result is None:
                result = np.zeros((size[1], size[0], 3), np.uint8)
            result[top:bottom, left:right] = chunk
        return result

    def close(self) -> None:
        if self._jpeg_reader:
            self._jpeg_reader.close()
        self.dataset.close()

    def _read_uint8(self, window: Window, reduction: int) -> Pixels | None:
        samples = self._read_samples(window, reduction)
        if samples is None:
            return None
        return samples if samples.dtype == np.uint8 else scale_to_uint8(samples, self._white_point)

    def _read_samples(self, window: Window, reduction: int = 1) -> np.ndarray | None:
        """Return (rows, columns, 3) samples in the file's dtype, with 0 for nodata. None if all are nodata.

        JPEG blocks are downscaled by `reduction`.
        """
        bounds = ((window.y0, window.y1), (window.x0, window.x1))
        with guard_gdal_read(self.path, self.name):
            valid_mask = None
            if self._alpha_band:
                valid_mask = self.dataset.read(self._alpha_band, window=bounds)
            elif self._has_mask:
                valid_mask = self.dataset.read_masks(1, window=bounds)
            if valid_mask is not None and not valid_mask.any():
                return None
            samples = self._jpeg_reader.read_window(window, reduction) if self._jpeg_reader else None
            if samples is None:
                samples = self._interleave_bands(self.dataset.read(self._bands, window=bounds))
        if valid_mask is not None and not valid_mask.all():
            nodata_mask = cv2.resize(
                (valid_mask == 0).view(np.uint8), samples.shape[1::-1], interpolation=cv2.INTER_NEAREST
            )
            np.copyto(samples, 0, where=nodata_mask[..., None] > 0)
        # Fast path: the first row nearly always contains data.
        return samples if samples[0].any() or samples.any() else None

    def _interleave_bands(self, bands: np.ndarray) -> np.ndarray:
        if self.dataset.nodata:
            # A bright pixel may equal the nodata value in one band, so all three bands must match.
            np.copyto(bands, 0, where=(bands == self.dataset.nodata).all(axis=0))
        return np.asarray(cv2.merge(list(bands))) if bands.dtype.itemsize <= 2 else np.dstack(list(bands))

    @cached_property
    def _white_point(self) -> float:
        """The white point, from a fixed sampling grid so that it is identical for every block and worker."""
        lefts = _get_sample_offsets(self.width)
        tops = _get_sample_offsets(self.height)
        windows = (
            Window(x, y, min(x + _SAMPLE_PX, self.width), min(y + _SAMPLE_PX, self.height))
            for y, x in itertools.product(tops, lefts)
        )
        samples = [sample.reshape(-1, 3) for sample in map(self._read_samples, windows) if sample is not None]
        if not samples:
            return 65535.0 if self.dataset.dtypes[0] == "uint16" else 1.0
        return estimate_white_point(np.concatenate(samples))


def _get_sample_offsets(length: int) -> range:
    return range(0, length, max(_SAMPLE_PX, length // _SAMPLES_PER_AXIS))


def _split_span(start: int, end: int, size: int) -> list[tuple[int, int, int, int]]:
    """Split `start` to `end`, resampled to `size`, into (input start, end, output start, end) chunks."""
    chunk_count = min(math.ceil((end - start) / _CHUNK_PX), size)
    boundaries = [round(size * index / chunk_count) for index in range(chunk_count + 1)]
    scale = (end - start) / size
    return [
        (start + round(a * scale), start + round(b * scale), a, b) for a, b in itertools.pairwise(boundaries)
    ]
