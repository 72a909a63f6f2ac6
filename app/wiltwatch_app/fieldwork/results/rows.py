"""The rows of a results file as text by column, which every format is read into."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wiltwatch_app.core.errors import InvalidInputError, TooLargeError
from wiltwatch_app.fieldwork.packages.columns import RESULT_COLUMN_LABELS, find_column
from wiltwatch_app.geo.position_table import NULL_VALUES
from wiltwatch_app.geo.spreadsheet import Row, clean_cell, normalize_symbols
from wiltwatch_models.core.messages import Message

MAX_ROW_COUNT = 20_000
FREE_TEXT_COLUMNS = ("note", "sample_id")
CM_PER_UNIT = {"mm": 0.1, "cm": 1, "m": 100, "in": 2.54, "ft": 30.48, "毫米": 0.1, "厘米": 1, "米": 100}

_LENGTH_COLUMNS = ("dbh_cm", "stump_height_cm", "field_accuracy_m")
_UNIT_SUFFIX_PATTERN = re.compile(rf"(.+?)[\s_(\[/]+({'|'.join(CM_PER_UNIT)})[)\]]?", re.IGNORECASE)


@dataclass
class ResultRow:
    number: int
    """The 1-based row of a table, or the index of a feature, placemark or waypoint."""
    sheet: str | None = None
    cells: dict[str, str] = field(default_factory=dict)
    """The non-empty cells by column name."""
    units: dict[str, str] = field(default_factory=dict)
    """The units that the headings state, by column name."""
    waypoint_time: str | None = None
    error: Message | None = None

    def set_cell(self, column: str, text: str) -> None:
        """Store `text`. Notes are joined. Another result column with two values makes the row invalid."""
        value = text.strip() if column in FREE_TEXT_COLUMNS else clean_cell(normalize_symbols(text))
        if not value or (value.lower() in NULL_VALUES and column != "note"):
            return
        previous_value = self.cells.setdefault(column, value)
        if previous_value.casefold() == value.casefold():
            return
        if column == "note":
            self.cells[column] = f"{previous_value}\n{value}"
        elif column in (*RESULT_COLUMN_LABELS, "work_order"):
            self.error = Message(
                "result_two_values", t"{column} is both {previous_value[:40]!r} and {value[:40]!r}. Keep one."
            )

    @property
    def has_results(self) -> bool:
        return any(column in self.cells for column in RESULT_COLUMN_LABELS)


class ResultFile(NamedTuple):
    rows: list[ResultRow]
    unread_columns: list[str]
    """The headings that are unknown, and have a value in some row."""
    decimal_separator: str | None


def parse_heading(heading: str) -> tuple[str | None, str | None]:
    """Return the column that `heading` names, and the length unit that it states, as in "DBH (mm)"."""
    if column := find_column(heading):
        return column, None
    if match := _UNIT_SUFFIX_PATTERN.fullmatch(normalize_symbols(heading[:100]).strip()):
        column = find_column(match[1])
        if column in _LENGTH_COLUMNS:
            return column, match[2].lower()
    return None, None


def is_result_header(headings: list[str]) -> bool:
    columns = set(map(find_column, headings))
    return "finding" in columns and not columns.isdisjoint(("number", "id"))


def convert_table(
    headings: Sequence[str], rows: Sequence[Row], sheet: str | None, decimal_separator: str | None
) -> ResultFile:
    """Return one `ResultRow` for each of `rows`, in the same order."""
    check_row_count(len(rows))
    parsed_headings = [parse_heading(heading) for heading in headings]
    units = {column: unit for column, unit in parsed_headings if column and unit}
    result_rows, unread_columns = [], {}
    for row in rows:
        result_rows.append(result_row := ResultRow(row.line, sheet, units=units))
        for heading, (column, _), cell in zip(headings, parsed_headings, row.cells, strict=False):
            if column:
                result_row.set_cell(column, cell)
            elif cell.strip():
                unread_columns[heading[:40] or "?"] = True
    if result_rows and (row_units := _parse_unit_row(result_rows[0])):
        units.update(row_units)
        result_rows[0].cells.clear()
    return ResultFile(result_rows, list(unread_columns), decimal_separator)


def _parse_unit_row(row: ResultRow) -> dict[str, str]:
    """Return the units by column if `row` is a second header row that states them, and otherwise {}."""
    if "finding" in row.cells:
        return {}
    cells = {column: row.cells.get(column, "").strip("()[]").lower() for column in _LENGTH_COLUMNS}
    return {column: cell for column, cell in cells.items() if cell in CM_PER_UNIT}


def concatenate_tables(tables: Iterable[ResultFile]) -> ResultFile:
    """Join the worksheets or layers of a file, whose numbers are typed and so have a decimal point."""
    rows: list[ResultRow] = []
    unread_columns: list[str] = []
    table_count = 0
    for table in tables:
        table_count += 1
        rows += table.rows
        unread_columns += table.unread_columns
        check_row_count(len(rows))
    if not table_count:
        raise make_no_header_error()
    return ResultFile(rows, list(dict.fromkeys(unread_columns)), ".")


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROW_COUNT:
        raise TooLargeError("results_too_many_rows", t"It has more than {MAX_ROW_COUNT:,} rows. Split it.")


def make_no_header_error() -> InvalidInputError:
    return InvalidInputError(
        "results_no_header",
        t"It has no table with the columns number and finding. Fill in the order's package, and send that.",
    )
