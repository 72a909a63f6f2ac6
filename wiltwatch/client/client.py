"""The Python client."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Self

import httpx2

from wiltwatch.client.connection import Connection, RefusedError
from wiltwatch.client.directory_upload import DirectoryUploader, UploadResult
from wiltwatch.client.local_files import HashCache, LocalFile
from wiltwatch.client.progress import Progress
from wiltwatch.client.sender import JobFields, JobSubmitter, Json
from wiltwatch_app.core.errors import InvalidInputError, UnavailableError

DEFAULT_SETTLE_S = 5.0
MAX_POLL_INTERVAL_S = 10
MAX_SCAN_TIME_FRACTION = 0.1


class Client:
    """API client that retries connection failures for up to `patience_s` seconds without progress.

    Jobs are returned as the API's JSON. `hash_cache` is the path of a file that stores the hashes of local
    files between runs.
    """

    def __init__(
        self,
        url: str,
        key: str,
        *,
        progress: Progress | None = None,
        patience_s: float = math.inf,
        hash_cache: Path | None = None,
    ) -> None:
        self._progress = progress or Progress()
        self._connection = Connection(url, key, self._progress, patience_s)
        self._hash_cache = HashCache(hash_cache)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.http.close()

    def account(self) -> Json:
        """Return the account that owns the API key."""
        account: Json = self._connection.request_json("GET", "/me")
        return account

    def submit(
        self,
        paths: Iterable[Path | str],
        survey: str | None = None,
        *,
        gsd: float | str | None = None,
        crs: str | None = None,
    ) -> Json:
        """Create one job from exactly `paths`. Content that the server has is not uploaded again."""
        submitter = self._create_submitter(JobFields(survey, gsd, crs))
        files = [LocalFile.from_path(Path(path)) for path in paths]
        for file, lookup in submitter.look_up_files(files).items():
            if not lookup.is_stored:
                self._progress.expect(file.size_bytes)
                submitter.upload_file(file)
        return submitter.create_job(files)

    def upload_folder(
        self,
        folder: Path | str,
        survey: str,
        *,
        gsd: float | str | None = None,
        crs: str | None = None,
        settle_s: float = DEFAULT_SETTLE_S,
        watch: bool = False,
        stop: threading.Event | None = None,
    ) -> UploadResult:
        """Upload the files in `folder` that `survey` does not have yet.

        With `watch`, keep scanning until `stop` is set, and report each job's final status.
        """
        if not Path(folder).is_dir():
            raise InvalidInputError(f"{folder} is not a folder.")
        uploader = DirectoryUploader(
            self._create_submitter(JobFields(survey, gsd, crs)), Path(folder), settle_s, watch
        )
        stop, reported_count = stop or threading.Event(), 0
        while uploader.upload_ready_files() or watch:
            if watch:
                reported_count += self._report_finished_jobs(uploader.result.jobs[reported_count:])
            # Scanning a large directory takes seconds, so limit the fraction of time spent on scans.
            if stop.wait(
                max(settle_s / 2, 0.1, uploader.scan_duration_s / MAX_SCAN_TIME_FRACTION if watch else 0)
            ):
                break
        return uploader.result

    def job(self, job_id: int) -> Json:
        job: Json = self._connection.request_json("GET", f"/jobs/{job_id}")
        return job

    def wait(self, job_id: int) -> Json:
        """Poll the job until it has finished, and return it."""
        poll_interval_s = 0.1
        while (job := self.job(job_id))["finished_at"] is None:
            time.sleep(poll_interval_s)
            poll_interval_s = min(poll_interval_s * 1.3, MAX_POLL_INTERVAL_S)
        self._progress.say(_format_job_summary(job))
        return job

    def detections(self, job_id: int) -> Iterator[Json]:
        query: httpx2.QueryParams | None = httpx2.QueryParams()
        while query is not None:
            page = self._connection.request_json("GET", f"/jobs/{job_id}/detections", params=query)
            yield from page["items"]
            # Use only the query string of `next`, so that the API key is sent only to the configured URL.
            query = httpx2.URL(page["next"]).params if page["next"] else None

    def _create_submitter(self, fields: JobFields) -> JobSubmitter:
        submitter = JobSubmitter(self._connection, self._hash_cache, fields)
        submitter.validate_fields()
        return submitter

    def _report_finished_jobs(self, jobs: list[Json]) -> int:
        """Report the leading finished `jobs` and return their count.

        Stops at the first unfinished job, to limit the number of requests.
        """
        for index, submitted_job in enumerate(jobs):
            try:
                job = self.job(submitted_job["id"])
            except (RefusedError, UnavailableError) as error:
                if isinstance(error, RefusedError) and error.status == HTTPStatus.NOT_FOUND:
                    continue
                return index
            if job["finished_at"] is None:
                return index
            self._progress.say(_format_job_summary(job))
        return len(jobs)


def list_job_errors(job: Json) -> list[str]:
    return [file["error"] for file in (*job["images"], *job["side_files"]) if file["error"]]


def _format_job_summary(job: Json) -> str:
    done_count = sum(image["status"] == "done" for image in job["images"])
    headline = f"Job {job['id']} {job['status']}: {done_count} of {job['image_count']} images processed."
    return "\n  ".join([headline, *list_job_errors(job)])
