"""Resumable tus upload of one file, which the server holds until a job references it."""

import base64
from collections.abc import Iterator
from http import HTTPStatus
from typing import BinaryIO

from wiltwatch.client.connection import Connection, RefusedError
from wiltwatch.client.local_files import FileChangedError, HashCache, LocalFile

TUS_HEADERS = {"Tus-Resumable": "1.0.0"}
# Below the body limit of typical proxies. An interrupted request loses only the bytes not yet received.
CHUNK_BYTES = 32 * 2**20
READ_BUFFER_BYTES = 2**18
CHECKSUM_MISMATCH_STATUS = 460
MAX_RECOVERY_ATTEMPTS = 3


class TusUpload:
    def __init__(self, connection: Connection, file: LocalFile, hash_cache: HashCache) -> None:
        self._connection = connection
        self._file = file
        self._hash_cache = hash_cache
        self._confirmed_offset = 0
        self._failure_count = 0
        self.reported_bytes = 0

    def send_file(self) -> None:
        with self._file.path.open("rb") as source:
            while True:
                try:
                    return self._connection.call_with_retry(lambda: self._send_remaining_chunks(source))
                except RefusedError as error:
                    self._file.require_unchanged()
                    # An earlier request arrived late, the upload expired, or the data was corrupted in
                    # transit.
                    recoverable_statuses = (
                        HTTPStatus.CONFLICT,
                        HTTPStatus.NOT_FOUND,
                        CHECKSUM_MISMATCH_STATUS,
                    )
                    self._failure_count += 1
                    if (
                        error.status not in recoverable_statuses
                        or self._failure_count > MAX_RECOVERY_ATTEMPTS
                    ):
                        raise
                    if error.status == CHECKSUM_MISMATCH_STATUS:
                        # A faulty memory card may have returned wrong bytes when the file was hashed.
                        self._hash_cache.get_sha256(self._file, refresh=True)

    def _send_remaining_chunks(self, source: BinaryIO) -> None:
        sha256 = self._hash_cache.get_sha256(self._file)
        metadata = {"filename": self._file.name, "sha256": sha256, "hold": "true"}
        encoded_metadata = ",".join(
            f"{key} {base64.b64encode(text.encode()).decode()}" for key, text in metadata.items()
        )
        # Creating a held upload is idempotent: for an existing one, the server returns its offset.
        creation_headers = {"Upload-Length": str(self._file.size_bytes), "Upload-Metadata": encoded_metadata}
        response = self._connection.send_request("POST", "/uploads", headers=TUS_HEADERS | creation_headers)
        while True:
            offset = int(response.headers.get("Upload-Offset", 0))
            self._report_offset(offset)
            if offset > self._confirmed_offset:
                self._confirmed_offset, self._failure_count = offset, 0
                self._connection.reset_backoff()
            if offset >= self._file.size_bytes:
                return
            chunk_length = min(CHUNK_BYTES, self._file.size_bytes - offset)
            chunk_headers = {
                "Content-Type": "application/offset+octet-stream",
                "Content-Length": str(chunk_length),
                "Upload-Offset": str(offset),
            }
            content = self._read_range(source, offset, offset + chunk_length)
            response = self._connection.send_request(
                "PATCH", f"/uploads/{sha256}", headers=TUS_HEADERS | chunk_headers, content=content
            )
            if "Upload-Offset" not in response.headers:
                raise RefusedError(response)

    def _read_range(self, source: BinaryIO, start: int, end: int) -> Iterator[bytes]:
        source.seek(start)
        while (position := source.tell()) < end:
            if not (data := source.read(min(READ_BUFFER_BYTES, end - position))):
                raise FileChangedError(self._file)
            yield data
            self._report_offset(position + len(data))

    def _report_offset(self, offset: int) -> None:
        self._connection.progress.advance(self._file.name, offset - self.reported_bytes)
        self.reported_bytes = offset
