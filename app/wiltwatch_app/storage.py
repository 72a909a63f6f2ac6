"""The data directory: content-addressed originals, models, incoming files and derived files."""

import errno
import hashlib
import math
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from wiltwatch_app.core.errors import DiskFullError, TooLargeError
from wiltwatch_app.core.permissions import create_private_directory
from wiltwatch_app.core.settings import GB, Settings
from wiltwatch_models.core.atomic_write import delete_file, fsync_directory, fsync_file, replace_file
from wiltwatch_models.core.messages import Message

STAGING_TTL_S = 24 * 3600
# Prefix of the directories in `incoming` that outlive their request, and therefore have no lock.
HELD_IMPORT_PREFIX = "import-"
VERIFICATION_TTL_S = 3600
FREE_SPACE_CHECK_INTERVAL_BYTES = 32 * 2**20
MAX_CONCURRENT_FSYNCS = 16
DISK_FULL_MESSAGE = Message(
    "disk_full",
    t"The server's disk is full, so nothing was stored. Free some space there, then send it again.",
)


@dataclass(frozen=True)
class StagedFile:
    """A complete file on the data directory's file system. `name` is the client-supplied name."""

    name: str
    path: Path
    sha256: str
    size_bytes: int


def build_original_path(data_dir: Path, sha256: str) -> Path:
    return data_dir / "originals" / sha256[:2] / sha256


def build_model_path(data_dir: Path, version: str) -> Path:
    return data_dir / "models" / version


class Storage:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.originals_directory = settings.data_dir / "originals"
        self.incoming_directory = settings.data_dir / "incoming"
        self.derived_directory = settings.data_dir / "derived"
        self.uploads_directory = settings.data_dir / "uploads"
        self.trainings_directory = settings.data_dir / "trainings"
        self.pending_deletions_directory = settings.data_dir / "pending-deletions"
        create_private_directory(settings.data_dir)
        for name in ("originals", "incoming", "derived", "uploads", "trainings", "models"):
            create_private_directory(settings.data_dir / name)

    def get_original_path(self, sha256: str) -> Path:
        return build_original_path(self.settings.data_dir, sha256)

    def get_model_directory(self, version: str) -> Path:
        return build_model_path(self.settings.data_dir, version)

    def get_derived_directory(self, image_id: int) -> Path:
        """Return an image's derived-file directory. Its writer creates it; it is deleted with the image."""
        return self.derived_directory / str(image_id)

    def check_free_space(self, size_bytes: int) -> None:
        """Raise DiskFullError if writing `size_bytes` would leave less than `min_free_bytes` free.

        The reserve allows verdicts to be saved after uploads have filled the rest of the disk.
        """
        if not self.has_free_space(size_bytes):
            raise DiskFullError(DISK_FULL_MESSAGE)

    def has_free_space(self, size_bytes: int) -> bool:
        """Return whether `size_bytes` fit, after deleting what killed processes left behind if necessary."""
        required_bytes = size_bytes + self.settings.min_free_bytes
        if shutil.disk_usage(self.incoming_directory).free < required_bytes:
            self._delete_abandoned_staging_directories()
        return shutil.disk_usage(self.incoming_directory).free >= required_bytes

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yield a temporary directory for incoming files, and delete it with its content on exit.

        It is locked meanwhile. The operating system releases the lock if the process is killed.
        """
        directory = self.incoming_directory / uuid.uuid4().hex
        with translate_disk_full_errors(), _lock_and_delete_directory(directory):
            directory.mkdir()
            yield directory

    def is_original_intact(self, sha256: str) -> bool:
        """Return whether the original exists and has this hash. It reads the file, so hold no write lock.

        The result for an unmodified file is cached for `VERIFICATION_TTL_S`.
        """
        path = self.get_original_path(sha256)
        try:
            file_stat = path.stat()
            entry = _get_hash_cache_entry(
                path, (file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns)
            )
            # A client that times out on a large file retries, and then waits for the first request's result.
            with entry.lock:
                if time.monotonic() > entry.expires_at:
                    entry.sha256 = compute_sha256(path)
                    entry.expires_at = time.monotonic() + VERIFICATION_TTL_S
            return entry.sha256 == sha256
        except OSError:
            return False

    def store_originals(self, files: list[StagedFile]) -> None:
        """Move staged, fsynced `files` into the originals directory, skipping existing ones."""
        directories = {self.originals_directory}
        for file in files:
            target = self.get_original_path(file.sha256)
            target.parent.mkdir(exist_ok=True)
            if not target.exists():
                replace_file(file.path, target)
            elif file.path != target:
                delete_file(file.path)
            directories.add(target.parent)
        fsync_paths(fsync_directory, directories)

    def delete_stale_staging_directories(self) -> None:
        """Delete staging directories unmodified for `STAGING_TTL_S`, which a killed server leaves behind."""
        for directory in self.incoming_directory.iterdir():
            with suppress(FileNotFoundError, NotADirectoryError):
                modified_at = max(path.stat().st_mtime for path in (directory, *directory.iterdir()))
                if modified_at < time.time() - STAGING_TTL_S:
                    _delete_if_unlocked(directory)

    def _delete_abandoned_staging_directories(self) -> None:
        for directory in self.incoming_directory.iterdir():
            if directory.is_dir() and not directory.name.startswith(HELD_IMPORT_PREFIX):
                _delete_if_unlocked(directory)


@contextmanager
def _lock_and_delete_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` for the block, and then delete it. Raise `Timeout` at once if it is locked."""
    # Beside the directory, because Windows cannot rename or delete a directory that holds an open file.
    lock_path = directory.with_name(f"{directory.name}.lock")
    lock = FileLock(lock_path, timeout=0, thread_local=False)
    lock.acquire()
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            lock_path.unlink()


