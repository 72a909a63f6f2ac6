"""Trees as KML and GPX, for phones and GPS receivers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from xml.sax.saxutils import escape

from wiltwatch_app.exports.rows import Batches, TreeRow
from wiltwatch_app.exports.xml_text import XML_DECLARATION, escape_xml

_DETAIL_FIELDS = (
    "status",
    "accuracy_m",
    "crown_area_m2",
    "compartment",
    "stage",
    "predicted_stage",
    "ground_check",
    "felled",
    "follow_up",
    "field_note",
)


def write_kml(batches: Batches, title: str) -> Iterator[bytes]:
    return write_kml_document(title, (map(_format_tree_placemark, batch.rows) for batch in batches))


def write_gpx(batches: Batches, title: str, unlocated_numbers: Sequence[int]) -> Iterator[bytes]:
    pages = (map(_format_tree_waypoint, batch.rows) for batch in batches)
    return write_gpx_document(title, pages, unlocated_numbers)


def write_kml_document(title: str, placemark_pages: Iterable[Iterable[str]]) -> Iterator[bytes]:
    header = f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>{escape_xml(title)}</name>\n'
    yield (XML_DECLARATION + header).encode()
    for placemarks in placemark_pages:
        yield "".join(placemarks).encode()
    yield b"</Document></kml>\n"


def write_gpx_document(
    title: str, waypoint_pages: Iterable[Iterable[str]], unlocated_numbers: Sequence[int]
) -> Iterator[bytes]:
    """Yield GPX bytes. A waypoint requires a position, so the metadata lists `unlocated_numbers` instead."""
    numbers = ", ".join(map(str, unlocated_numbers))
    description = f"<desc>Trees left out because they have no position: {numbers}</desc>" if numbers else ""
    header = (
        '<gpx version="1.1" creator="Wiltwatch" xmlns="http://www.topografix.com/GPX/1/1">'
        f"<metadata><name>{escape_xml(title)}</name>{description}</metadata>\n"
    )
    yield (XML_DECLARATION + header).encode()
    for waypoints in waypoint_pages:
        yield "".join(waypoints).encode()
    yield b"</gpx>\n"


def format_placemark(
    number: int, lon: float | None, lat: float | None, description_html: str, details: Mapping[str, str]
) -> str:
    # Viewers show descriptions and data values as HTML, so these are escaped for HTML and again for XML.
    data = "".join(
        f'<Data name="{name}"><value>{escape_xml(escape(value))}</value></Data>'
        for name, value in details.items()
    )
    point = f"<Point><coordinates>{lon:.7f},{lat:.7f}</coordinates></Point>" if lon is not None else ""
    return (
        f"<Placemark><name>{number}</name><description>{escape_xml(description_html)}</description>"
        f"<ExtendedData>{data}</ExtendedData>{point}</Placemark>\n"
    )


def format_waypoint(number: int, lon: float | None, lat: float | None, elements: Mapping[str, str]) -> str:
    """Return a waypoint with the text `elements` by tag, or "" if it has no position."""
    if lon is None:
        return ""
    children = "".join(f"<{tag}>{escape_xml(text)}</{tag}>" for tag, text in elements.items())
    return f'<wpt lat="{lat:.7f}" lon="{lon:.7f}"><name>{number}</name>{children}</wpt>\n'


def format_description(details: Mapping[str, str], separator: str = "; ") -> str:
    return separator.join(f"{name}: {value}" for name, value in details.items())


def _format_tree_placemark(row: TreeRow) -> str:
    details = _get_details(row)
    return format_placemark(row.number, row.lon, row.lat, escape(format_description(details)), details)


def _format_tree_waypoint(row: TreeRow) -> str:
    elements = {"desc": format_description(_get_details(row)), "type": row.status}
    return format_waypoint(row.number, row.lon, row.lat, elements)


def _get_details(row: TreeRow) -> dict[str, str]:
    values = {name: getattr(row, name) for name in _DETAIL_FIELDS}
    return {name: "yes" if value is True else str(value) for name, value in values.items() if value}
