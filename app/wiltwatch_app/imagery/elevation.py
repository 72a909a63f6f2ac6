"""Reading of elevation models (DEMs), and sampling of their heights."""

import itertools
import math
import re
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.enums import Resampling
from rasterio.io import DatasetReader
from scipy import ndimage

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.local_frame import FloatArray, LocalFrame
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.geo.vertical_datum import VerticalDatum, classify_vertical_crs, get_vertical_crs_name
from wiltwatch_app.imagery.raster import guard_gdal_read, open_dataset, read_header
from wiltwatch_app.imagery.readers import detect_driver

MAX_CELLS = 2_000_000_000
MAX_VIEW_DISTANCE_M = 1500

_MIN_CELL_M = 0.5
_TILE_CELLS = 256
_FOOT_M = 0.3048
_COARSE_CELL_M = 5.0

_THERMAL_PATTERN = re.compile(r"therm|temperature|lwir|celsius|kelvin|°[cf]|红外|温度|热成像", re.IGNORECASE)
_ELEVATION_PATTERN = re.compile(
    r"d[st]m|dem(?![a-z])|srtm|elev|height|terrain|surface|\bm\b|\bmet(re|er)|高程|地形", re.IGNORECASE
)
# Ground temperature ranges, in degrees Celsius and in kelvins.
_TEMPERATURE_RANGES = ((-40, 90), (233, 363))
_SAMPLES_PER_AXIS = 8


class Bounds(NamedTuple):
    west: float
    south: float
    east: float
    north: float

    def contains(self, other: Bounds) -> bool:
        return bool(shapely.box(*self).covers(shapely.box(*other)))


class ElevationModel(BaseModel):
    """Metadata that is read once from an elevation GeoTIFF."""

    name: str
    grid: MapPlacement
    cell_m: float
    step: int
    """The downsampling factor per axis. Locating crowns needs no finer resolution."""
    unit_m: float
    lowest_m: float = 0.0
    highest_m: float = 0.0
    vertical_crs: str | None = None
    vertical_datum: VerticalDatum | None
    reach: Bounds
    """The camera positions from which a photo may show the model."""

    @property
    def is_coarse(self) -> bool:
        """Whether the cells are as large as a public model's, and too large for one made from a flight."""
        return self.cell_m >= _COARSE_CELL_M

    def is_in_camera_bounds(self, lon: float, lat: float) -> bool:
        return self.reach.west <= lon <= self.reach.east and self.reach.south <= lat <= self.reach.north


class ElevationOrigin(IntEnum):
    """How a model was supplied, relative to one photo, in order of preference."""

    REVIEWER = 0
    STATION = 1
    OTHER_PHOTOS = 2
    OFFICE_WIDE = 3


class ElevationSource(NamedTuple):
    """An elevation model that a photo may use."""

    model: ElevationModel
    path: Path
    origin: ElevationOrigin = ElevationOrigin.STATION

    @property
    def is_office_wide(self) -> bool:
        return self.origin == ElevationOrigin.OFFICE_WIDE

    def sample_heights_m(self, lonlat: FloatArray) -> FloatArray:
        """Return the (N,) heights at (N, 2) `lonlat`, with NaN where the model has no data."""
        return _sample_heights_m(self.model, self.path, lonlat)


def is_elevation_model(path: Path, name: str) -> bool:
    """Return whether `path` is a DEM: a GeoTIFF with one signed or float band that is not thermal."""
    try:
        if detect_driver(path, name) != "GTiff":
            return False
        with open_dataset(path, name) as dataset, guard_gdal_read(path, name):
            if dataset.count != 1 or not dataset.dtypes[0].startswith(("float", "int16", "int32")):
                return False
            metadata_text = f"{name} {read_header(path, name).band_names[0]} {dataset.units[0]}"
            if _THERMAL_PATTERN.search(metadata_text):
                return False
            return bool(_ELEVATION_PATTERN.search(metadata_text)) or not _has_temperature_range(dataset)
    except InvalidInputError:
        return False


def _has_temperature_range(dataset: DatasetReader) -> bool:
    fractions = (np.arange(_SAMPLES_PER_AXIS) + 0.5) / _SAMPLES_PER_AXIS
    cells = itertools.product(
        (fractions * dataset.height).astype(int), (fractions * dataset.width).astype(int)
    )
    samples = [dataset.read(1, window=((y, y + 1), (x, x + 1)), masked=True) for y, x in cells]
    values = _decode_cells(np.ma.concatenate(samples), dataset)
    if np.isnan(values).all():
        return False
    low, high = np.nanmin(values), np.nanmax(values)
    return any(
        min_temperature <= low < high <= max_temperature and high > 1
        for min_temperature, max_temperature in _TEMPERATURE_RANGES
    )


def _decode_cells(cells: np.ma.MaskedArray, dataset: DatasetReader) -> NDArray[np.float32]:
    values = np.ma.filled(cells.astype(np.float32), np.nan) * dataset.scales[0] + dataset.offsets[0]
    # Some software writes -9999 or -32768 for nodata without declaring it.
    return np.asarray(np.where((values > -1500) & (values < 30000), values, np.nan), np.float32)


