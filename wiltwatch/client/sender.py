"""Job submission that uploads only the content that the server does not store yet."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import batched
from typing import Any

from wiltwatch.client.connection import Connection
from wiltwatch.client.local_files import HashCache, LocalFile
from wiltwatch.client.tus import TusUpload

Json = dict[str, Any]

LOOKUP_BATCH_SIZE = 1000


@dataclass(frozen=True)
class JobFields:
    survey: str | None
    gsd: float | str | None
    crs: str | None


@dataclass(frozen=True)
class LookupResult:
    is_stored: bool
    job_ids: list[int]
    relocated_job_id: int | None


class JobSubmitter:
    def __init__(self, connection: Connection, hash_cache: HashCache, fields: JobFields) -> None:
        self.connection = connection
        self.hash_cache = hash_cache
        self._fields = asdict(fields)
        # As of the last lookup: the newest job sent to the survey's name, if no survey has that name now.
        self.relocated_job_id: int | None = None

    def validate_fields(self) -> None:
        """Send an empty lookup, so that an invalid key, survey name or CRS fails before any file is read."""
        self._look_up_batch([])

    def look_up_files(self, files: Sequence[LocalFile]) -> dict[LocalFile, LookupResult]:
        batches = batched(files, LOOKUP_BATCH_SIZE, strict=False)
        items = (item for batch in batches for item in self._look_up_batch(batch))
        return {
            file: LookupResult(item["stored"], item["job_ids"], item["relocated_job_id"])
            for file, item in zip(files, items, strict=True)
        }

    def upload_file(self, file: LocalFile) -> None:
        transfer = TusUpload(self.connection, file, self.hash_cache)
        try:
            transfer.send_file()
            file.require_unchanged()
        finally:
            self.connection.progress.advance(file.name, file.size_bytes - transfer.reported_bytes)

    def create_job(self, files: Iterable[LocalFile], with_job_id: int | None = None) -> Json:
        """Create a job in the named survey or, if given, in the current survey of job `with_job_id`."""
        body = {"files": self._serialize_files(files), "with_job_id": with_job_id} | self._fields
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        job: Json = self.connection.request_json("POST", "/files/jobs", json=body, headers=headers)
        return job

    def _look_up_batch(self, files: Iterable[LocalFile]) -> list[Json]:
        body = {"files": self._serialize_files(files)} | self._fields
        lookup = self.connection.request_json("POST", "/files/lookup", json=body)
        self.relocated_job_id = lookup["relocated_job_id"]
        items: list[Json] = lookup["items"]
        return items

    def _serialize_files(self, files: Iterable[LocalFile]) -> list[Json]:
        return [{"name": file.name, "sha256": self.hash_cache.get_sha256(file)} for file in files]
