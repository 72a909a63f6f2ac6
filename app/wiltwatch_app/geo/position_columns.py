"""Interpretation of position list headings: what each column holds, and in which unit."""

from collections.abc import Sequence
from typing import NamedTuple

from wiltwatch_app.geo.vertical_datum import VerticalDatum
from wiltwatch_app.geo.vocabulary import DEGREES_PER_UNIT, DIRECTIONS, METRES_PER_UNIT, parse_terms

_NAME_TERMS = ("file", "image", "name", "id")
_ANGLES = ("yaw", "pitch", "roll", "omega", "phi", "kappa")
_LENGTH_TERMS = frozenset((*METRES_PER_UNIT, "us"))
_HEIGHT_TERMS = _LENGTH_TERMS | {"altitude", "height", "z", "above", "camera", "flight"}
_DATUM_TERMS = {"sea", "geoid", "ellipsoid"}
_GRID_TERMS = _LENGTH_TERMS | {"x", "y", "deg", "camera"}
# "Grad" is a degree in German and a gon in English. Only for a coordinate is the first certain.
_COORDINATE_TERMS = {*DEGREES_PER_UNIT, "grad", "x", "y", "camera"}
# The terms that the heading of each role may contain.
_ALLOWED_TERMS: dict[str, frozenset[str] | set[str]] = {
    "name": {*_NAME_TERMS, "camera"},
    "lon": _COORDINATE_TERMS | {"lon", "east", "west", "german"},
    "lat": _COORDINATE_TERMS | {"lat", "north", "south"},
    "easting": _GRID_TERMS | {"east"},
    "northing": _GRID_TERMS | {"north"},
    "x": _GRID_TERMS,
    "y": _GRID_TERMS,
    "altitude": _HEIGHT_TERMS | _DATUM_TERMS,
    "agl": _HEIGHT_TERMS | {"relative", "ground"},
    "height": _HEIGHT_TERMS,
    "accuracy": _LENGTH_TERMS | {"accuracy", "horizontal"},
    **{angle: {angle, *DEGREES_PER_UNIT, "camera"} for angle in _ANGLES},
    **{f"gimbal_{angle}": {angle, *DEGREES_PER_UNIT, "gimbal", "camera"} for angle in _ANGLES[:3]},
    "flight_yaw": {"yaw", *DEGREES_PER_UNIT, "flight"},
}
_UNIT_TERMS = _LENGTH_TERMS | {*DEGREES_PER_UNIT, "grad"}
# Geodetic surveys head latitude B and longitude L.
_SYMBOL_HEADINGS = {"b": "lat", "l": "lon"}


class Column(NamedTuple):
    column_index: int
    heading: str
    role: str | None
    """A key of `_ALLOWED_TERMS`, or None for a column that the list does not need."""
    terms: frozenset[str]
    unknown_words: tuple[str, ...]
    """The words, or units of the wrong kind, that leave the meaning of the column in doubt."""

    @property
    def vertical_datum(self) -> VerticalDatum | None:
        return "ellipsoid" if "ellipsoid" in self.terms else "geoid" if "geoid" in self.terms else None


def parse_heading(column_index: int, heading: str) -> Column:
    first_word, separator, remainder = heading.partition("(")
    symbol = _SYMBOL_HEADINGS.get(first_word.strip().lower())
    terms, unknown_words = parse_terms(symbol + separator + remainder if symbol else heading)
    role = _infer_role(terms)
    if role and (unexpected_terms := terms - _ALLOWED_TERMS[role]):
        if unexpected_terms <= _UNIT_TERMS | _DATUM_TERMS:
            unknown_words += tuple(sorted(unexpected_terms))
        else:
            role = None
    if len(units := terms & _UNIT_TERMS - {"us"}) > 1:
        unknown_words += tuple(sorted(units))
    return Column(column_index, heading, role, terms, unknown_words)


