"""The layout of a position list: its header, a row of units, space-separated cells, or no header at all."""

import csv
import re
import statistics

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.crs import parse_crs
from wiltwatch_app.geo.position_columns import (
    find_axis_roles,
    join_heading_words,
    parse_heading,
    select_columns,
)
from wiltwatch_app.geo.spreadsheet import Row, Table, find_table, read_rows
from wiltwatch_app.geo.vocabulary import parse_terms

NULL_VALUES = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")

_ODM_HEADINGS = ["name", "x", "y", "altitude", "yaw", "pitch", "roll", "accuracy", "vertical accuracy"]
_ODM_UTM_PATTERN = re.compile(
    r"wgs84 utm (\d{1,2})([ns])|\+proj=utm \+zone=(\d{1,2})(?=.*wgs84)", re.IGNORECASE
)
_ODM_LONLAT_PATTERN = re.compile(r"wgs84$|\+proj=(longlat|latlong) .*wgs84", re.IGNORECASE)
# Lists of trees and of control points also have an image name and coordinates, but not the camera's.
_GROUND_POINT_HEADING_PATTERN = re.compile(
    r"crown.*|trees?([\W_].*)?|ground_check|ground_chk|felled|pos(ition)?_source|gcp.*|col|pixel[\W_]?[xy]|im_[xy]|树号|树冠.*",
    re.IGNORECASE,
)
_TREE_STATUSES = ("suspected", "confirmed", "unsure", "rejected")


def read_position_table(text: str, name: str) -> tuple[Table, str | None]:
    """Return the table with one heading for each column, and the CRS that the file states, if any."""
    try:
        table = find_table(text, _is_header_row)
        if table is None:
            return _read_odm_table(text, name)
    except csv.Error as error:
        raise InvalidInputError(
            "position_list_not_a_table", t"{name} is not a table that can be read ({error}). Save it as CSV."
        ) from error
    headings, rows = table.header.cells, [row for row in table.rows if not row.cells[0].startswith("# ")]
    column_count = statistics.mode(len(row.cells) for row in rows) if rows else len(headings)
    # A header whose first cell is the comment marker "#" has one more cell than its rows.
    if headings[0] == "#" and column_count < len(headings):
        headings = headings[1:]
    if table.delimiter == " " and rows:
        if column_count > len(join_heading_words(headings, len(headings))) or not _has_word_cells(
            headings, rows
        ):
            rows = [Row(row.line, _join_cell_words(row.cells)) for row in rows]
        headings = join_heading_words(headings, statistics.mode(len(row.cells) for row in rows))
    if rows and _is_unit_row(rows[0].cells):
        headings = _append_units(headings, rows.pop(0).cells)
    _reject_ground_points(name, headings, rows)
    return Table(Row(table.header.line, headings), rows, table.delimiter), None


def _is_header_row(cells: list[str]) -> bool:
    if any(re.match(r"[+-]?\d[\d.,]*$", cell) for cell in cells):
        return False
    columns = select_columns([parse_heading(index, cell) for index, cell in enumerate(cells)])
    axis_roles = find_axis_roles(columns)
    if axis_roles is None or "name" not in columns:
        return False
    # A title in prose can mention all three.
    return not all(columns[role].unknown_words for role in ("name", *axis_roles))


def _has_word_cells(headings: list[str], rows: list[Row]) -> bool:
    """Return whether a heading announces cells that are only a word, as "LatitudeRef" does."""
    return any(
        parse_heading(0, heading).role is None and not heading.startswith(("(", "[")) for heading in headings
    )


def _join_cell_words(cells: list[str]) -> list[str]:
    """Attach each unit or hemisphere in a space-separated row to the number before it."""
    joined_cells: list[str] = []
    for cell in cells:
        is_word = (
            cell.replace("°", "").isalpha() and cell.lower() not in NULL_VALUES and not parse_terms(cell)[1]
        )
        if is_word and joined_cells and re.match(r"[+-]?\d", joined_cells[-1]):
            joined_cells[-1] += f" {cell}"
        else:
            joined_cells.append(cell)
    return joined_cells


def _is_unit_row(cells: list[str]) -> bool:
    has_numbers = any(re.match(r"\W*\d", cell) or re.search(r"\d[.,°]\d", cell) for cell in cells)
    return not has_numbers and sum(bool(parse_terms(cell)[0]) for cell in cells[1:]) > 0


def _append_units(headings: list[str], units: list[str]) -> list[str]:
    units_by_index = {index: unit for index, unit in enumerate(units) if unit.lower() not in NULL_VALUES}
    return [
        f"{heading} ({units_by_index[index]})"
        if index in units_by_index and parse_heading(index, heading).role != "name"
        else heading
        for index, heading in enumerate(headings)
    ]


def _reject_ground_points(name: str, headings: list[str], rows: list[Row]) -> None:
    for index, heading in enumerate(headings):
        holds_statuses = rows and all(
            row.cells[index : index + 1] and row.cells[index].lower() in _TREE_STATUSES for row in rows
        )
        if holds_statuses or _GROUND_POINT_HEADING_PATTERN.fullmatch(heading):
            raise InvalidInputError(
                "position_list_ground_points",
                t"{name} was not used: its column {heading[:40]!r} shows that it lists trees or other "
                t"points on the ground, not camera positions.",
            )


def _read_odm_table(text: str, name: str) -> tuple[Table, str]:
    """Read OpenDroneMap's geo.txt: a coordinate system on the first line, and rows with fixed columns."""
    rows = [row for row in read_rows(text, " ") if any(row.cells) and not row.cells[0].startswith("#")]
    crs = _parse_odm_crs(" ".join(rows[0].cells)) if rows else None
    if crs is None:
        raise InvalidInputError(
            "position_list_no_header",
            t"{name} has no header row that names its columns. Save it as UTF-8, and start it with a row "
            t"such as: name,longitude,latitude,altitude,yaw,pitch,roll.",
        )
    column_count = min(max((len(row.cells) for row in rows[1:]), default=0), len(_ODM_HEADINGS))
    headings = _ODM_HEADINGS[: max(column_count, 3)]
    padded_rows = []
    for row in rows[1:]:
        cells = (row.cells + [""] * len(headings))[: len(headings)]
        # Three zeros fill the place of unknown angles.
        if len(cells) >= 7 and all(re.fullmatch(r"0(\.0*)?", cell) for cell in cells[4:7]):
            cells[4:7] = ["", "", ""]
        padded_rows.append(Row(row.line, cells))
    return Table(Row(rows[0].line, headings), padded_rows, " "), crs


def _parse_odm_crs(line: str) -> str | None:
    if zone := _ODM_UTM_PATTERN.match(line):
        is_south = (zone[2] or "").lower() == "s" or "+south" in line
        line = f"EPSG:{(32700 if is_south else 32600) + int(zone[1] or zone[3])}"
    elif _ODM_LONLAT_PATTERN.match(line):
        line = "EPSG:4326"
    return parse_crs(line).to_string() if re.fullmatch(r"EPSG:\d+", line, re.IGNORECASE) else None
