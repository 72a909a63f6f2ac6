"""Atomic and durable file writes, renames and deletions.

Windows refuses to rename, replace or delete a file that any process has open, with `PermissionError`. Most
readers, virus scanners among them, close it within moments, so these operations are retried.
"""

import filecmp
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_SUFFIX = ".partial"
OPEN_FILE_TIMEOUT_S = 5.0
_RETRY_INTERVAL_S = 0.02


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, then fsync it and rename it to `path`. Safe for concurrent processes.

    The caller must close the temporary file before the block ends.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        # Without fsync, a power failure could leave an empty file under the final name.
        fsync_file(temporary_path)
        replace_file(temporary_path, path)
    finally:
        delete_file(temporary_path)


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`. An open `target` with identical content is left in place."""
    try:
        source.replace(target)
    except PermissionError:
        if target.is_file() and filecmp.cmp(source, target, shallow=False):
            delete_file(source)
        else:
            _retry_while_open(lambda: source.replace(target))


def delete_file(path: Path) -> None:
    """Delete `path` if it exists."""
    _retry_while_open(lambda: path.unlink(missing_ok=True))


def fsync_file(path: Path) -> None:
    _fsync_path(path, os.O_RDWR)


def fsync_directory(path: Path) -> None:
    # Windows cannot open a directory, and its file system journals renames.
    if os.name == "posix":
        _fsync_path(path, os.O_RDONLY)


def _fsync_path(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _retry_while_open(operation: Callable[[], object]) -> None:
    """Call `operation`, retrying on `PermissionError` for `OPEN_FILE_TIMEOUT_S`."""
    deadline = time.monotonic() + OPEN_FILE_TIMEOUT_S
    while True:
        try:
            operation()
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_RETRY_INTERVAL_S)
