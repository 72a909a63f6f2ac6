"""Reads results from the names, descriptions and data of KML placemarks and GPX waypoints."""

import html
import re
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.fieldwork.packages.columns import ENTRY_KEY_PATTERN, find_column, find_value
from wiltwatch_app.fieldwork.results.rows import ResultFile, ResultRow, check_row_count

_LINE_BREAK_TAG_PATTERN = re.compile(r"</?(?:br|p|div|tr|li)\b[^<>]*>", re.IGNORECASE)
_TAG_PATTERN = re.compile(r"</?[a-zA-Z][^<>]*>")
_SEPARATORS = ",;\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC FULL STOP}"
_NAME_PATTERN = re.compile(
    r"\s*(?:#|tree\s*)?(\d{1,15})(?![.\-/:]?\d)号?[\s:_-]*(.*)", re.IGNORECASE | re.DOTALL
)
# OvitalMap can also save GCJ-02 or BD-09 coordinates, which are hundreds of metres from WGS 84.
_WGS84_COORDINATE_TYPES = ("", "wgs84", "cgcs2000")


def read_waypoints(text: str) -> ResultFile:
    try:
        root = fromstring(text.strip())
    except (ParseError, DefusedXmlException) as error:
        raise InvalidInputError("results_xml_invalid", t"It is not valid KML or GPX ({error}).") from None
    placemarks, waypoints = root.findall(".//{*}Placemark"), root.findall("{*}wpt")
    if not placemarks and not waypoints:
        raise InvalidInputError("results_no_waypoints", t"It has no placemarks or waypoints.")
    check_row_count(len(placemarks) + len(waypoints))
    read_element = _read_placemark if placemarks else _read_waypoint
    rows = [read_element(element, number) for number, element in enumerate(placemarks or waypoints, 1)]
    return ResultFile(rows, [], None)


def _read_placemark(placemark: Element, number: int) -> ResultRow:
    row = ResultRow(number)
    for data in placemark.findall("{*}ExtendedData//*[@name]"):
        if column := find_column(data.get("name", "")):
            _set_entry(row, column, html.unescape("".join(data.itertext())))
    description = _LINE_BREAK_TAG_PATTERN.sub("\n", placemark.findtext("{*}description", ""))
    _read_text(row, placemark.findtext("{*}name", ""), [html.unescape(_TAG_PATTERN.sub("", description))])
    row.waypoint_time = placemark.findtext("{*}TimeStamp/{*}when")
    if placemark.findtext(".//{*}OvCoordType", "").strip().lower() in _WGS84_COORDINATE_TYPES:
        coordinates = placemark.findtext(".//{*}Point/{*}coordinates", "").split(",")
        for column, value in zip(("lon", "lat"), coordinates, strict=False):
            row.set_cell(column, value)
    return row


def _read_waypoint(waypoint: Element, number: int) -> ResultRow:
    row = ResultRow(number, waypoint_time=waypoint.findtext("{*}time"))
    for element in waypoint.findall("{*}extensions/*"):
        if column := find_column(element.tag.rpartition("}")[2]):
            _set_entry(row, column, element.text or "")
    if find_value("finding", waypoint_type := waypoint.findtext("{*}type", "")):
        _set_entry(row, "finding", waypoint_type)
    descriptions = [waypoint.findtext(f"{{*}}{tag}", "") for tag in ("cmt", "desc")]
    _read_text(row, waypoint.findtext("{*}name", ""), descriptions)
    for column in ("lon", "lat"):
        row.set_cell(column, waypoint.get(column, ""))
    return row


def _read_text(row: ResultRow, name: str, descriptions: list[str]) -> None:
    """Read the tree's number from `name`, and "column: value" entries, findings and notes from all text."""
    if name_match := _NAME_PATTERN.fullmatch(name):
        row.set_cell("number", name_match[1])
    notes = [row.cells.pop("note", "")]
    for line in "\n".join([name_match[2] if name_match else name, *descriptions]).splitlines():
        free_text, *keys_and_values = ENTRY_KEY_PATTERN.split(line)
        entries = [
            (None, free_text),
            *zip(map(find_column, keys_and_values[::2]), keys_and_values[1::2], strict=True),
        ]
        for column, raw_value in entries:
            value = raw_value.strip().strip(_SEPARATORS).strip()
            # In "felled, stump netted", the text after the separator is a note.
            first_part, *remainder = re.split(f"[{_SEPARATORS}]", value, maxsplit=1)
            if column in (None, "finding") and find_value("finding", first_part):
                _set_entry(row, "finding", first_part)
                notes += remainder
            elif column is None or column == "note":
                notes.append(value)
            else:
                _set_entry(row, column, value)
    # Waypoints that the crew made for other purposes have only a name.
    if row.has_results or "number" in row.cells:
        row.set_cell("note", "\n".join(dict.fromkeys(filter(None, map(str.strip, notes)))))


def _set_entry(row: ResultRow, column: str, text: str) -> None:
    """Store `text`. A finding is normalized first, since the name and the description may both spell it."""
    row.set_cell(column, (find_value(column, text) if column == "finding" else None) or text)
