"""XLSX workbooks in which text is never interpreted as a formula, an error value, a date or a number."""

import io
import re
from collections.abc import Iterable, Sequence

from openpyxl import Workbook
from openpyxl.styles import Font
from openpyxl.worksheet.worksheet import Worksheet

from wiltwatch_app.exports.xml_text import replace_invalid_characters

XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
TEXT_FORMAT = "@"

# Excel decodes _x0041_ as "A", unless the first underscore is itself encoded.
_CHARACTER_ESCAPE_PATTERN = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")
_MIN_COLUMN_WIDTH = 12


def create_workbook() -> Workbook:
    """Return a workbook with no worksheets."""
    workbook = Workbook()
    workbook.remove(workbook.active)
    return workbook


def add_worksheet(
    workbook: Workbook, title: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> Worksheet:
    """Append a worksheet with a frozen `header` row. Each `str` is stored as a text cell.

    Excel restricts the characters and length of `title`, so it must not be user-supplied.
    """
    worksheet = workbook.create_sheet(title)
    for row_number, row in enumerate((header, *rows), 1):
        for column_number, value in enumerate(row, 1):
            if value is not None:
                set_cell_value(worksheet, row_number, column_number, value)
    for cell, heading in zip(worksheet[1], header, strict=False):
        cell.font = Font(bold=True)
        # The UTF-8 length allows for double-width Chinese characters.
        column_width = max(len(heading.encode()) + 2, _MIN_COLUMN_WIDTH)
        worksheet.column_dimensions[cell.column_letter].width = column_width
    worksheet.freeze_panes = "A2"
    return worksheet


def set_cell_value(worksheet: Worksheet, row_number: int, column_number: int, value: object) -> None:
    """Set the cell at the 1-based `row_number` and `column_number`."""
    cell = worksheet.cell(row_number, column_number)
    if isinstance(value, str):
        cell.value = _CHARACTER_ESCAPE_PATTERN.sub("_x005F_", replace_invalid_characters(value))
        # openpyxl infers a formula from "=1+1". The format keeps the cell as text when a user edits it.
        cell.data_type, cell.number_format = "s", TEXT_FORMAT
    else:
        cell.value = value


def serialize_workbook(workbook: Workbook) -> bytes:
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()
