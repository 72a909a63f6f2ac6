"""On-disk state of an upload: a directory with `upload.json` and the bytes received so far.

The size of the data file is the upload's offset. Bytes are appended only under a lock, and only at that
offset. The lock is never held during network reads, so a stalled request blocks no other: if it resumes,
its offset is stale and it is rejected.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from wiltwatch_app.core.errors import ConflictError, NotFoundError, TooLargeError, UnavailableError
from wiltwatch_app.core.settings import GB
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.storage import StagedFile, Storage, translate_disk_full_errors
from wiltwatch_models.core.atomic_write import delete_file, fsync_file, write_atomically
from wiltwatch_models.core.messages import Message

LOCK_TIMEOUT_S = 30
COPY_CHUNK_BYTES = 2**20
INFO_FILE_NAME = "upload.json"
UPLOAD_NOT_FOUND_MESSAGE = Message(
    "upload_not_found",
    t"There is no such upload. It has expired, or was deleted or made into a job. Start it again.",
)


class UploadInfo(BaseModel):
    name: str
    size_bytes: int
    # The raw Upload-Metadata header, which tus requires in each HEAD response.
    metadata: str
    claimed_sha256: str | None = None
    hold: bool = False
    survey: str | None = None
    gsd_m: float | None = None
    crs: str | None = None
    # Set once all bytes are received and verified.
    sha256: str | None = None
    job_id: int | None = None


class Upload:
    """One upload. Each account has its own directory, so an id is not valid for another account."""

    def __init__(self, storage: Storage, account: Account, upload_id: str) -> None:
        self.id = upload_id
        self.account = account
        self._storage = storage
        self._directory = storage.uploads_directory / str(account.id) / upload_id
        self._info_path = self._directory / INFO_FILE_NAME
        self.data_path = self._directory / "data"

    @classmethod
    def create(cls, storage: Storage, account: Account, upload_info: UploadInfo) -> Self:
        """Create or reopen an upload. With `hold`, its id is its SHA-256, for stateless resumption."""
        if upload_info.size_bytes > (max_bytes := storage.settings.max_file_bytes):
            max_gb = max_bytes / GB
            raise TooLargeError(
                "upload_too_large", t"{upload_info.name} is over the limit of {max_gb:g} GB for one file."
            )
        upload = cls(storage, account, (upload_info.hold and upload_info.claimed_sha256) or uuid.uuid4().hex)
        upload._reserve_space(upload_info)
        with upload.acquire_lock():
            if not upload.exists():
                upload.data_path.write_bytes(b"")
                upload.write_info(upload_info)
            elif upload.read_info().size_bytes != upload_info.size_bytes:
                raise ConflictError(
                    "upload_length_conflict",
                    t"An upload with this sha256 has another length. Delete it first.",
                )
        return upload

    def _reserve_space(self, upload_info: UploadInfo) -> None:
        """Raise `DiskFullError` unless the bytes that are still missing fit.

        If necessary, first delete the account's unfinished earlier uploads of the same file, which a client
        that lost their URLs cannot resume.
        """
        missing_bytes = upload_info.size_bytes
        with suppress(NotFoundError):
            missing_bytes -= self.get_offset()
        if missing_bytes <= 0 or self._storage.has_free_space(missing_bytes):
            return
        for info_path in self._directory.parent.glob(f"*/{INFO_FILE_NAME}"):
            earlier_upload = Upload(self._storage, self.account, info_path.parent.name)
            with suppress(NotFoundError):
                earlier_info = earlier_upload.read_info()
                is_same_file = (earlier_info.name, earlier_info.size_bytes) == (
                    upload_info.name,
                    upload_info.size_bytes,
                )
                if is_same_file and earlier_info.sha256 is None and earlier_upload.id != self.id:
                    with earlier_upload.acquire_lock():
                        earlier_upload.delete_files()
        self._storage.check_free_space(missing_bytes)

    def exists(self) -> bool:
        return self._info_path.exists()

    def read_info(self) -> UploadInfo:
        with _translate_missing_file_errors():
            return UploadInfo.model_validate_json(self._info_path.read_bytes())

    def write_info(self, upload_info: UploadInfo) -> None:
        with write_atomically(self._info_path) as temporary_path:
            temporary_path.write_bytes(upload_info.model_dump_json().encode())

    def get_offset(self) -> int:
        upload_info = self.read_info()
        with _translate_missing_file_errors():
            return upload_info.size_bytes if upload_info.sha256 else self.data_path.stat().st_size

    def get_expiry_timestamp(self) -> float:
        with _translate_missing_file_errors():
            return self._info_path.stat().st_mtime + _get_upload_ttl_s(self._storage)

    def extend_expiry(self) -> None:
        with _translate_missing_file_errors():
            os.utime(self._info_path)

    def require_offset(self, offset: int) -> None:
        if offset != (actual_offset := self.get_offset()):
            raise ConflictError(
                "upload_offset_conflict",
                t"The upload offset is {actual_offset}, not {offset}. Continue from there.",
            )

    def append_chunks(self, offset: int, chunks: Iterable[bytes]) -> None:
        """Append `chunks` at `offset`. The caller ensures that they are non-empty and fit the length."""
        with self.acquire_lock():
            self.require_offset(offset)
            with self.data_path.open("ab") as file:
                for chunk in chunks:
                    self._storage.check_free_space(len(chunk))
                    file.write(chunk)
            self.extend_expiry()

    def fsync_data(self) -> None:
        with _translate_missing_file_errors(), translate_disk_full_errors():
            fsync_file(self.data_path)

    def get_staged_file(self, name: str) -> StagedFile | None:
        """Return the file if it is complete and verified, and otherwise None.

        An intake whose transaction rolled back may already have moved it to the originals directory.
        """
        if not self.exists() or (upload_info := self.read_info()).sha256 is None:
            return None
        for path in (self.data_path, self._storage.get_original_path(upload_info.sha256)):
            if path.exists():
                return StagedFile(name, path, upload_info.sha256, upload_info.size_bytes)
        self.delete_files()
        return None

    def delete_files(self) -> None:
        delete_file(self._info_path)
        # On Windows an open file, such as the lock, remains until `delete_expired_uploads` runs.
        shutil.rmtree(self._directory, ignore_errors=True)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        with _translate_missing_file_errors(), translate_disk_full_errors():
            self._directory.mkdir(parents=True, exist_ok=True)
            try:
                with FileLock(self._directory / "lock", timeout=LOCK_TIMEOUT_S, poll_interval=0.01):
                    yield
            except Timeout:
                raise UnavailableError(
                    "upload_being_verified", t"The upload is still being verified. Retry shortly."
                ) from None


@dataclass
class ChunkAppender:
    """Appends the body of one request to `upload`, starting at `offset`."""

    upload: Upload
    offset: int

    def append_chunk(self, chunk: bytes) -> None:
        self.upload.append_chunks(self.offset, [chunk])
        self.offset += len(chunk)

    def append_file(self, staged_file: StagedFile) -> None:
        if staged_file.size_bytes:
            with staged_file.path.open("rb") as file:
                self.upload.append_chunks(self.offset, iter(partial(file.read, COPY_CHUNK_BYTES), b""))
            self.offset += staged_file.size_bytes


def delete_expired_uploads(storage: Storage) -> None:
    for directory in storage.uploads_directory.glob("*/*"):
        with suppress(FileNotFoundError, PermissionError):
            info_path = directory / INFO_FILE_NAME
            modified_at = (info_path if info_path.exists() else directory).stat().st_mtime
            if modified_at + _get_upload_ttl_s(storage) < time.time():
                info_path.unlink(missing_ok=True)
                shutil.rmtree(directory, ignore_errors=True)


def _get_upload_ttl_s(storage: Storage) -> float:
    return storage.settings.upload_days * 24 * 3600


@contextmanager
def _translate_missing_file_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(UPLOAD_NOT_FOUND_MESSAGE) from None
