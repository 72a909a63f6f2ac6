"""A package as KMZ or GPX. The description is the form, since phone maps and receivers can edit it."""

from collections.abc import Iterator, Mapping, Sequence
from xml.sax.saxutils import escape

from wiltwatch_app.core.zip_stream import stream_zip
from wiltwatch_app.exports.waypoints import (
    format_description,
    format_placemark,
    format_waypoint,
    write_gpx_document,
    write_kml_document,
)
from wiltwatch_app.fieldwork.packages.columns import ENTRY_KEY_PATTERN, PackageTree

# `finding` is last, so that text appended to the description becomes its value.
_EMPTY_FORM = dict.fromkeys(("observed_at", "dbh_cm", "stump_height_cm", "treatment", "note", "finding"), "")


def write_kmz(trees: Sequence[PackageTree], title: str, pictures: Mapping[int, bytes]) -> Iterator[bytes]:
    """Yield a KMZ. `pictures` holds JPEG bytes by tree id."""
    paths = {tree.id: f"pictures/{tree.number}.jpg" for tree in trees if tree.id in pictures}
    placemarks = (_format_placemark(tree, paths.get(tree.id)) for tree in trees)
    document = b"".join(write_kml_document(title, [placemarks]))
    return stream_zip(
        [("doc.kml", document), *((path, pictures[tree_id]) for tree_id, path in paths.items())]
    )


def write_gpx(trees: Sequence[PackageTree], title: str) -> Iterator[bytes]:
    unlocated_numbers = [tree.number for tree in trees if tree.lon is None]
    return write_gpx_document(title, [map(_format_waypoint, trees)], unlocated_numbers)


def _format_placemark(tree: PackageTree, picture_path: str | None) -> str:
    details = _get_details(tree)
    lines = escape(format_description(_escape_entries(details) | _EMPTY_FORM, "\n")).replace("\n", "<br>\n")
    picture = f'<img src="{picture_path}" width="280"><br>\n' if picture_path else ""
    return format_placemark(tree.number, tree.lon, tree.lat, picture + lines, details | _EMPTY_FORM)


def _format_waypoint(tree: PackageTree) -> str:
    # A receiver edits `cmt`, which older models limit to 30 characters.
    elements = {
        "cmt": format_description({"work_order": str(tree.work_order), "finding": ""}),
        "desc": format_description(_escape_entries(_get_details(tree)) | {"finding": ""}),
    }
    return format_waypoint(tree.number, tree.lon, tree.lat, elements)


def _get_details(tree: PackageTree) -> dict[str, str]:
    values = tree._asdict().items()
    return {name: str(value) for name, value in values if value and name not in ("number", "lon", "lat")}


def _escape_entries(details: Mapping[str, str]) -> dict[str, str]:
    """Return `details` as single lines without "column:", which would be read back as the crew's result."""
    return {name: ENTRY_KEY_PATTERN.sub(r"\1 -", " ".join(value.split())) for name, value in details.items()}
