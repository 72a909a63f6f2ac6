"""Copying originals and models between data directories, verifying each file's SHA-256."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sqlalchemy.exc import OperationalError

from wiltwatch_app.core.errors import UnavailableError
from wiltwatch_app.core.permissions import create_private_directory
from wiltwatch_app.storage import compute_sha256
from wiltwatch_models.core.atomic_write import TEMPORARY_SUFFIX, fsync_directory, write_atomically

CHUNK_BYTES = 2**20


class StoredFile(NamedTuple):
    """An immutable file. `path` is relative to the data directory."""

    path: Path
    sha256: str


@dataclass
class CopyResult:
    file_count: int = 0
    size_bytes: int = 0
    errors: dict[StoredFile, str] = field(default_factory=dict)

    @property
    def error_messages(self) -> list[str]:
        return list(self.errors.values())


def copy_files(
    display_names: Mapping[StoredFile, str],
    source_directory: Path,
    target_directory: Path,
    previous_backup: Path | None = None,
) -> CopyResult:
    """Copy each file of `display_names` from `source_directory` to `target_directory`.

    A missing or corrupt file is recorded in the result's `errors` and skipped, so that one bad image does not
    prevent the verdicts from being saved. A file that is already in `target_directory` or `previous_backup`
    is reused only if it has its SHA-256.
    """
    copy_result, directories = CopyResult(), set()
    for stored_file, name in display_names.items():
        source_path, target_path = source_directory / stored_file.path, target_directory / stored_file.path
        create_private_directory(target_directory / stored_file.path.parts[0])
        target_path.parent.mkdir(exist_ok=True)
        directories |= {target_path.parent, target_path.parent.parent}
        is_present = _has_sha256(target_path, stored_file.sha256)
        if (
            not is_present
            and previous_backup
            and _has_sha256(previous_backup / stored_file.path, stored_file.sha256)
        ):
            target_path.unlink(missing_ok=True)
            target_path.hardlink_to(previous_backup / stored_file.path)
        elif not is_present and (
            failure_reason := _copy_verified_file(source_path, target_path, stored_file.sha256)
        ):
            copy_result.errors[stored_file] = f"{name} ({source_path}) {failure_reason}."
            continue
        copy_result.file_count += 1
        copy_result.size_bytes += target_path.stat().st_size
    for directory in directories:
        # A killed process leaves its temporary file.
        for temporary_path in directory.glob(f"*{TEMPORARY_SUFFIX}"):
            temporary_path.unlink()
        fsync_directory(directory)
    return copy_result


def _has_sha256(path: Path, sha256: str) -> bool:
    try:
        return compute_sha256(path) == sha256
    except OSError:
        return False


class _SourceReadError(Exception):
    """Distinguishes a read error on the source file from a write error on the target disk."""


def _copy_verified_file(source_path: Path, target_path: Path, sha256: str) -> str | None:
    """Copy `source_path` atomically. Return the error text of a failed read or `sha256` check, or None."""
    digest = hashlib.sha256()
    try:
        with write_atomically(target_path) as temporary_path, temporary_path.open("wb") as file:
            for chunk in _read_chunks(source_path):
                digest.update(chunk)
                file.write(chunk)
            if digest.hexdigest() != sha256:
                raise _SourceReadError("is damaged: it no longer has its SHA-256")
    except _SourceReadError as error:
        return str(error)
    return None


def _read_chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise _SourceReadError(f"cannot be read: {error.strerror}") from error


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, OperationalError) as error:
        cause = error.strerror if isinstance(error, OSError) else getattr(error, "orig", error)
        raise UnavailableError(
            f"Copying to {directory} stopped: {cause}. Fix that and rerun the command to resume."
        ) from None
