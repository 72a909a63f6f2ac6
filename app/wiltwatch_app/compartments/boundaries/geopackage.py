"""Boundaries in a GeoPackage, read with plain SQLite, which has no extension that can access other files."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from wiltwatch_app.compartments.boundaries.layer import (
    MAX_COMPARTMENTS,
    Layer,
    check_feature_count,
    choose_layer,
    parse_wkb_geometries,
)
from wiltwatch_app.core.errors import InvalidInputError

MAGIC = b"SQLite format 3\0"

_QUERY_TIMEOUT_S = 60
_ENVELOPE_BYTES = {0: 0, 1: 32, 2: 48, 3: 48, 4: 64}
_POLYGON_LAYERS_SQL = """
    SELECT table_name, column_name, organization, organization_coordsys_id, definition
    FROM gpkg_geometry_columns LEFT JOIN gpkg_spatial_ref_sys USING (srs_id)
    WHERE geometry_type_name NOT LIKE '%POINT' AND geometry_type_name NOT LIKE '%STRING'
        AND geometry_type_name NOT LIKE '%CURVE'
"""


def read_geopackage(content: bytes, layer: str | None) -> Layer:
    with TemporaryDirectory() as directory:
        path = Path(directory, "upload")
        path.write_bytes(content)
        with open_geopackage(path) as db:
            layers = {str(name): metadata for name, *metadata in db.execute(_POLYGON_LAYERS_SQL)}
            table = choose_layer(sorted(layers), layer)
            return _read_layer(db, table, *layers[table])


@contextmanager
def open_geopackage(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the untrusted file at `path` read-only, with a query timeout and without its views."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
            deadline = time.monotonic() + _QUERY_TIMEOUT_S
            db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            db.set_authorizer(_deny_views)
            yield db
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InvalidInputError(
            "geopackage_invalid", t"It is not a readable GeoPackage of plain tables ({error})."
        ) from None


def list_column_names(db: sqlite3.Connection, table: str) -> list[str]:
    # `table_info` omits generated columns, which also execute SQL from the file.
    return [column[1] for column in db.execute(f"PRAGMA table_info({_quote_identifier(table)})")]


def select_rows(db: sqlite3.Connection, table: str, column_names: list[str], limit: int) -> list[Any]:
    columns = ", ".join(map(_quote_identifier, column_names))
    return db.execute(f"SELECT {columns} FROM {_quote_identifier(table)} LIMIT {limit}").fetchall()


def _deny_views(_action: int, _table: object, _column: object, _database: object, view: str | None) -> int:
    """SQLite authorizer that denies SQL views: a view of a few bytes can generate unlimited rows."""
    return sqlite3.SQLITE_OK if view is None else sqlite3.SQLITE_DENY


def _read_layer(
    db: sqlite3.Connection, table: str, geometry_column: str, authority: object, code: object, wkt: object
) -> Layer:
    column_names = list_column_names(db, table)
    if geometry_column not in column_names:
        raise InvalidInputError("geopackage_no_geometry", t"Its layer {table} has no geometry.")
    rows = select_rows(db, table, column_names, MAX_COMPARTMENTS + 1)
    check_feature_count(len(rows))
    geometries = parse_wkb_geometries([extract_wkb(row[column_names.index(geometry_column)]) for row in rows])
    wkt_crs = None if wkt in (None, "undefined") or str(wkt).startswith("LOCAL_CS") else str(wkt)
    return Layer(
        geometries,
        {name: [row[i] for row in rows] for i, name in enumerate(column_names) if name != geometry_column},
        f"EPSG:{code}" if str(authority).upper() == "EPSG" else wkt_crs,
    )


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def extract_wkb(blob: object) -> bytes | None:
    """Return the WKB of a GeoPackage geometry, which follows an 8-byte header and an envelope sized by the
    flags.
    """
    if blob is None:
        return None
    if isinstance(blob, bytes) and len(blob) > 8 and (envelope := blob[3] >> 1 & 7) in _ENVELOPE_BYTES:
        return blob[8 + _ENVELOPE_BYTES[envelope] :]
    raise InvalidInputError("geopackage_damaged_boundary", t"A boundary in it is damaged.")
