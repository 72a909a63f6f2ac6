"""The compartment report as CSV."""

from collections.abc import Iterator, Sequence

from wiltwatch_app.compartments.attributes import list_attribute_names
from wiltwatch_app.exports.spreadsheet import write_table
from wiltwatch_app.fieldwork.report import CompartmentReport


def write_compartment_csv(reports: Sequence[CompartmentReport]) -> Iterator[bytes]:
    """Attribute columns come last. Their prefix keeps an attribute such as `name` apart from that field."""
    field_names = [name for name in CompartmentReport.model_fields if name != "attributes"]
    attribute_names = list_attribute_names(report.attributes for report in reports)
    rows = (
        [*(getattr(report, name) for name in field_names), *map(report.attributes.get, attribute_names)]
        for report in reports
    )
    return write_table([*field_names, *(f"attributes.{name}" for name in attribute_names)], [rows])
