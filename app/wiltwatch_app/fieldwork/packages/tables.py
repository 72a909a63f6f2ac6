"""A package as CSV or XLSX, with empty result columns."""

from collections.abc import Iterator, Sequence

from openpyxl.styles import PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from wiltwatch_app.exports.spreadsheet import write_table
from wiltwatch_app.exports.workbook import TEXT_FORMAT, add_worksheet, create_workbook, serialize_workbook
from wiltwatch_app.fieldwork.packages.columns import COLUMNS, RESULT_COLUMN_LABELS, VALUE_LABELS, PackageTree

# With the default format, Excel would turn the sample label 007 into 7.
_NUMBER_FORMATS = {"observed_at": "yyyy-mm-dd", "sample_id": TEXT_FORMAT, "note": TEXT_FORMAT}
_RESULT_HEADING_FILL = PatternFill("solid", fgColor="FFF2CC")
_MAX_WORKSHEET_ROWS = 1_048_576


def write_csv(trees: Sequence[PackageTree]) -> Iterator[bytes]:
    empty_results = (None,) * len(RESULT_COLUMN_LABELS)
    return write_table(COLUMNS, [[(*tree, *empty_results) for tree in trees]])


def write_xlsx(trees: Sequence[PackageTree]) -> bytes:
    """Return a workbook with the trees and drop-down lists, and a second worksheet that explains them."""
    workbook = create_workbook()
    worksheet = add_worksheet(workbook, "trees", COLUMNS, trees)
    worksheet.freeze_panes = "D2"
    for column in RESULT_COLUMN_LABELS:
        letter = get_column_letter(COLUMNS.index(column) + 1)
        worksheet[f"{letter}1"].fill = _RESULT_HEADING_FILL
        if number_format := _NUMBER_FORMATS.get(column):
            worksheet.column_dimensions[letter].number_format = number_format
        if values := VALUE_LABELS.get(column):
            validation = DataValidation(type="list", formula1=f'"{",".join(values)}"', allow_blank=True)
            validation.add(f"{letter}2:{letter}{_MAX_WORKSHEET_ROWS}")
            worksheet.add_data_validation(validation)
    legend_rows = [
        row
        for column, label in RESULT_COLUMN_LABELS.items()
        for row in ((column, None, label), *((None, *item) for item in VALUE_LABELS.get(column, {}).items()))
    ]
    legend = add_worksheet(
        workbook, "legend 说明", ["Column 列名", "Value 取值", "Meaning 含义"], legend_rows
    )
    for letter in "ABC":
        legend.column_dimensions[letter].width = 30
    return serialize_workbook(workbook)