def _infer_role(terms: frozenset[str]) -> str | None:
    if role := next((role for role in ("accuracy", "lon", "lat") if role in terms), None):
        return role
    if angle := next((angle for angle in _ANGLES if angle in terms), None):
        angle_role = "_".join([*(terms & {"gimbal", "flight"}), angle])
        return angle_role if angle_role in _ALLOWED_TERMS else None
    if "relative" in terms or {"above", "ground"} <= terms:
        return "agl"
    if terms & {"sea", "altitude", "z"}:
        return "altitude"
    roles_by_term = {"height": "height", "east": "easting", "north": "northing", "x": "x", "y": "y"}
    roles_by_term |= dict.fromkeys(_NAME_TERMS, "name")
    return next((role for term, role in roles_by_term.items() if term in terms), None)


def select_columns(columns: Sequence[Column]) -> dict[str, Column]:
    """Return the best of `columns` for each role. Columns with unknown words are the last choice."""
    selected: dict[str, Column] = {}
    for column in sorted(columns, key=_rank_column):
        if column.role:
            selected.setdefault(column.role, column)
    return selected


def _rank_column(column: Column) -> tuple[bool, ...]:
    terms = column.terms
    is_bare_z = column.role == "altitude" and not terms & {"altitude", "sea"}
    name_ranks = (term not in terms for term in _NAME_TERMS)
    return bool(column.unknown_words), "id" in terms, *name_ranks, "camera" not in terms, is_bare_z


def find_axis_roles(columns: dict[str, Column]) -> tuple[str, str] | None:
    """Return the roles of the east and north coordinates, preferring a pair without unknown words."""
    pairs = [
        pair for pair in (("lon", "lat"), ("easting", "northing"), ("x", "y")) if {*pair} <= columns.keys()
    ]
    return min(pairs, key=lambda pair: any(columns[role].unknown_words for role in pair), default=None)


def find_hemisphere_column(columns: Sequence[Column], axis: Column) -> Column | None:
    """Return the column that holds the hemisphere of `axis`: "GPSLatitudeRef", or an adjacent "N/S"."""
    for column in columns:
        if column.unknown_words or not column.terms <= DIRECTIONS | {"reference", axis.role}:
            continue
        has_both_directions = len(column.terms & DIRECTIONS) == 2
        if axis.role in column.terms:
            if column is not axis and ("reference" in column.terms or has_both_directions):
                return column
        elif column.column_index == axis.column_index + 1 and (
            has_both_directions or not column.terms & DIRECTIONS
        ):
            return column
    return None


def join_heading_words(words: list[str], column_count: int) -> list[str]:
    """Regroup the `words` of a space-separated header, such as "Image name agl (m)", into headings."""
    headings: list[str] = []
    for word in words:
        is_in_brackets = headings and sum(map(headings[-1].count, "([")) > sum(map(headings[-1].count, ")]"))
        if headings and (is_in_brackets or word.startswith(("(", "["))):
            headings[-1] += f" {word}"
        else:
            headings.append(word)
    index = 0
    while len(headings) > column_count and index + 1 < len(headings):
        joined = parse_heading(index, " ".join(headings[index : index + 2]))
        if joined.role and not joined.unknown_words and not {"x", "y"} <= joined.terms:
            headings[index : index + 2] = [joined.heading]
        else:
            index += 1
    return headings


def select_angle_roles(columns: dict[str, Column]) -> list[str]:
    """Return the roles of each complete set of angles. A gimbal's angles replace the airframe's."""
    yaw, pitch, roll = (
        f"gimbal_{angle}" if f"gimbal_{angle}" in columns else angle for angle in ("yaw", "pitch", "roll")
    )
    roles = ["omega", "phi", "kappa"] if {"omega", "phi", "kappa"} <= columns.keys() else []
    if {yaw, pitch} <= columns.keys():
        # A gimbal compensates the airframe's roll.
        is_compensated = pitch == "gimbal_pitch" and roll == "roll"
        roles += [yaw, pitch, "flight_yaw", *([] if is_compensated else [roll])]
    return [role for role in roles if role in columns]
