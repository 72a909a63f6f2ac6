"""Directory scanning, with detection of files that are still being written."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wiltwatch.client.file_groups import SUPPORTED_SUFFIXES
from wiltwatch.client.local_files import LocalFile
from wiltwatch_app.imagery.file_names import LIST_SUFFIXES
from wiltwatch_models.core.directory_walk import walk_files

# Each revision of a position list resubmits all its images, and some lists gain a row per photo.
LIST_REVISION_SETTLE_FACTOR = 12


@dataclass
class ScanResult:
    files: set[LocalFile] = field(default_factory=set)
    # The subset of `files` that has not yet stayed unchanged for the settle time.
    unstable_files: set[LocalFile] = field(default_factory=set)
    # Files whose metadata differs from the previous scan. New files are excluded.
    modified_files: set[LocalFile] = field(default_factory=set)
    unsupported_suffixes: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)


class DirectoryScanner:
    """Scans `directory`. A file is stable once it has been observed unchanged for `settle_s` seconds.

    The age of a file's timestamps is not used, because a camera or file server has a different clock.
    """

    def __init__(self, directory: Path, settle_s: float) -> None:
        self._directory = directory
        self._settle_s = settle_s
        self._first_seen_at: dict[LocalFile, float] = {}
        self._stable_lists: dict[Path, LocalFile] = {}

    def scan_directory(self) -> ScanResult:
        result, started_at = ScanResult(), time.monotonic()

        def record_read_error(error: OSError) -> None:
            result.errors.append(f"{error.filename} cannot be read: {error.strerror}.")

        for path in walk_files(self._directory, record_read_error):
            if path.suffix.lower() not in SUPPORTED_SUFFIXES:
                result.unsupported_suffixes[path.suffix.lower() or "no suffix"] += 1
                continue
            try:
                # A file may be renamed or deleted after it was listed.
                with suppress(FileNotFoundError):
                    result.files.add(LocalFile.from_path(path))
            except OSError as error:
                record_read_error(error)
        self._classify_files(result, started_at)
        return result

    def _classify_files(self, result: ScanResult, started_at: float) -> None:
        ended_at, previous_paths = time.monotonic(), {file.path for file in self._first_seen_at}
        result.modified_files = {
            file for file in result.files - self._first_seen_at.keys() if file.path in previous_paths
        }
        self._first_seen_at = {file: self._first_seen_at.get(file, ended_at) for file in result.files}
        for file, first_seen_at in self._first_seen_at.items():
            settle_factor = (
                LIST_REVISION_SETTLE_FACTOR if self._stable_lists.get(file.path, file) != file else 1
            )
            if self._settle_s and started_at - first_seen_at < self._settle_s * settle_factor:
                result.unstable_files.add(file)
            elif file.path.suffix.lower() in LIST_SUFFIXES:
                self._stable_lists[file.path] = file
