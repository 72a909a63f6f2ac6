"""Reads results from a GeoPackage."""

import sqlite3
from pathlib import Path

import shapely

from wiltwatch_app.compartments.boundaries.geopackage import (
    extract_wkb,
    list_column_names,
    open_geopackage,
    select_rows,
)
from wiltwatch_app.compartments.boundaries.layer import parse_wkb_geometries
from wiltwatch_app.fieldwork.results.rows import (
    MAX_ROW_COUNT,
    ResultFile,
    concatenate_tables,
    convert_table,
    is_result_header,
)
from wiltwatch_app.fieldwork.results.tables import format_cell
from wiltwatch_app.geo.crs import get_wgs84_transformer, parse_crs
from wiltwatch_app.geo.spreadsheet import Row

_LAYERS_SQL = """
    SELECT table_name, column_name, upper(organization), organization_coordsys_id
    FROM gpkg_contents LEFT JOIN gpkg_geometry_columns AS geometry USING (table_name)
    LEFT JOIN gpkg_spatial_ref_sys AS reference ON reference.srs_id = geometry.srs_id
    WHERE data_type IN ('features', 'attributes') LIMIT 100
"""


def read_geopackage(path: Path) -> ResultFile:
    """Read every layer that has the result columns."""
    with open_geopackage(path) as db:
        return concatenate_tables(
            _read_layer(db, str(table), geometry_column, f"EPSG:{code}" if authority == "EPSG" else None)
            for table, geometry_column, authority, code in db.execute(_LAYERS_SQL).fetchall()
            if is_result_header(list_column_names(db, str(table)))
        )


def _read_layer(
    db: sqlite3.Connection, table: str, geometry_column: str | None, crs: str | None
) -> ResultFile:
    column_names = list_column_names(db, table)
    records = select_rows(db, table, column_names, MAX_ROW_COUNT + 1)
    rows = [Row(number, list(map(format_cell, record))) for number, record in enumerate(records, 1)]
    file = convert_table(column_names, rows, table, ".")
    if crs and geometry_column in column_names:
        transformer = get_wgs84_transformer(parse_crs(crs).to_string())
        geometry_index = column_names.index(geometry_column)
        for row, record in zip(file.rows, records, strict=True):
            geometry = parse_wkb_geometries([extract_wkb(record[geometry_index])])
            # A feature that the crew added has a point, and empty `lon` and `lat` attributes.
            if len(coordinates := shapely.get_coordinates(geometry)) == 1:
                lon, lat = transformer.transform(*coordinates[0].tolist())
                row.cells |= {"lon": f"{lon:.7f}", "lat": f"{lat:.7f}"}
    return file._replace(unread_columns=[name for name in file.unread_columns if name != "fid"])
