"""Reading of a position list's cells as metres and signed degrees."""

import re
from collections.abc import Sequence

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.position_columns import Column, find_hemisphere_column
from wiltwatch_app.geo.position_table import NULL_VALUES
from wiltwatch_app.geo.quantities import parse_angle, parse_hemisphere, parse_length
from wiltwatch_app.geo.spreadsheet import Row, Table, detect_decimal_separator
from wiltwatch_app.geo.vocabulary import (
    DEGREES_PER_UNIT,
    DIRECTIONS,
    METRES_PER_UNIT,
    get_degrees_per_unit,
    get_metres_per_unit,
)
from wiltwatch_models.core.messages import Message

_MAX_VALUE = 1e9
_LENGTH_TERMS = frozenset((*METRES_PER_UNIT, "us"))
_HEIGHT_TERMS_BY_ROLE: dict[str | None, set[str]] = {
    "altitude": {"above", "below", "sea", "geoid", "ellipsoid"},
    "agl": {"above", "ground", "relative"},
    "height": {"above", "ground", "relative"},
}
_DIRECTIONS_BY_AXIS = {"lon": ("east", "west"), "lat": ("north", "south")}


def get_cell(row: Row, column: Column | None) -> str:
    cell = row.cells[column.column_index] if column and column.column_index < len(row.cells) else ""
    return "" if cell.lower() in NULL_VALUES else cell


class CellReader:
    """Parses cells. An empty cell gives None, and an invalid one an error with its line and column."""

    def __init__(
        self,
        name: str,
        table: Table,
        all_columns: Sequence[Column],
        lengths: Sequence[Column],
        angles: Sequence[Column],
    ) -> None:
        self.name = name
        self.decimal_separator = _infer_decimal_separator(table, lengths, angles)
        self.is_german = any("german" in column.terms for column in all_columns)
        self.hemisphere_columns = {
            axis: column
            for axis in angles
            if axis.role in _DIRECTIONS_BY_AXIS and (column := find_hemisphere_column(all_columns, axis))
            if column.heading or all(get_cell(row, column).isalpha() for row in table.rows)
        }
        self.altitude_reference = next(
            (column for column in all_columns if column.terms == {"altitude", "reference"}), None
        )

    def read_length(self, row: Row, column: Column | None, default_unit_m: float = 1.0) -> float | None:
        """Return the value in units of `default_unit_m` metres, which applies where no unit is stated."""
        if column is None or not (cell := get_cell(row, column)):
            return None
        try:
            value, terms = parse_length(cell, self.decimal_separator)
            _check_terms(
                value,
                terms,
                _LENGTH_TERMS | _HEIGHT_TERMS_BY_ROLE.get(column.role, DIRECTIONS & column.terms),
            )
        except InvalidInputError as error:
            raise self._make_cell_error(row, column, error) from error
        unit_m = get_metres_per_unit(terms) or get_metres_per_unit(column.terms) or default_unit_m
        # "ft" in a grid of US survey feet means the grid's foot. The two differ by metres at such
        # coordinates.
        value *= 1 if abs(unit_m / default_unit_m - 1) < 1e-5 else unit_m / default_unit_m
        reference = get_cell(row, self.altitude_reference).lower() if column.role == "altitude" else ""
        return -abs(value) if "below" in terms or reference.startswith(("1", "below")) else value

    def read_angle(self, row: Row, column: Column | None, axis: str | None = None) -> float | None:
        """Return degrees. For the `axis` "lon" or "lat", the sign follows any stated hemisphere."""
        if column is None or not (cell := get_cell(row, column)):
            return None
        directions = _DIRECTIONS_BY_AXIS.get(axis or "", ())
        allowed_terms = {*DEGREES_PER_UNIT, *directions, axis}
        try:
            value, terms = parse_angle(cell, is_german=self.is_german)
            _check_terms(value, terms, allowed_terms)
        except InvalidInputError as error:
            raise self._make_cell_error(row, column, error) from error
        value *= get_degrees_per_unit(terms) or get_degrees_per_unit(column.terms) or 1
        if not directions:
            return value
        if hemisphere_column := self.hemisphere_columns.get(column):
            try:
                terms |= parse_hemisphere(get_cell(row, hemisphere_column), self.is_german)
                _check_terms(value, terms, allowed_terms)
            except InvalidInputError as error:
                raise self._make_cell_error(row, hemisphere_column, error) from error
        positive, negative = directions
        if positive in terms and (negative in terms or value < 0):
            raise self._make_cell_error(
                row, column, Message("cell_two_hemispheres", t"states two hemispheres")
            )
        stated_directions = terms & DIRECTIONS or column.terms & DIRECTIONS
        return -abs(value) if stated_directions == {negative} else value

    def make_row_error(self, row: Row, cause: Message) -> InvalidInputError:
        return InvalidInputError("position_list_row", t"{self.name}, line {row.line}: {cause}.")

    def _make_cell_error(
        self, row: Row, column: Column, cause: InvalidInputError | Message
    ) -> InvalidInputError:
        cell, heading = get_cell(row, column), column.heading
        return self.make_row_error(
            row, Message("position_list_cell", t"the {heading[:40]} {cell[:40]!r} {cause}")
        )


def _check_terms(
    value: float, terms: frozenset[str], allowed_terms: frozenset[str] | set[str | None]
) -> None:
    if not abs(value) < _MAX_VALUE:
        raise InvalidInputError("cell_too_large", t"is too large")
    if not terms <= allowed_terms or len(terms & {*METRES_PER_UNIT, *DEGREES_PER_UNIT}) > 1:
        raise InvalidInputError(
            "cell_wrong_column", t"has a unit or hemisphere that does not fit this column"
        )


def _infer_decimal_separator(table: Table, lengths: Sequence[Column], angles: Sequence[Column]) -> str | None:
    """Return the decimal separator of the list, for lengths such as 412.500, or None if it is ambiguous."""
    length_cells = (re.sub(r"\D+$", "", get_cell(row, column)) for row in table.rows for column in lengths)
    if separator := detect_decimal_separator(length_cells):
        return separator
    # An angle has no thousands separator.
    angle_text = " ".join(get_cell(row, column) for row in table.rows for column in angles)
    separators = set(re.findall(r"(?<=\d)[.,](?=\d)", angle_text))
    if len(separators) == 1:
        return str(separators.pop())
    # Spreadsheets that write decimal commas separate cells with semicolons.
    return "." if table.delimiter == "," and not separators else None
