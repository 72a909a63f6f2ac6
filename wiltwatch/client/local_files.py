"""Metadata snapshots of local files, and a cache of their SHA-256 hashes."""

import hashlib
import os
import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wiltwatch_app.core.errors import ConflictError

# On Windows `st_ctime` is the creation time.
HAS_CHANGE_TIME = os.name != "nt"
_SAMPLE_BYTES = 2**16


@dataclass(frozen=True, order=True)
class LocalFile:
    """A snapshot of a file's size and timestamps. Snapshots from before and after a write compare unequal."""

    path: Path
    size_bytes: int
    modified_ns: int
    # Copy tools preallocate the size and reset the mtime, so those can miss a write. This is the ctime or,
    # where there is none, a checksum of both ends of the file.
    change_marker: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        file_stat = path.stat()
        marker = file_stat.st_ctime_ns if HAS_CHANGE_TIME else _compute_sample_crc(path, file_stat.st_size)
        return cls(path, file_stat.st_size, file_stat.st_mtime_ns, marker)

    @property
    def name(self) -> str:
        return os.fsencode(self.path.name).decode(errors="replace")

    def require_unchanged(self) -> None:
        if self.from_path(self.path) != self:
            raise FileChangedError(self)


def _compute_sample_crc(path: Path, size_bytes: int) -> int:
    """Return the CRC of the first and last `_SAMPLE_BYTES`, or -1 while a writer has the file locked."""
    try:
        with path.open("rb") as file:
            head = file.read(_SAMPLE_BYTES)
            file.seek(max(size_bytes - _SAMPLE_BYTES, 0))
            return zlib.crc32(head + file.read(_SAMPLE_BYTES))
    except PermissionError:
        return -1


class FileChangedError(ConflictError):
    def __init__(self, file: LocalFile) -> None:
        super().__init__(f"{file.name} changed while it was being sent.")


class HashCache:
    """SHA-256 hashes, cached in memory and in SQLite at `cache_path` so that a restart does not reread files.

    Cache errors are ignored: a station with a full or read-only disk must still be able to upload.
    """

    def __init__(self, cache_path: Path | None) -> None:
        self._cache_path = cache_path
        self._sha256_by_file: dict[LocalFile, str] = {}

    def get_sha256(self, file: LocalFile, refresh: bool = False) -> str:
        key = (bytes(file.path.absolute()), f"{file.size_bytes} {file.modified_ns} {file.change_marker}")
        if not refresh and file not in self._sha256_by_file:
            for (sha256,) in self._execute_sql("SELECT sha256 FROM hashes WHERE path = ? AND state = ?", key):
                self._sha256_by_file[file] = sha256
        if refresh or file not in self._sha256_by_file:
            with file.path.open("rb") as source:
                sha256 = hashlib.file_digest(source, "sha256").hexdigest()
            file.require_unchanged()
            self._sha256_by_file[file] = sha256
            self._execute_sql("REPLACE INTO hashes VALUES (?, ?, ?)", (*key, sha256))
        return self._sha256_by_file[file]

    def _execute_sql(self, statement: str, values: tuple[bytes | str, ...]) -> list[tuple[str]]:
        if self._cache_path:
            with suppress(OSError, sqlite3.Error):
                self._cache_path.parent.mkdir(parents=True, exist_ok=True)
                with closing(sqlite3.connect(self._cache_path, isolation_level=None)) as db:
                    db.execute("CREATE TABLE IF NOT EXISTS hashes (path BLOB PRIMARY KEY, state, sha256)")
                    return db.execute(statement, values).fetchall()
        return []