def read_elevation(path: Path, name: str) -> ElevationModel:
    if detect_driver(path, name) != "GTiff":
        raise InvalidInputError(
            "elevation_not_a_model", t"{name} is no elevation model. Send a GeoTIFF with one band of heights."
        )
    with open_dataset(path, name) as dataset:
        if dataset.count > 2:
            raise InvalidInputError(
                "elevation_has_colours", t"{name} holds colours, not heights. Send a GeoTIFF with one band."
            )
        if dataset.width * dataset.height > MAX_CELLS:
            raise InvalidInputError(
                "elevation_too_large",
                t"{name} is over the limit of {MAX_CELLS:,} cells. Export it with cells of 0.5 m or more.",
            )
        unit = (dataset.units[0] or "").lower()
        size = {"width": dataset.width, "height": dataset.height}
    crs, transform, *_ = read_header(path, name)
    crs_error = InvalidInputError(
        "elevation_no_crs", t"{name} has no usable coordinate system. Export it again with one."
    )
    if crs is None or transform is None:
        raise crs_error
    grid = MapPlacement(**size, crs=crs, transform=transform)
    try:
        cell_m = grid.gsd_m
    except ProjError as error:
        raise crs_error from error
    if cell_m is None:
        raise crs_error
    vertical_crs = read_vertical_crs(path, name)
    model = ElevationModel(
        name=name,
        grid=grid,
        cell_m=cell_m,
        step=min(max(int(_MIN_CELL_M / cell_m), 1), 32),
        unit_m=_FOOT_M if any(keyword in unit for keyword in ("ft", "foot", "feet")) else 1.0,
        vertical_crs=vertical_crs,
        vertical_datum=classify_vertical_crs(vertical_crs),
        reach=compute_camera_bounds(grid),
    )
    side = _TILE_CELLS * model.step
    tiles = itertools.product(range(math.ceil(grid.height / side)), range(math.ceil(grid.width / side)))
    valid_tiles = (
        tile[np.isfinite(tile)]
        for tile in (_read_tile(path, name, model.step, *tile_index) for tile_index in tiles)
    )
    extremes = [extreme for tile in valid_tiles if tile.size for extreme in (tile.min(), tile.max())]
    if not extremes:
        raise InvalidInputError("elevation_empty", t"{name} holds no heights: every cell is empty.")
    # Photogrammetry software exports vegetation index and reflectance maps next to the DSM, in the same
    # format.
    if -1 <= min(extremes) < max(extremes) <= 1:
        raise InvalidInputError(
            "elevation_is_index",
            t"{name} was not used: its values all lie between -1 and 1, so it is a vegetation index or a "
            t"reflectance map, and holds no heights.",
        )
    model.lowest_m, model.highest_m = float(min(extremes)) * model.unit_m, float(max(extremes)) * model.unit_m
    return model


@lru_cache(maxsize=256)
def read_vertical_crs(path: Path, name: str) -> str | None:
    """Return the name of the vertical CRS that the GeoTIFF at `path` declares, or None."""
    # Without this option GDAL drops the vertical part of a GeoTIFF 1.0 file's CRS.
    with rasterio.Env(GTIFF_REPORT_COMPD_CS="YES"):
        crs = read_header(path, name).crs
    return get_vertical_crs_name(CRS.from_user_input(crs)) if crs else None


def compute_bounds(grid: MapPlacement) -> Bounds:
    columns, rows = np.meshgrid(np.linspace(0, grid.width, 11), np.linspace(0, grid.height, 11))
    lonlat = grid.locate_pixels(np.column_stack([columns.ravel(), rows.ravel()])).lonlat
    return Bounds(*np.nanmin(lonlat, axis=0).tolist(), *np.nanmax(lonlat, axis=0).tolist())


def compute_camera_bounds(grid: MapPlacement) -> Bounds:
    """Return the bounds of the camera positions from which a photo may show a part of `grid`."""
    west, south, east, north = compute_bounds(grid)
    frame = LocalFrame(0, min(max(abs(south), abs(north)), 89))
    lon_margin, lat_margin = (MAX_VIEW_DISTANCE_M / frame.metres_per_degree).tolist()
    return Bounds(west - lon_margin, south - lat_margin, east + lon_margin, north + lat_margin)


@lru_cache(maxsize=256)
def _read_tile(path: Path, name: str, step: int, row: int, column: int) -> NDArray[np.float32]:
    """Read one DEM tile, downsampled by `step`. Cached, since many overlapping photos use each tile."""
    side = _TILE_CELLS * step
    with open_dataset(path, name) as dataset, guard_gdal_read(path, name):
        rows = (row * side, min((row + 1) * side, dataset.height))
        columns = (column * side, min((column + 1) * side, dataset.width))
        shape = tuple(math.ceil((end - start) / step) for start, end in (rows, columns))
        cells = dataset.read(
            1, window=(rows, columns), out_shape=shape, masked=True, resampling=Resampling.average
        )
        return _decode_cells(cells, dataset)


def _sample_heights_m(model: ElevationModel, path: Path, lonlat: FloatArray) -> FloatArray:
    cells = np.nan_to_num(model.grid.project_lonlat(lonlat), nan=-1) / model.step
    is_inside = ((cells >= 0) & (cells * model.step < (model.grid.width, model.grid.height))).all(axis=1)
    heights = np.full(len(cells), np.nan)
    tiles = (cells // _TILE_CELLS).astype(int)
    for column, row in np.unique(tiles[is_inside], axis=0).tolist():
        is_in_tile = is_inside & (tiles == (column, row)).all(axis=1)
        tile_coordinates = (cells[is_in_tile] % _TILE_CELLS - 0.5).T[::-1]
        tile = _read_tile(path, model.name, model.step, row, column)
        heights[is_in_tile] = ndimage.map_coordinates(tile, tile_coordinates, order=1, mode="nearest")
    return np.asarray(heights * model.unit_m)
