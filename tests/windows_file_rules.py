"""Windows' rule that an open file cannot be renamed, replaced or deleted, simulated on Linux."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import pytest

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")


def enforce_windows_file_rules(monkeypatch):
    """Make `os` raise `PermissionError` for a path that this process has open, or that contains one."""
    if not _DESCRIPTOR_DIRECTORY.is_dir():
        pytest.skip("lists open files through /proc")

    def guard_function(name, path_count):
        function = getattr(os, name)

        def call_unless_file_open(*arguments, **options):
            parent = _DESCRIPTOR_DIRECTORY / str(options["dir_fd"]) if options.get("dir_fd") else Path()
            for argument in arguments[:path_count]:
                path = (parent / os.fsdecode(argument)).resolve()
                if any(open_path.is_relative_to(path) for open_path in _iter_open_files()):
                    raise PermissionError(errno.EACCES, "The file is in use", str(path))
            return function(*arguments, **options)

        monkeypatch.setattr(os, name, call_unless_file_open)

    for name, path_count in (("replace", 2), ("rename", 2), ("unlink", 1), ("remove", 1)):
        guard_function(name, path_count)


def _iter_open_files():
    for descriptor_path in _DESCRIPTOR_DIRECTORY.iterdir():
        with suppress(OSError):
            if descriptor_path.is_file():
                yield descriptor_path.readlink()
