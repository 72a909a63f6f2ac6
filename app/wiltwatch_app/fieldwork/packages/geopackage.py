"""A package as a GeoPackage: a point layer with value lists, and a tile layer of imagery.

pyogrio writes neither field domains nor encoded tiles, so their tables are added with SQL.
"""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import get_type_hints

import numpy as np
import shapely
from pyproj import CRS

from wiltwatch_app.exports.gis import GEOPACKAGE_OPTIONS, stream_temporary_file
from wiltwatch_app.fieldwork.packages.columns import (
    COLUMNS,
    NUMERIC_RESULT_COLUMNS,
    RESULT_COLUMN_LABELS,
    VALUE_LABELS,
    PackageTree,
)
from wiltwatch_app.tiles.crops import TILE_PX
from wiltwatch_app.tiles.map_tiles import Tile

_DTYPES_BY_HINT = {int: "int64", float | None: "float64"}
_DTYPES = {
    **{name: _DTYPES_BY_HINT.get(hint, "object") for name, hint in get_type_hints(PackageTree).items()},
    **dict.fromkeys(NUMERIC_RESULT_COLUMNS, "float64"),
    "observed_at": "datetime64[ms]",
}
_WORLD_SIZE_M = 2 * math.pi * 6_378_137

_VALUE_LIST_SCHEMA = """
    CREATE TABLE gpkg_data_columns (
        table_name TEXT NOT NULL, column_name TEXT NOT NULL, name TEXT, title TEXT, description TEXT,
        mime_type TEXT, constraint_name TEXT, PRIMARY KEY (table_name, column_name), UNIQUE (table_name, name)
    );
    CREATE TABLE gpkg_data_column_constraints (
        constraint_name TEXT NOT NULL, constraint_type TEXT NOT NULL, value TEXT, min NUMERIC,
        min_is_inclusive BOOLEAN, max NUMERIC, max_is_inclusive BOOLEAN, description TEXT,
        UNIQUE (constraint_name, constraint_type, value)
    );
    INSERT INTO gpkg_extensions
    SELECT name, NULL, 'gpkg_schema', 'http://www.geopackage.org/spec120/#extension_schema', 'read-write'
    FROM sqlite_master WHERE name IN ('gpkg_data_columns', 'gpkg_data_column_constraints');
"""
_IMAGERY_SCHEMA = """
    CREATE TABLE imagery (
        id INTEGER PRIMARY KEY AUTOINCREMENT, zoom_level INTEGER NOT NULL, tile_column INTEGER NOT NULL,
        tile_row INTEGER NOT NULL, tile_data BLOB NOT NULL, UNIQUE (zoom_level, tile_column, tile_row)
    );
    INSERT INTO gpkg_extensions VALUES (
        'imagery', 'tile_data', 'gpkg_webp', 'http://www.geopackage.org/spec120/#extension_tiles_webp',
        'read-write'
    );
"""


def write_geopackage(
    trees: Sequence[PackageTree], title: str, tiles: Mapping[Tile, bytes]
) -> Iterator[bytes]:
    """Return the bytes of the file. `tiles` holds WebP bytes, and may be empty."""

    def build_file(directory: Path) -> Path:
        path = directory / "package.gpkg"
        _write_tree_layer(path, trees, title)
        with closing(sqlite3.connect(path)) as db, db:
            _add_value_lists(db)
            if tiles:
                _add_imagery(db, tiles)
        return path

    return stream_temporary_file(build_file)


def _write_tree_layer(path: Path, trees: Sequence[PackageTree], title: str) -> None:
    # Imported on use, to keep it out of an idle server's memory.
    import pyogrio.raw

    points = [None if tree.lon is None else shapely.Point(tree.lon, tree.lat) for tree in trees]
    pyogrio.raw.write(
        path,
        shapely.to_wkb(np.array(points, object)),
        [
            np.array([getattr(tree, name, None) for tree in trees], _DTYPES.get(name, object))
            for name in COLUMNS
        ],
        list(COLUMNS),
        layer="trees",
        geometry_type="Point",
        crs="EPSG:4326",
        dataset_options=GEOPACKAGE_OPTIONS,
        layer_options={"DESCRIPTION": title},
    )


def _add_value_lists(db: sqlite3.Connection) -> None:
    """Add the aliases and coded-value domains that QGIS and QField show as labels and drop-down lists."""
    db.executescript(_VALUE_LIST_SCHEMA)
    db.executemany(
        "INSERT INTO gpkg_data_columns (table_name, column_name, name, constraint_name) VALUES (?, ?, ?, ?)",
        [
            ("trees", column, label, column if column in VALUE_LABELS else None)
            for column, label in RESULT_COLUMN_LABELS.items()
        ],
    )
    db.executemany(
        "INSERT INTO gpkg_data_column_constraints (constraint_name, constraint_type, value, description) "
        "VALUES (?, 'enum', ?, ?)",
        [(column, *item) for column, labels in VALUE_LABELS.items() for item in labels.items()],
    )


def _add_imagery(db: sqlite3.Connection, tiles: Mapping[Tile, bytes]) -> None:
    """Add `tiles` in the global Web Mercator tile matrix, whose rows count from the north as in XYZ."""
    db.executescript(_IMAGERY_SCHEMA)
    crs, zooms, half_size_m = CRS.from_epsg(3857), {tile.zoom for tile in tiles}, _WORLD_SIZE_M / 2
    db.execute(
        "INSERT INTO gpkg_spatial_ref_sys (srs_name, srs_id, organization, organization_coordsys_id, "
        "definition) VALUES (?, 3857, 'EPSG', 3857, ?)",
        (crs.name, crs.to_wkt("WKT1_GDAL")),
    )
    indices = np.array([(tile.column, tile.row) for tile in tiles if tile.zoom == max(zooms)])
    corners = np.concatenate([indices.min(axis=0), indices.max(axis=0) + 1]) / 2 ** max(zooms) - 0.5
    left, top, right, bottom = (corners * _WORLD_SIZE_M).tolist()
    db.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id, min_x, min_y, max_x, max_y) "
        "VALUES ('imagery', 'tiles', 'imagery', 3857, ?, ?, ?, ?)",
        (left, -bottom, right, -top),
    )
    db.execute(
        "INSERT INTO gpkg_tile_matrix_set VALUES ('imagery', 3857, ?, ?, ?, ?)",
        (-half_size_m, -half_size_m, half_size_m, half_size_m),
    )
    db.executemany(
        "INSERT INTO gpkg_tile_matrix VALUES ('imagery', :zoom, :count, :count, :px, :px, :size_m, :size_m)",
        [
            {"zoom": zoom, "count": 2**zoom, "px": TILE_PX, "size_m": _WORLD_SIZE_M / TILE_PX / 2**zoom}
            for zoom in zooms
        ],
    )
    db.executemany(
        "INSERT INTO imagery (zoom_level, tile_column, tile_row, tile_data) VALUES (?, ?, ?, ?)",
        [(*tile, content) for tile, content in tiles.items()],
    )
