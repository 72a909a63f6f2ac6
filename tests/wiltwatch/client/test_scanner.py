import hashlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from wiltwatch.client import local_files
from wiltwatch.client import scanner as scanner_module


def test_scan_uses_longer_settle_time_for_revised_position_list(tmp_path, monkeypatch):
    def scan_unstable_names(seconds):
        monkeypatch.setattr(scanner_module, "time", SimpleNamespace(monotonic=lambda: seconds))
        return {file.name for file in scanner.scan_directory().unstable_files}

    def write_files(text):
        for name in ("a.jpg", "pos.csv"):
            (tmp_path / name).write_text(text)

    scanner = scanner_module.DirectoryScanner(tmp_path, settle_s=5)
    write_files("first")
    assert [scan_unstable_names(0), scan_unstable_names(4), scan_unstable_names(5)] == [
        {"a.jpg", "pos.csv"}
    ] * 2 + [set()]
    write_files("first, second")
    assert [scan_unstable_names(10), scan_unstable_names(15), scan_unstable_names(70)] == [
        {"a.jpg", "pos.csv"},
        {"pos.csv"},
        set(),
    ]


def test_scan_follows_symlinks_once_and_skips_broken_ones(tmp_path):
    (tmp_path / "card").mkdir()
    (tmp_path / "card/a.jpg").write_bytes(b"a")
    (flight := tmp_path / "flight").mkdir()
    (flight / "card").symlink_to(tmp_path / "card")
    (flight / "circle").symlink_to(flight)
    (flight / "gone.jpg").symlink_to(tmp_path / "nowhere")
    assert [file.path for file in scanner_module.DirectoryScanner(flight, 0).scan_directory().files] == [
        flight / "card/a.jpg"
    ]


@pytest.mark.parametrize("offset", [0, 199_999])
def test_local_file_detects_rewrite_with_same_size_and_mtime_without_ctime(tmp_path, monkeypatch, offset):
    original_stat = Path.stat

    def stat_like_windows(path, **options):
        file_stat = original_stat(path, **options)
        return SimpleNamespace(st_size=file_stat.st_size, st_mtime_ns=1, st_ctime_ns=1)

    content = bytearray(200_000)
    (path := tmp_path / "a.tif").write_bytes(content)
    with monkeypatch.context() as patch:
        patch.setattr(local_files, "HAS_CHANGE_TIME", False)
        patch.setattr(Path, "stat", stat_like_windows)
        snapshot = local_files.LocalFile.from_path(path)
        snapshot.require_unchanged()
        local_files.HashCache(tmp_path / "cache/hashes").get_sha256(snapshot)
        content[offset] = 1
        path.write_bytes(content)
        sha256 = local_files.HashCache(tmp_path / "cache/hashes").get_sha256(snapshot.from_path(path))
        with pytest.raises(local_files.FileChangedError):
            snapshot.require_unchanged()
    assert sha256 == hashlib.sha256(content).hexdigest()
