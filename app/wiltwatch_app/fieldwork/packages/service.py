"""Loads a work order's trees and imagery, and writes them in the requested format."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum

from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import UnavailableError
from wiltwatch_app.db.work_orders import WorkOrder
from wiltwatch_app.fieldwork.packages import geopackage, tables, waypoints
from wiltwatch_app.fieldwork.packages.columns import PackageTree
from wiltwatch_app.fieldwork.work_orders import imagery
from wiltwatch_app.fieldwork.work_orders.progress import list_order_trees
from wiltwatch_app.fieldwork.work_orders.schemas import ItemState
from wiltwatch_app.tiles.map_tiles import Tile, get_cached_map_tile, list_layers_by_tile

MAX_TILE_COUNT = 1000


class PackageFormat(StrEnum):
    GPKG = "gpkg"
    KMZ = "kmz"
    GPX = "gpx"
    CSV = "csv"
    XLSX = "xlsx"


def format_package_title(order: WorkOrder) -> str:
    return f"{order.survey.name}-order-{order.id}"


def write_package(
    db: Session, context: AppContext, order: WorkOrder, package_format: PackageFormat
) -> Iterator[bytes]:
    """Return the bytes of the package. The iterator does not use `db`, which may be closed by then."""
    trees, title = _load_package_trees(db, order), format_package_title(order)
    match package_format:
        case PackageFormat.GPKG:
            return geopackage.write_geopackage(trees, title, _load_tiles(db, context, order))
        case PackageFormat.KMZ:
            views = imagery.load_crown_views(db, [tree.id for tree in trees])
            pictures = {tree_id: imagery.get_crown_picture(context, view) for tree_id, view in views.items()}
            return waypoints.write_kmz(trees, title, pictures)
        case PackageFormat.GPX:
            return waypoints.write_gpx(trees, title)
        case PackageFormat.CSV:
            return tables.write_csv(trees)
        case PackageFormat.XLSX:
            return iter([tables.write_xlsx(trees)])


def _load_package_trees(db: Session, order: WorkOrder) -> list[PackageTree]:
    """Return the trees of `order`. Cancelled trees are omitted, so that a crew does not fell them."""
    return [
        PackageTree(
            work_order=order.id,
            id=tree.id,
            number=tree.number,
            task=tree.task.value,
            state=tree.state.value,
            compartment=tree.compartment,
            stage=tree.stage and tree.stage.value,
            crown_area_m2=tree.crown_area_m2 and round(tree.crown_area_m2, 1),
            lon=tree.lon and round(tree.lon, 7),
            lat=tree.lat and round(tree.lat, 7),
            accuracy_m=tree.accuracy_m and round(tree.accuracy_m, 1),
            rework_reason=tree.rework_reason and tree.rework_reason.value,
            rework_note=tree.rework_note,
        )
        for tree in list_order_trees(db, order)
        if tree.state is not ItemState.CANCELLED
    ]


def _load_tiles(db: Session, context: AppContext, order: WorkOrder) -> dict[Tile, bytes]:
    """Return the WebP tiles around the trees, up to the highest zoom level that `MAX_TILE_COUNT` allows."""
    tiles = imagery.list_order_tiles(db, order)
    counts_by_zoom = Counter(tile.zoom for tile in tiles)
    while counts_by_zoom.total() > MAX_TILE_COUNT and len(counts_by_zoom) > 1:
        del counts_by_zoom[max(counts_by_zoom)]
    # High zoom levels come first: each of their tiles needs few pyramids, and builds those that are missing.
    selected_tiles = [tile for tile in reversed(tiles) if tile.zoom in counts_by_zoom]
    rendered_tiles = {
        tile: get_cached_map_tile(db, context, tile, layers)
        for tile, layers in list_layers_by_tile(db, order.survey_id, selected_tiles).items()
        if layers
    }
    if not all(rendered_tile.is_complete for rendered_tile in rendered_tiles.values()):
        raise UnavailableError(
            "package_imagery_not_ready",
            t"The imagery of order {order.id} is still being prepared. Try again in a minute.",
        )
    return {tile: rendered_tile.content for tile, rendered_tile in rendered_tiles.items()}
