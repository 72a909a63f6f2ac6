"""The imagery that a crew may have: its trees' crown pictures, and the map tiles around them."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import product

import numpy as np
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, defer, joinedload

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import NotFoundError, make_not_found_error
from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.db.work_orders import WorkOrder
from wiltwatch_app.fieldwork.work_orders.progress import build_order_tree_clause
from wiltwatch_app.fieldwork.work_orders.recording import find_item
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.tiles import crops
from wiltwatch_app.tiles.derived_files import request_pyramid_on_miss
from wiltwatch_app.tiles.map_tiles import Tile
from wiltwatch_app.trees.lookup import get_successor
from wiltwatch_models.core.atomic_write import write_atomically

CROWN_PICTURE_PX = 384
TILE_ZOOMS = range(16, 21)
TILE_MARGIN_M = 30


def load_crown_views(db: Session, tree_ids: Iterable[int]) -> dict[int, View]:
    """Return the best view of each of `tree_ids` that has one, with its image, by tree id."""
    query = select(Tree.id, View).join(View, View.id == Tree.best_view_id)
    query = query.options(joinedload(View.image), defer(View.mask), defer(View.drawn_mask))
    return dict(db.execute(query.where(build_in_clause(Tree.id, tree_ids))).all())


def get_order_view(db: Session, order: WorkOrder, tree_id: int) -> View:
    """Return the best view of tree `tree_id`, which must be in `order`."""
    if item := find_item(db, tree_id, WorkOrder.id == order.id):
        tree = get_successor(db, db.get_one(Tree, item.tree_id))
        if view := load_crown_views(db, [tree.id]).get(tree.id):
            return view
    raise make_not_found_error("tree", tree_id)


def get_crown_picture(context: AppContext, view: View) -> bytes:
    """Return a JPEG centred on the crown of `view`, from the disk cache if possible."""
    window = crops.compute_crop_window(view.box, view.image.effective_gsd_m)
    file_name = "_".join(map(str, window)) + ".jpg"
    cache_path = context.storage.get_derived_directory(view.image_id) / "crowns" / file_name
    with suppress(FileNotFoundError):
        return cache_path.read_bytes()
    with request_pyramid_on_miss(context, view.image):
        content = crops.render_crop(context.storage, view.image, window, CROWN_PICTURE_PX)
    with write_atomically(cache_path) as temporary_path:
        temporary_path.write_bytes(content)
    return content


def list_order_tiles(db: Session, order: WorkOrder) -> list[Tile]:
    """Return the tiles of `TILE_ZOOMS` within `TILE_MARGIN_M` of a tree of `order`, sorted."""
    return sorted(_find_tiles(db, order, TILE_ZOOMS, Tree.lon.is_not(None)))


def require_order_tile(db: Session, order: WorkOrder, tile: Tile) -> None:
    """Raise NotFoundError unless `tile` is one of `list_order_tiles`."""
    if tile.zoom in TILE_ZOOMS:
        # Three tiles exceed `TILE_MARGIN_M` at every zoom level, up to latitude 74.
        corners = np.array([(-3, -3), (4, 4)]) * crops.TILE_PX
        (west, north), (east, south) = tile.convert_to_lonlat(corners).tolist()
        is_near = Tree.lon.between(west, east) & Tree.lat.between(south, north)
        if tile in _find_tiles(db, order, [tile.zoom], is_near):
            return
    raise NotFoundError(
        "work_order_tile_not_found", t"Order {order.id} has no tile {tile.zoom}/{tile.column}/{tile.row}."
    )


def _find_tiles(
    db: Session, order: WorkOrder, zooms: Iterable[int], clause: ColumnElement[bool]
) -> set[Tile]:
    positions = db.execute(select(Tree.lon, Tree.lat).where(build_order_tree_clause(order), clause)).all()
    offsets_m = [(-TILE_MARGIN_M, TILE_MARGIN_M), (TILE_MARGIN_M, -TILE_MARGIN_M)]
    corner_pairs = [
        LocalFrame(*position).convert_to_lonlat(offsets_m) for position in np.array(positions, float)
    ]
    tiles: set[Tile] = set()
    for zoom, corners in product(zooms, corner_pairs):
        tile_coordinates = Tile(zoom, 0, 0).convert_to_pixels(corners) / crops.TILE_PX
        left, top, right, bottom = map(math.floor, tile_coordinates.ravel().tolist())
        tiles.update(Tile(zoom, *index) for index in product(range(left, right + 1), range(top, bottom + 1)))
    return tiles
