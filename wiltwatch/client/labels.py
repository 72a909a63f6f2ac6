"""Upload of a label directory or zip for import."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from wiltwatch.client.connection import Connection
from wiltwatch.client.sender import Json
from wiltwatch_app.core.errors import WiltwatchError
from wiltwatch_app.labels.imports.sidecars import count_sidecars
from wiltwatch_models.datasets.classes import resolve_class_mapping
from wiltwatch_models.datasets.label_set import LabelSet
from wiltwatch_models.datasets.layout import IMAGE_SUFFIXES

_LABEL_SUFFIXES = (".xml", ".txt", ".json", ".yaml", ".yml", ".names", ".labels")
_CHUNK_BYTES = 2**20


def upload_and_import_labels(
    connection: Connection, path: Path, classes: Mapping[str, str], options: Json
) -> Json:
    """Validate the labels at `path` locally, before any upload, then import them and return the report."""
    labels = LabelSet(path, path.resolve().name)
    with closing(labels.files):
        class_meanings = resolve_class_mapping(labels.classes, classes, labels.title)
        if sidecar_count := count_sidecars(labels):
            connection.progress.say(
                f"World files and position lists are left out ({sidecar_count}). To place the images, run "
                "wiltwatch upload on the same folder and survey."
            )
        with _prepare_archive(path, labels) as archive:
            staged_import = connection.call_with_retry(
                lambda: _upload_archive(connection, archive, labels.title)
            ).json()
    import_url = f"/imports/{staged_import['id']}"
    try:
        connection.progress.say(f"Importing the labels of {staged_import['labelled_images']:,} images.")
        report: Json = connection.request_json(
            "POST", f"{import_url}/apply", json=options | {"classes": class_meanings}, timeout=None
        )
        return report
    finally:
        with suppress(httpx2.TransportError, WiltwatchError):
            connection.send_request("DELETE", import_url)


@contextmanager
def _prepare_archive(path: Path, labels: LabelSet) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    with TemporaryDirectory() as temporary_directory:
        with zipfile.ZipFile(Path(temporary_directory, "labels.zip"), "w") as archive:
            for name in labels.files.names:
                if name.suffix.lower() in (*IMAGE_SUFFIXES, *_LABEL_SUFFIXES):
                    with archive.open(str(name), "w", force_zip64=True) as member:
                        member.writelines(labels.files.iter_chunks(name))
        yield Path(temporary_directory, "labels.zip")


def _upload_archive(connection: Connection, archive: Path, name: str) -> httpx2.Response:
    def read_chunks() -> Iterator[bytes]:
        with archive.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
                connection.progress.advance(name, len(chunk))

    connection.progress.expect(size_bytes := archive.stat().st_size)
    headers = {"Content-Length": str(size_bytes), "Content-Type": "application/zip"}
    return connection.send_request(
        "POST", "/imports", params={"name": name}, headers=headers, content=read_chunks(), timeout=None
    )
