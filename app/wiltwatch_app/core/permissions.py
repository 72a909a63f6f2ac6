"""File permissions of the data directory and of backups, which hold password hashes and private imagery."""

import stat
from contextlib import suppress
from pathlib import Path

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def create_private_directory(directory: Path) -> None:
    """Create `directory` if necessary, and restrict it to its owner."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    restrict_to_owner(directory)


def restrict_to_owner(path: Path) -> None:
    """Remove the permissions of the group and of others from `path`.

    A directory that another user owns, or that is shared like /tmp, is left as it is. Callers therefore
    restrict the entries that they create in it too.
    """
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & _GROUP_AND_OTHERS and not mode & stat.S_ISVTX:
        # File systems without permissions, such as exFAT, also refuse.
        with suppress(OSError):
            path.chmod(mode & ~_GROUP_AND_OTHERS)
