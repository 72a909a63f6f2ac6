"""Parsing of cells that hold a length or an angle, with any unit or hemisphere that they state."""

import re
from typing import NamedTuple

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.spreadsheet import make_not_a_number_error, parse_number
from wiltwatch_app.geo.vocabulary import parse_terms

_LETTERS = r"[^\W\d_]"
_QUANTITY_PATTERN = re.compile(
    rf"(?P<prefix>(?:{_LETTERS}|\s)*):?(?P<number>.*\d[.)-]?)(?P<suffix>\D*)", re.DOTALL
)
_DECIMAL = r"\d+(?:[.,]\d+)?"
_SEXAGESIMAL_PATTERN = re.compile(
    rf"(?P<sign>[+-]?)\s*(?P<degrees>\d+)\s*(?:°|度|deg(?:rees?)?|d|[\s:-])\s*(?P<minutes>{_DECIMAL})"
    rf"(?:\s*(?P<minute_mark>['\u2019\u2032]|分|min(?:utes?)?|m|[\s:-])\s*(?P<seconds>{_DECIMAL}))?",
    re.IGNORECASE,
)
_LAST_MARK_PATTERN = re.compile(r"^\s*(?:[分秒]|(?:min(?:utes?)?|sec(?:onds?)?)\b)", re.IGNORECASE)


class Quantity(NamedTuple):
    value: float
    terms: frozenset[str]
    """The vocabulary terms of the words around the number."""


def parse_length(cell: str, decimal_separator: str | None) -> Quantity:
    prefix, number, suffix = _split_cell(cell)
    unit_text = "ft" if suffix.strip() in ("'", "\u2032") else suffix
    return Quantity(parse_number(number, decimal_separator), _parse_words(f"{prefix} {unit_text}"))


def parse_angle(cell: str, *, is_german: bool = False) -> Quantity:
    """Parse decimal degrees, or degrees, minutes and seconds. `is_german` decides the hemisphere letter O."""
    prefix, number, suffix = _split_cell(cell)
    parts = _SEXAGESIMAL_PATTERN.fullmatch(number.strip())
    if parts is None:
        # An angle has no thousands separator, so a comma is a decimal separator.
        return Quantity(
            parse_number(number.replace(",", "."), "."), parse_hemisphere(f"{prefix} {suffix}", is_german)
        )
    minutes, seconds = (float((parts[unit] or "0").replace(",", ".")) for unit in ("minutes", "seconds"))
    if max(minutes, seconds) > 60:
        raise InvalidInputError("cell_not_an_angle", t"has over 60 minutes or seconds")
    # In "8d37m12s" the last letter marks seconds. In "8 37 12 S" it is the hemisphere.
    if (parts["minute_mark"] or "").lower() == "m":
        suffix = re.sub("^s", "", suffix, flags=re.IGNORECASE)
    degrees = int(parts["degrees"]) + minutes / 60 + seconds / 3600
    words = f"{prefix} {_LAST_MARK_PATTERN.sub('', suffix)} deg"
    return Quantity(-degrees if parts["sign"] == "-" else degrees, parse_hemisphere(words, is_german))


def parse_hemisphere(text: str, is_german: bool) -> frozenset[str]:
    """Return the terms of `text`. O is Ost in German, and otherwise Oeste, Ouest or Ovest. L is Leste."""
    text = re.sub(r"\b[Oo]\b", "east" if is_german else "west", text)
    return _parse_words(re.sub(r"\b[Ll]\b", "east", text))


def _split_cell(cell: str) -> tuple[str, str, str]:
    parts = _QUANTITY_PATTERN.fullmatch(cell) if len(cell) < 100 else None
    if parts is None:
        raise make_not_a_number_error()
    return parts["prefix"], parts["number"], parts["suffix"]


def _parse_words(text: str) -> frozenset[str]:
    terms, unknown_words = parse_terms(text)
    # Symbols such as % and the negative sign are not words, but would change the value.
    if unknown_text := [*unknown_words, *re.findall("[%‰<>~±+-]", text)]:
        raise InvalidInputError(
            "cell_unknown_word", t"contains {unknown_text}, which is not a known unit or hemisphere"
        )
    return terms
