"""The report's two forms: an XLSX workbook, and the HTML fragment of the printable page."""

from collections.abc import Sequence
from unicodedata import east_asian_width

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font

from wiltwatch_app.exports.workbook import add_worksheet, create_workbook, serialize_workbook
from wiltwatch_app.fieldwork.reports.figures import ReportFigures
from wiltwatch_app.fieldwork.reports.overview_map import OverviewMap
from wiltwatch_web.i18n import load_translations
from wiltwatch_web.rendering import templates
from wiltwatch_web.reports.document import build_document
from wiltwatch_web.reports.table_model import Cell, Quantity, Table

_MAX_COLUMN_WIDTH = 40


def render_html(
    figures: ReportFigures, overview_map: OverviewMap | None, language: str, author: str | None = None
) -> str:
    """Return the page's content, with all user text escaped. `author` is None for a draft."""
    document = build_document(figures, language, author, is_detailed=False)
    template = templates.get_template("reports/content.html")
    return template.render(document=document, map=overview_map, language=language)


def render_xlsx(figures: ReportFigures, language: str, author: str | None = None) -> bytes:
    """Return a workbook with a summary, and one worksheet for each table. `author` is None for a draft."""
    _ = load_translations(language).gettext
    document, workbook = build_document(figures, language, author, is_detailed=True), create_workbook()
    notes = [*document.warnings, *document.definitions]
    header = [document.title, figures.survey_name]
    summary = Table(_("Summary"), header, document.facts, label_count=2, notes=notes)
    for table in (summary, *document.tables):
        _add_table(workbook, table)
    return serialize_workbook(workbook)


def _add_table(workbook: Workbook, table: Table) -> None:
    values = [[_get_stored_value(cell) for cell in row] for row in table.rows]
    note_rows = [[], *([note] for note in table.notes)]
    worksheet = add_worksheet(workbook, table.title, table.header, [*values, *note_rows])
    for row_number, row in enumerate(table.rows, 2):
        for column_number, cell in enumerate(row, 1):
            if isinstance(cell, Quantity):
                worksheet.cell(row_number, column_number).number_format = _get_number_format(cell)
    for index, heading_cell in enumerate(worksheet[1]):
        if index < table.label_count:
            dimension = worksheet.column_dimensions[heading_cell.column_letter]
            dimension.width = max(dimension.width, _compute_column_width([row[index] for row in table.rows]))
        else:
            heading_cell.alignment = Alignment(horizontal="right")
    if table.has_total_row:
        for total_cell in worksheet[len(table.rows) + 1]:
            total_cell.font = Font(bold=True)
    worksheet.print_title_rows = "1:1"
    worksheet.page_setup.orientation, worksheet.page_setup.fitToHeight = "landscape", 0
    worksheet.sheet_properties.pageSetUpPr.fitToPage = True


def _get_stored_value(cell: Cell) -> object:
    # Four decimals of a hectare are square metres, so a column's sum matches its total as displayed.
    return round(cell.value, 4) if isinstance(cell, Quantity) else cell


def _get_number_format(quantity: Quantity) -> str:
    decimals = "." + "0" * quantity.decimal_count if quantity.decimal_count else ""
    return f"#,##0{decimals}{'%' if quantity.is_percentage else ''}"


def _compute_column_width(cells: Sequence[Cell]) -> int:
    texts = {str(cell) for cell in cells if cell is not None}
    widths = (sum(2 if east_asian_width(character) in "WF" else 1 for character in text) for text in texts)
    return min(max(widths, default=0) + 2, _MAX_COLUMN_WIDTH)
