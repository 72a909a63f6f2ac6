"""Excel-compatible CSV: Chinese text is preserved, and text cells are not converted to formulas, dates or
numbers.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from wiltwatch_app.exports.projection import Projection
from wiltwatch_app.exports.rows import Batches, TreeRow

# Chinese editions of Excel also treat the full-width signs as formula prefixes.
_FORMULA_PATTERN = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Compartment codes that Excel would turn into a date (3-1) or shorten (007, 1E5, or 12 digits and more).
_CODE_PATTERN = re.compile(r"\d+([-/:]\d+)+|0\d+|\d+[eE]\d+|\d{12,}|\d+\.\d*0")


def write_table(header: Sequence[str], pages: Iterable[Iterable[Sequence[object]]]) -> Iterator[bytes]:
    """Yield CSV bytes: `header`, then one chunk for each of `pages`."""
    # Without the byte order mark, Excel decodes the file in the system code page.
    yield codecs.BOM_UTF8 + _encode_rows([header])
    for page in pages:
        yield _encode_rows(page)


def write_csv(batches: Batches, projection: Projection | None) -> Iterator[bytes]:
    """Yield the trees as CSV. With `projection`, the columns `x` (east), `y` (north) and `crs` are
    appended.
    """
    if projection is None:
        return write_table(TreeRow._fields, (batch.rows for batch in batches))

    def append_xy(row: TreeRow) -> Sequence[object]:
        if row.lon is None or row.lat is None:
            return (*row, None, None, None)
        return (*row, *projection.rounded(row.lon, row.lat), projection.code)

    pages = (map(append_xy, projection.add_datum_error(batch.rows)) for batch in batches)
    return write_table((*TreeRow._fields, "x", "y", "crs"), pages)


def _encode_rows(rows: Iterable[Sequence[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [_escape_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue().encode()


def unescape_cell(cell: str) -> str:
    """Return `cell` without the apostrophe that `write_table` adds to keep it as text."""
    return cell[1:] if cell.startswith("'") and _escape_cell(cell[1:]) == cell else cell


@lru_cache(maxsize=256)
def _escape_cell(cell: str) -> str:
    return f"'{cell}" if _FORMULA_PATTERN.match(cell) or _CODE_PATTERN.fullmatch(cell) else cell
