"""Atomic writes under Windows' rule for open files."""

import threading

import pytest

from tests.windows_file_rules import enforce_windows_file_rules
from wiltwatch_models.core import atomic_write
from wiltwatch_models.core.atomic_write import write_atomically


@pytest.fixture
def path(tmp_path, monkeypatch):
    enforce_windows_file_rules(monkeypatch)
    (path := tmp_path / "checkpoint").write_bytes(b"old")
    return path


def write_content(path, content):
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_directory(path):
    return {entry.name: entry.read_bytes() for entry in path.parent.iterdir()}


def test_write_atomically_waits_until_reader_closes_target(path):
    reader = path.open("rb")
    threading.Timer(0.1, reader.close).start()
    write_content(path, b"new")
    assert (reader.closed, read_directory(path)) == (True, {"checkpoint": b"new"})


def test_write_atomically_accepts_open_target_only_if_content_is_identical(path, monkeypatch):
    monkeypatch.setattr(atomic_write, "OPEN_FILE_TIMEOUT_S", 0)
    with path.open("rb"):
        write_content(path, b"old")
        with pytest.raises(PermissionError):
            write_content(path, b"new")
    assert read_directory(path) == {"checkpoint": b"old"}


def test_write_atomically_retains_target_if_writer_fails(path):
    with pytest.raises(ZeroDivisionError), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(b"half")
        raise ZeroDivisionError
    assert read_directory(path) == {"checkpoint": b"old"}
