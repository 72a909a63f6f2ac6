"""Converts the text cells of a result row to typed values."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.fieldwork.packages.columns import VALUE_LABELS, find_value
from wiltwatch_app.fieldwork.results.dates import DateOrder, parse_date
from wiltwatch_app.fieldwork.results.rows import CM_PER_UNIT, FREE_TEXT_COLUMNS, ResultRow
from wiltwatch_app.geo.quantities import parse_angle
from wiltwatch_app.geo.spreadsheet import make_not_a_number_error, parse_number

_LENGTH_PATTERN = re.compile(rf"^(.*?)\s*({'|'.join(CM_PER_UNIT)})?$", re.DOTALL)
_HEMISPHERES_BY_AXIS = {"lon": ("east", "west"), "lat": ("north", "south")}
_MAX_NUMBER_LENGTH = 60


@dataclass(frozen=True)
class CellParser:
    """The conventions of one file."""

    decimal_separator: str | None
    date_orders: set[DateOrder]
    today: date

    def parse_cell(self, row: ResultRow, column: str) -> Any:
        """Return the value of `column`, or None if the cell is empty."""
        if (cell := row.cells.get(column)) is None or column in FREE_TEXT_COLUMNS:
            return cell
        try:
            return self._parse_text(column, cell, row.units.get(column))
        except InvalidInputError as cause:
            raise InvalidInputError("result_cell", t"{column} {cell[:40]!r} {cause}.") from None

    def parse_time(self, text: str) -> date | datetime:
        return parse_date(text, self.date_orders, self.today)

    def _parse_text(self, column: str, text: str, unit: str | None) -> object:
        if column == "observed_at":
            return self.parse_time(text)
        if column in VALUE_LABELS:
            return _parse_list_value(column, text)
        if len(text) > _MAX_NUMBER_LENGTH:
            raise make_not_a_number_error()
        if column in ("work_order", "id", "number"):
            return _parse_identifier(text)
        if (axis := column.removeprefix("field_")) in _HEMISPHERES_BY_AXIS:
            return _parse_coordinate(text, axis)
        column_unit = column.rpartition("_")[2]
        number_text, cell_unit = _LENGTH_PATTERN.findall(text.lower())[0]
        scale = CM_PER_UNIT[cell_unit or unit or column_unit] / CM_PER_UNIT[column_unit]
        return round(parse_number(number_text, self.decimal_separator) * scale, 3)


def _parse_list_value(column: str, text: str) -> str:
    if value := find_value(column, text):
        return value
    allowed_values = list(VALUE_LABELS[column])
    raise InvalidInputError("cell_not_in_list", t"is not one of {allowed_values}")


def _parse_identifier(text: str) -> int:
    """Parse a whole number. Its three-digit groups are thousands, and it may end in ".0" or ",00"."""
    match = re.fullmatch(r"[#+]?(\d+|[1-9]\d{0,2}(?:[., '\u2019]\d{3})+)(?:[.,]0{1,2})?", text)
    if match is None:
        raise InvalidInputError("cell_not_an_integer", t"is not a whole number")
    return int(re.sub(r"\D", "", match[1]))


def _parse_coordinate(text: str, axis: str) -> float:
    degrees, terms = parse_angle(text)
    positive, negative = _HEMISPHERES_BY_AXIS[axis]
    if not terms <= {"deg", axis, positive, negative} or (positive in terms and degrees < 0):
        raise InvalidInputError(
            "cell_wrong_column", t"has a unit or hemisphere that does not fit this column"
        )
    return round(-abs(degrees) if negative in terms else degrees, 7)
