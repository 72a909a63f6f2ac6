"""Temporary storage of an uploaded label archive until its owner supplies the class mapping.

The archive is in the incoming directory, so the periodic cleanup deletes it a day after the upload.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field

from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.core.model_errors import translate_model_errors
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.labels.imports.sidecars import count_sidecars
from wiltwatch_app.storage import HELD_IMPORT_PREFIX, StagedFile, Storage
from wiltwatch_models.core.atomic_write import fsync_file
from wiltwatch_models.datasets.label_set import LabelSet

IMPORT_ID_PATTERN = "^[0-9a-f]{32}$"


class FoundClass(BaseModel):
    name: str = Field(examples=["dead pine"])
    count: int = Field(description="Boxes and polygons. 0 for a class that can show only in masks.")


class Contents(BaseModel):
    id: str
    name: str = Field(examples=["labels.zip"])
    labelled_images: int
    unlabelled_images: int = Field(description="Images with no label file, which are left out.")
    side_files: int = Field(
        description="World files and position lists, which are left out. Send them as a job."
    )
    classes: list[FoundClass]


def store_archive(storage: Storage, account: Account, file: StagedFile) -> Contents:
    """Validate the archive's labels and store it. `file` must be the only file in its staging directory."""
    with _open_label_set(file.path, file.name) as labels:
        contents = Contents(
            id=uuid.uuid4().hex,
            name=file.name,
            labelled_images=len(labels.entries),
            unlabelled_images=len(labels.unlabelled),
            side_files=count_sidecars(labels),
            classes=[FoundClass(name=name, count=count) for name, count in labels.classes.most_common()],
        )
    fsync_file(file.path)
    file.path.rename(file.path.with_name("zip"))
    file.path.with_name("name").write_text(file.name, "utf-8")
    file.path.parent.rename(_get_import_directory(storage, account, contents.id))
    return contents


@contextmanager
def open_stored_archive(storage: Storage, account: Account, import_id: str) -> Iterator[LabelSet]:
    import_directory = _get_import_directory(storage, account, import_id)
    if not import_directory.exists():
        raise NotFoundError("import_zip_expired", t"The server no longer holds that zip. Send it again.")
    import_directory.touch()
    with _open_label_set(import_directory / "zip", (import_directory / "name").read_text("utf-8")) as labels:
        yield labels


def delete_archive(storage: Storage, account: Account, import_id: str) -> None:
    shutil.rmtree(_get_import_directory(storage, account, import_id), ignore_errors=True)


def delete_superseded_archives(storage: Storage, account: Account, name: str, size_bytes: int) -> None:
    """If `size_bytes` do not fit, delete the archives `name` that `account` sent earlier and left behind."""
    if storage.has_free_space(size_bytes):
        return
    for name_path in storage.incoming_directory.glob(f"{HELD_IMPORT_PREFIX}{account.id}-*/name"):
        with suppress(FileNotFoundError):
            if name_path.read_text("utf-8") == name:
                shutil.rmtree(name_path.parent, ignore_errors=True)


def _get_import_directory(storage: Storage, account: Account, import_id: str) -> Path:
    return storage.incoming_directory / f"{HELD_IMPORT_PREFIX}{account.id}-{import_id}"


@contextmanager
def _open_label_set(path: Path, name: str) -> Iterator[LabelSet]:
    with translate_model_errors():
        labels = LabelSet(path, name)
        with closing(labels.files):
            yield labels
