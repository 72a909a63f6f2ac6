"""Web Mercator tiles of a survey's imagery: mosaics, drawn over photos projected onto the ground."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import shape
from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.images import Image
from wiltwatch_app.geo.local_frame import FloatArray
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.imagery.nodata import compute_valid_mask
from wiltwatch_app.storage import Storage
from wiltwatch_app.tiles.crops import TILE_PX
from wiltwatch_app.tiles.derived_files import NotReadyError, get_pyramid, open_view, request_pyramids
from wiltwatch_models.core.atomic_write import write_atomically
from wiltwatch_models.core.boxes import compute_box_centers, compute_box_sizes
from wiltwatch_models.core.source import Pixels, Window

MAX_ZOOM = 24

_MOSAIC_POSITION_SOURCES = ("geotiff", "world_file")
# Pixels are projected exactly on a grid with this step, and interpolated in between.
_GRID_STEP_PX = 8
# A tile with more layers than this is cached on disk, and builds at most this many missing pyramids per
# request.
_MAX_UNCACHED_LAYERS = 4
_MAX_UNTHINNED_PHOTOS = 40


class Tile(NamedTuple):
    zoom: int
    column: int
    row: int

    def convert_to_lonlat(self, pixels: FloatArray) -> FloatArray:
        x, y = ((pixels / TILE_PX + (self.column, self.row)) / 2**self.zoom).T
        return np.column_stack([360 * x - 180, np.degrees(np.arctan(np.sinh(np.pi * (1 - 2 * y))))])

    def compute_bounds(self) -> tuple[float, float, float, float]:
        """Return west, south, east and north in degrees."""
        (west, north), (east, south) = self.convert_to_lonlat(np.array([(0, 0), (TILE_PX, TILE_PX)])).tolist()
        return west, south, east, north

    def convert_to_pixels(self, lonlat: FloatArray) -> FloatArray:
        lon, lat = lonlat.T
        world = np.column_stack([lon / 360 + 0.5, 0.5 - np.arcsinh(np.tan(np.radians(lat))) / (2 * np.pi)])
        return np.asarray((world * 2**self.zoom - (self.column, self.row)) * TILE_PX)


class Layer(NamedTuple):
    """An image whose bounds intersect a tile."""

    image_id: int
    run_id: int
    is_mosaic: bool
    bounds: tuple[float, float, float, float]


class RenderedTile(NamedTuple):
    content: bytes
    is_complete: bool


def list_layers(db: Session, survey_id: int, tile: Tile) -> list[Layer]:
    if max(tile.column, tile.row) >= 2**tile.zoom:
        raise NotFoundError("map_tile_not_found", t"There is no tile {tile.zoom}/{tile.column}/{tile.row}.")
    return _query_layers(db, survey_id, *tile.compute_bounds())


def list_layers_by_tile(db: Session, survey_id: int, tiles: Sequence[Tile]) -> dict[Tile, list[Layer]]:
    """Return `list_layers` for each of `tiles`, with one query."""
    layers = _query_layers(db, survey_id, -180, -90, 180, 90)
    index = shapely.STRtree([shapely.box(*layer.bounds) for layer in layers])
    return {
        tile: [layers[i] for i in sorted(index.query(shapely.box(*tile.compute_bounds())))] for tile in tiles
    }


def _query_layers(
    db: Session, survey_id: int, west: float, south: float, east: float, north: float
) -> list[Layer]:
    bounds = (Image.west, Image.south, Image.east, Image.north)
    rows = db.execute(
        select(Image.id, Image.current_run_id, Image.position_source, *bounds)
        .where(Image.survey_id == survey_id, Image.current_run_id.is_not(None))
        .where(Image.west < east, Image.east > west, Image.south < north, Image.north > south)
        .order_by(Image.id)
    )
    return [
        Layer(
            row.id,
            row.current_run_id,
            row.position_source in _MOSAIC_POSITION_SOURCES,
            (row.west, row.south, row.east, row.north),
        )
        for row in rows
    ]


def compute_tile_version(layers: Sequence[Layer]) -> str:
    """Return a hash of the runs and bounds of `layers`, which changes whenever the tile's content does."""
    return hashlib.sha256(str([(layer.run_id, layer.bounds) for layer in layers]).encode()).hexdigest()[:16]


