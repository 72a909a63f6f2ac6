"""Detects the format of a results file from its content, and reads it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipInfo

from wiltwatch_app.compartments.boundaries.geopackage import MAGIC as SQLITE_MAGIC
from wiltwatch_app.core.errors import InvalidInputError, TooLargeError
from wiltwatch_app.fieldwork.results.geopackage import read_geopackage
from wiltwatch_app.fieldwork.results.rows import ResultFile
from wiltwatch_app.fieldwork.results.tables import read_delimited_text, read_workbook
from wiltwatch_app.fieldwork.results.waypoints import read_waypoints
from wiltwatch_models.core.text_encoding import decode_text
from wiltwatch_models.core.untrusted_zip import UntrustedZip

MAX_FILE_BYTES = 500_000_000
MAX_TEXT_BYTES = 30_000_000

_MAX_ZIP_MEMBERS = 50_000
_RESULT_SUFFIXES = (".kml", ".ovkml", ".gpx", ".gpkg", ".csv")


def read_result_file(path: Path, name: str) -> ResultFile:
    """Read the file at `path`, which errors call `name`. A zip is extracted into the same directory."""
    if _read_signature(path).startswith(b"PK"):
        with closing(UntrustedZip(path, name, _MAX_ZIP_MEMBERS)) as archive:
            members = dict(archive.members)
            if "xl/workbook.xml" in members:
                _check_size(archive.unzipped_bytes, MAX_TEXT_BYTES)
                return read_workbook(path)
            path = _extract_results(archive, members, path.with_name(f"{path.name}.extracted"))
    signature = _read_signature(path)
    if signature == SQLITE_MAGIC:
        return read_geopackage(path)
    _check_size(path.stat().st_size, MAX_TEXT_BYTES)
    if (text := decode_text(path.read_bytes())) is None:
        raise _make_format_error()
    return read_waypoints(text) if text.lstrip().startswith("<") else read_delimited_text(text)


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(SQLITE_MAGIC))


def _extract_results(archive: UntrustedZip, members: dict[str, ZipInfo], output_path: Path) -> Path:
    """Extract the document of a KMZ, or the GeoPackage of a zipped QField project."""
    names = [
        name
        for name in members
        if name.lower().endswith(_RESULT_SUFFIXES) and not name.startswith("__MACOSX")
    ]
    # GDAL writes a `doc.kml` that only links to the layer's own file.
    if len(names) == 2 and "doc.kml" in names:
        document = members["doc.kml"]
        _check_size(document.file_size, MAX_TEXT_BYTES)
        if b"Placemark" not in b"".join(archive.iter_chunks(document)):
            names.remove("doc.kml")
    if not names:
        raise _make_format_error()
    if len(names) > 1:
        raise InvalidInputError(
            "results_several_files", t"It holds several result files ({names[:5]}). Send them one by one."
        )
    _extract_member(archive, members[names[0]], output_path)
    # While QField has a GeoPackage open, the latest edits are in its write-ahead log.
    if log_member := members.get(f"{names[0]}-wal"):
        _extract_member(archive, log_member, output_path.with_name(f"{output_path.name}-wal"))
        try:
            with closing(sqlite3.connect(output_path)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error:
            raise _make_format_error() from None
    return output_path


def _extract_member(archive: UntrustedZip, member: ZipInfo, output_path: Path) -> None:
    _check_size(member.file_size, MAX_FILE_BYTES)
    with output_path.open("wb") as file:
        file.writelines(archive.iter_chunks(member))


def _check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise TooLargeError("results_too_large", t"Its content is over the limit of {max_bytes:,} bytes.")


def _make_format_error() -> InvalidInputError:
    return InvalidInputError(
        "results_unknown_format",
        t"Its format is not supported. Save it as GeoPackage, KMZ, KML, GPX, CSV or XLSX.",
    )