def _delete_if_unlocked(directory: Path) -> None:
    with suppress(Timeout, OSError), _lock_and_delete_directory(directory):
        pass


@dataclass
class _HashCacheEntry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    sha256: str | None = None
    expires_at: float = -math.inf


@lru_cache(maxsize=10_000)
def _get_hash_cache_entry(_path: Path, _file_state: tuple[int, int, int]) -> _HashCacheEntry:
    return _HashCacheEntry()


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class IncomingFile:
    """Writes one file into a staging directory, computing its SHA-256 incrementally."""

    def __init__(self, storage: Storage, directory: Path, name: str) -> None:
        self._storage = storage
        self._name = name
        self._path = directory / uuid.uuid4().hex
        self._file = self._path.open("wb")
        self._hash = hashlib.sha256()
        self._size_bytes = 0
        self._next_space_check_bytes = 0

    def write_chunk(self, chunk: bytes | memoryview) -> None:
        self._size_bytes += len(chunk)
        max_bytes = self._storage.settings.max_file_bytes
        if self._size_bytes > max_bytes:
            max_gb = max_bytes / GB
            raise TooLargeError(
                "file_too_large", t"{self._name} is over the limit of {max_gb:g} GB for one file."
            )
        if self._size_bytes >= self._next_space_check_bytes:
            self._storage.check_free_space(len(chunk))
            self._next_space_check_bytes = self._size_bytes + FREE_SPACE_CHECK_INTERVAL_BYTES
        self._hash.update(chunk)
        self._file.write(chunk)

    def close_and_fsync(self) -> StagedFile:
        staged_file = self.close()
        fsync_file(staged_file.path)
        return staged_file

    def close(self) -> StagedFile:
        """Close without fsync, for a caller that fsyncs many files together."""
        self._file.close()
        return StagedFile(self._name, self._path, self._hash.hexdigest(), self._size_bytes)

    def abort_write(self) -> None:
        # Closing flushes, which fails again on a full disk.
        with suppress(OSError):
            self._file.close()


def stage_file(path: Path, name: str) -> StagedFile:
    """Fsync and hash a file that is already in the data directory. Intake moves it instead of copying it."""
    fsync_file(path)
    return StagedFile(name, path, compute_sha256(path), path.stat().st_size)


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def translate_disk_full_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise DiskFullError(DISK_FULL_MESSAGE) from error
        raise


def fsync_paths(fsync_path: Callable[[Path], None], paths: Iterable[Path]) -> None:
    """Call `fsync_path` on `paths` concurrently, so that the fsyncs share one file system journal write."""
    with ThreadPoolExecutor(MAX_CONCURRENT_FSYNCS, "flush") as pool:
        list(pool.map(fsync_path, paths))
