"""Listing the files of a user's directory. The ground-station client uses it, so it has no heavy imports."""

from collections.abc import Callable, Iterator
from pathlib import Path

# System entries that Windows, macOS and NAS devices create on cards and network shares: deleted files,
# thumbnails, indexes.
HIDDEN_PREFIXES = (
    ".",
    "$RECYCLE.BIN",
    "System Volume Information",
    "__MACOSX",
    "@eaDir",
    "#recycle",
    "lost+found",
)
_FOLDED_HIDDEN_PREFIXES = tuple(prefix.casefold() for prefix in HIDDEN_PREFIXES)


def is_hidden_name(name: str) -> bool:
    """Return whether the file or directory `name` is a system entry. Windows varies the case of these."""
    return name.casefold().startswith(_FOLDED_HIDDEN_PREFIXES)


def walk_files(directory: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """Yield the regular files under `directory`, breadth first and sorted by name, without hidden entries.

    Symlinks are followed, since users collect memory cards and images with them, but each directory is
    visited once. The error for an unreadable directory is passed to `on_error`, or else raised.
    """
    pending_directories, visited_directories = [directory], {directory.resolve()}
    for parent in pending_directories:
        try:
            paths = sorted(path for path in parent.iterdir() if not is_hidden_name(path.name))
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        for path in paths:
            if path.info.is_file():
                yield path
            elif path.info.is_dir() and path.resolve() not in visited_directories:
                visited_directories.add(path.resolve())
                pending_directories.append(path)