def get_map_tile(db: Session, context: AppContext, tile: Tile, layers: Sequence[Layer]) -> RenderedTile:
    """Return `tile` as WebP, from the disk cache if possible. Pixels without imagery are transparent."""
    if len(layers) <= _MAX_UNCACHED_LAYERS:
        return _render_map_tile(db, context, tile, layers)
    return get_cached_map_tile(db, context, tile, layers)


def get_cached_map_tile(
    db: Session, context: AppContext, tile: Tile, layers: Sequence[Layer]
) -> RenderedTile:
    """Like `get_map_tile`, but use the disk cache for any number of `layers` above 0."""
    cache_directory = (
        context.storage.get_derived_directory(layers[0].image_id) / "map" / "-".join(map(str, tile))
    )
    cache_path = cache_directory / f"{compute_tile_version(layers)}.webp"
    with suppress(FileNotFoundError):
        return RenderedTile(cache_path.read_bytes(), is_complete=True)
    rendered = _render_map_tile(db, context, tile, layers)
    if rendered.is_complete:
        for stale_path in cache_directory.glob("*.webp"):
            stale_path.unlink(missing_ok=True)
        with write_atomically(cache_path) as path:
            path.write_bytes(rendered.content)
    return rendered


def _render_map_tile(db: Session, context: AppContext, tile: Tile, layers: Sequence[Layer]) -> RenderedTile:
    canvas = np.zeros((TILE_PX, TILE_PX, 4), np.uint8)
    pending_images, missing_count = [], 0
    for image_id, fill_mask in _iter_layer_masks(db, tile, layers):
        fill_mask = fill_mask & (canvas[..., 3] == 0)
        if not fill_mask.any():
            continue
        image = db.get_one(Image, image_id, options=[undefer(Image.placement)])
        missing_count += (is_missing := not get_pyramid(context.storage, image).is_complete)
        try:
            if is_missing and missing_count > _MAX_UNCACHED_LAYERS:
                raise NotReadyError("map_tile_not_ready", t"The map tile is still being made.")
            _warp_onto_canvas(canvas, fill_mask, context.storage, image, tile)
        except NotReadyError:
            pending_images.append(image)
    if pending_images:
        request_pyramids(context, pending_images)
    encoded = cv2.imencode(".webp", cv2.cvtColor(canvas, cv2.COLOR_RGBA2BGRA), [cv2.IMWRITE_WEBP_QUALITY, 85])
    return RenderedTile(encoded[1].tobytes(), is_complete=not pending_images)


def _iter_layer_masks(
    db: Session, tile: Tile, layers: Sequence[Layer]
) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """Yield each image id with the mask of tile pixels that it may fill, top layer first."""
    for layer in reversed(layers):
        if layer.is_mosaic:
            yield layer.image_id, _compute_bounds_mask(layer, tile)
    photos = _subsample_photos([layer for layer in layers if not layer.is_mosaic])
    # Each pixel comes from the photo with the nearest centre, where relief displacement of trees is smallest.
    image_ids, min_distance = (
        np.zeros((TILE_PX, TILE_PX), np.int64),
        np.full((TILE_PX, TILE_PX), np.inf, np.float32),
    )
    footprints = select(Image.id, Image.footprint).where(Image.id.in_([photo.image_id for photo in photos]))
    for image_id, footprint in db.execute(footprints.order_by(Image.id)):
        outline = shapely.transform(shape(footprint), tile.convert_to_pixels)
        x0, y0, x1, y1 = np.clip(outline.bounds, 0, TILE_PX)
        window = Window(math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1))
        ys, xs = np.ogrid[window.slices]
        distance = np.hypot(xs - outline.centroid.x, ys - outline.centroid.y)
        is_nearest = _rasterize_outline(outline, window) & (distance < min_distance[window.slices])
        image_ids[window.slices][is_nearest], min_distance[window.slices][is_nearest] = (
            image_id,
            distance[is_nearest],
        )
    for image_id in np.unique(image_ids[image_ids > 0]).tolist():
        yield image_id, image_ids == image_id


def _compute_bounds_mask(layer: Layer, tile: Tile) -> NDArray[np.bool_]:
    """Return the mask of tile pixels within `layer.bounds`. At low zoom, a mosaic covers little of a tile."""
    west, south, east, north = layer.bounds
    corners = tile.convert_to_pixels(np.array([(west, north), (east, south)]))
    x0, y0, x1, y1 = np.clip(corners.ravel() + np.array([-1, -1, 2, 2]), 0, TILE_PX).astype(int)
    mask = np.zeros((TILE_PX, TILE_PX), bool)
    mask[y0:y1, x0:x1] = True
    return mask


