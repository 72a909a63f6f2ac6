"""Reads results from delimited text and from XLSX."""

import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any

from openpyxl import load_workbook

from wiltwatch_app.core.errors import InvalidInputError, WiltwatchError
from wiltwatch_app.exports.spreadsheet import unescape_cell
from wiltwatch_app.fieldwork.packages.columns import NUMERIC_RESULT_COLUMNS
from wiltwatch_app.fieldwork.results.rows import (
    ResultFile,
    check_row_count,
    concatenate_tables,
    convert_table,
    is_result_header,
    make_no_header_error,
)
from wiltwatch_app.geo.spreadsheet import Row, detect_decimal_separator, find_table, find_table_in_rows
from wiltwatch_models.core.messages import Message

_MAX_COLUMN_COUNT = 100
_MAX_WORKSHEET_ROWS = 1_048_576


def read_delimited_text(text: str) -> ResultFile:
    try:
        table = find_table(text, is_result_header, _split_rows)
        if table is None:
            raise make_no_header_error()
        # An unclosed quote would otherwise merge all later rows into one note.
        list(_split_rows(text, table.delimiter, strict=True))
    except csv.Error as error:
        raise InvalidInputError(
            "results_csv_invalid", t"It is not a valid table ({error}). Check its quotation marks."
        ) from None
    column_count = len(table.header.cells)
    file = convert_table(table.header.cells, table.rows, None, None)
    for row, result_row in zip(table.rows, file.rows, strict=True):
        # Consecutive spaces do not delimit empty cells, so the cells of a short row cannot be assigned.
        is_short = table.delimiter == " " and len(row.cells) < column_count
        if is_short or any(row.cells[column_count:]):
            cell_count = len(row.cells)
            result_row.error = Message(
                "result_cell_count", t"The row has {cell_count} cells, and the header has {column_count}."
            )
    numbers = (row.cells.get(name, "") for row in file.rows for name in (*NUMERIC_RESULT_COLUMNS, "lon"))
    return file._replace(decimal_separator=detect_decimal_separator(numbers))


def read_workbook(path: Path) -> ResultFile:
    """Read every worksheet that has the result columns."""
    try:
        return concatenate_tables(
            convert_table(table.header.cells, table.rows, title, ".")
            for title, rows in _load_worksheets(path).items()
            if (table := find_table_in_rows(iter(rows), is_result_header, ""))
        )
    except WiltwatchError:
        raise
    # openpyxl has no exception hierarchy: a damaged part raises whatever its parser does.
    except Exception as error:
        raise InvalidInputError(
            "results_xlsx_invalid", t"It is not a readable XLSX workbook ({error}). Save it again."
        ) from error


def format_cell(value: object) -> str:
    """Return a typed cell as text. A spreadsheet stores a date without a time as midnight."""
    if isinstance(value, datetime):
        return (value.date() if value.time() == time.min else value).isoformat()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or isinstance(value, bytes) else str(value)


def _split_rows(text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """Yield rows, numbered as in a spreadsheet. Unlike `read_rows`, this preserves the text of notes."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    row_count = 0
    for number, cells in enumerate(reader, 1):
        check_row_count((row_count := row_count + any(cells)) - 1)
        yield Row(number, [unescape_cell(cell.strip()) for cell in cells])


def _load_worksheets(path: Path) -> dict[str, list[Row]]:
    """Return the non-empty rows by worksheet. A formula gives its saved result, or else its own text."""
    cells = _load_cells(path, data_only=False)
    if formula_keys := [key for key, cell in cells.items() if cell.data_type == "f"]:
        results = _load_cells(path, data_only=True)
        cells |= {key: results[key] for key in formula_keys if key in results}
    rows: dict[str, dict[int, Row]] = {}
    for (title, row_number, column_number), cell in cells.items():
        row = rows.setdefault(title, {}).setdefault(row_number, Row(row_number, [""] * _MAX_COLUMN_COUNT))
        row.cells[column_number - 1] = format_cell(cell.value)
    return {title: list(rows_by_number.values()) for title, rows_by_number in rows.items()}


def _load_cells(path: Path, *, data_only: bool) -> dict[tuple[str, int, int], Any]:
    """Return the cells that are not blank, by worksheet title, row number and column number."""
    cells, row_count = {}, 0
    with (
        # openpyxl warns about each Excel extension that it does not read.
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,
        closing(load_workbook(file, read_only=True, data_only=data_only, keep_links=False)) as workbook,
    ):
        for worksheet in workbook.worksheets:
            # The declared dimensions may be wrong, so the limits are explicit.
            for row in worksheet.iter_rows(max_row=_MAX_WORKSHEET_ROWS, max_col=_MAX_COLUMN_COUNT):
                filled_cells = [cell for cell in row if cell.value is not None or cell.data_type == "str"]
                check_row_count((row_count := row_count + bool(filled_cells)) - 1)
                cells.update({(worksheet.title, cell.row, cell.column): cell for cell in filled_cells})
    return cells
