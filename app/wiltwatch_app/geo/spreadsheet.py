"""Parsing of delimited tables and numbers saved by spreadsheets in any locale."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from wiltwatch_app.core.errors import InvalidInputError

_DELIMITERS = "\t;,| "
_MAX_HEADER_SEARCH_ROWS = 50

_NUMBER_PATTERN = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d{1,2})?")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_PATTERNS = {
    ".": re.compile(r"[+-]?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?"),
    ",": re.compile(r"[+-]?\d{1,3}(\.\d{3})+(,\d*)?"),
}
# Applied before NFKC, which would turn the ordinal sign that stands in for a degree sign into the letter o.
_SYMBOL_REPLACEMENTS: dict[int, int | str] = {
    **str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{MASCULINE ORDINAL INDICATOR}\N{RING ABOVE}", "--°°"),
    # In Windows-1252, "°]" and "°W" are also valid GBK, for characters that no table of positions contains.
    **{ord(f"°{mark}".encode("cp1252").decode("gbk")): f"°{mark}" for mark in "]NESWO"},
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: Row
    rows: list[Row]
    delimiter: str


def normalize_symbols(text: str) -> str:
    """Replace full-width characters, and variants of the minus and degree signs."""
    return unicodedata.normalize("NFKC", text.translate(_SYMBOL_REPLACEMENTS))


def read_rows(text: str, delimiter: str) -> Iterator[Row]:
    text = normalize_symbols(text)
    if delimiter == " ":
        text = "\n".join(line.strip() for line in text.replace("\t", " ").splitlines())
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield Row(reader.line_num, [clean_cell(cell) for cell in cells])


def clean_cell(cell: str) -> str:
    """Strip format characters, whitespace, and the quoting that makes a spreadsheet treat `cell` as text."""
    visible_text = "".join(character for character in cell if unicodedata.category(character) != "Cf").strip()
    return re.sub(r"""^="(.*)"$|^'(.*?)'?$""", r"\1\2", visible_text).strip()


def find_table(
    text: str,
    is_header: Callable[[list[str]], bool],
    row_reader: Callable[[str, str], Iterator[Row]] = read_rows,
) -> Table | None:
    """Return the table in `text`, or None. The header determines the delimiter; rows above it are titles."""
    for delimiter in _DELIMITERS:
        if table := find_table_in_rows(row_reader(text, delimiter), is_header, delimiter):
            return table
    return None


def find_table_in_rows(
    rows: Iterator[Row], is_header: Callable[[list[str]], bool], delimiter: str
) -> Table | None:
    for header in itertools.islice(rows, _MAX_HEADER_SEARCH_ROWS):
        if is_header(header.cells):
            return Table(
                header, [row for row in rows if any(row.cells) and row.cells != header.cells], delimiter
            )
    return None


def _normalize_number(cell: str) -> str:
    digits = re.sub(r"[\s'\N{RIGHT SINGLE QUOTATION MARK}]", "", cell.lower())
    return re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", digits)


def _infer_separator(digits: str) -> str | None:
    """Return the decimal separator that the format of `digits` implies, or None if absent or ambiguous."""
    separators = re.findall("[.,]", digits)
    if not separators or _AMBIGUOUS_NUMBER_PATTERN.fullmatch(digits):
        return None
    return (
        str(separators[-1]) if separators.count(separators[-1]) == 1 else {".": ",", ",": "."}[separators[-1]]
    )


def detect_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the decimal separator of the numbers in `cells`, or None if none implies one or they
    conflict.
    """
    separators = {
        _infer_separator(digits)
        for digits in map(_normalize_number, cells)
        if _NUMBER_PATTERN.fullmatch(digits)
    } - {None}
    return separators.pop() if len(separators) == 1 else None


def make_not_a_number_error() -> InvalidInputError:
    return InvalidInputError("cell_not_a_number", t"is not a number")


def parse_number(cell: str, separator: str | None) -> float:
    """Parse `cell` as a float. The decimal `separator` disambiguates values such as 1,234.

    Raises `InvalidInputError` with a message that completes the sentence "the value ...".
    """
    digits = _normalize_number(cell)
    separator = _infer_separator(digits) or separator
    if separator is None and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(digits):
        raise InvalidInputError(
            "cell_ambiguous_separator",
            t"could have decimals or thousands: save it without thousands separators",
        )
    if separator and _THOUSANDS_PATTERNS[separator].fullmatch(digits):
        digits = digits.replace("," if separator == "." else ".", "")
    digits = digits.replace(",", ".")
    if not _NUMBER_PATTERN.fullmatch(digits) or digits.count(".") > 1:
        raise make_not_a_number_error()
    return float(digits)