def _rasterize_outline(outline: shapely.Geometry, window: Window) -> NDArray[np.bool_]:
    mask = np.zeros((window.height, window.width), np.uint8)
    for polygon in shapely.get_parts(shapely.clip_by_rect(outline, *window)):
        ring = shapely.get_coordinates(polygon) - (window.x0 + 0.5, window.y0 + 0.5)
        cv2.fillPoly(mask, [ring.round().astype(np.int32)], (1,))
    return mask > 0


def _subsample_photos(photos: list[Layer]) -> list[Layer]:
    """Keep one photo per grid cell of a third of the median footprint size, if there are many `photos`.

    Photos overlap heavily, so at low zoom this subset still covers the ground.
    """
    if len(photos) <= _MAX_UNTHINNED_PHOTOS:
        return photos
    bounds = np.array([photo.bounds for photo in photos])
    cell_size = np.median(compute_box_sizes(bounds), axis=0) / 3
    cells = compute_box_centers(bounds) // cell_size
    _, first_indices = np.unique(cells, axis=0, return_index=True)
    return [photos[index] for index in first_indices]


def _warp_onto_canvas(
    canvas: Pixels, fill_mask: NDArray[np.bool_], storage: Storage, image: Image, tile: Tile
) -> None:
    placement = load_placement(image.placement)
    if placement is None:
        return
    left, top, width, height = cv2.boundingRect(fill_mask.astype(np.uint8))
    window = Window(left, top, left + width, top + height)
    # `cv2.resize` puts each value at its cell's centre, so the grid starts half a cell outside `window`.
    xs, ys = (
        start + (np.arange(length // _GRID_STEP_PX + 3) - 0.5) * _GRID_STEP_PX
        for start, length in ((left, width), (top, height))
    )
    grid = placement.project_lonlat(tile.convert_to_lonlat(np.dstack(np.meshgrid(xs, ys)).reshape(-1, 2)))
    coarse_map = np.nan_to_num(grid, nan=-1e7).astype(np.float32).reshape(len(ys), len(xs), 2)
    fine_map = cv2.resize(
        coarse_map, None, fx=_GRID_STEP_PX, fy=_GRID_STEP_PX, interpolation=cv2.INTER_LINEAR
    )
    source_coordinates = fine_map[
        _GRID_STEP_PX : _GRID_STEP_PX + height, _GRID_STEP_PX : _GRID_STEP_PX + width
    ]
    downscale_factor = float(np.median(np.linalg.norm(np.diff(coarse_map, axis=1), axis=2))) / _GRID_STEP_PX
    # A photo's mask follows its footprint, whose straight edges extend slightly beyond the photo.
    tolerance_px = 0 if placement.kind == "map" else 0.01 * image.width
    is_inside = (source_coordinates >= -tolerance_px) & (
        source_coordinates < (image.width + tolerance_px, image.height + tolerance_px)
    )
    visible_mask = fill_mask[window.slices] & is_inside.all(axis=2)
    if not visible_mask.any():
        return
    source_coordinates = np.clip(source_coordinates, 0, (image.width, image.height))
    margin = math.ceil(downscale_factor) + 1
    low = np.maximum(source_coordinates[visible_mask].min(axis=0).astype(int) - margin, 0)
    high = np.minimum(
        source_coordinates[visible_mask].max(axis=0).astype(int) + margin + 1, (image.width, image.height)
    )
    size = np.clip(np.ceil((high - low) / max(downscale_factor, 1)).astype(int), 1, 4 * TILE_PX)
    with open_view(storage, image) as view:
        pixels = view.read(Window(*low.tolist(), *high.tolist()), (int(size[0]), int(size[1])))
    if pixels is None:
        return
    remap_coordinates = ((source_coordinates - low) * (size / (high - low)) - 0.5).astype(np.float32)
    rgba = np.dstack(
        [
            pixels,
            compute_valid_mask(pixels) * 255
            if placement.kind == "map"
            else np.full(pixels.shape[:2], 255, np.uint8),
        ]
    )
    warped = cv2.remap(rgba, remap_coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    visible_mask &= warped[..., 3] == 255
    canvas[window.slices][visible_mask] = warped[visible_mask]
