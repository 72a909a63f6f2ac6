"""Synchronization of a local directory to a survey. Upload state is stored only on the server."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from pathlib import Path

from wiltwatch.client.connection import RefusedError
from wiltwatch.client.file_groups import FileGroup, group_files, split_into_batches
from wiltwatch.client.local_files import FileChangedError, LocalFile
from wiltwatch.client.scanner import DirectoryScanner, ScanResult
from wiltwatch.client.sender import JobSubmitter, Json, LookupResult
from wiltwatch_app.core.errors import UnavailableError, WiltwatchError

FAILED_FILE_RETRY_DELAY_S = 60


@dataclass
class UploadResult:
    jobs: list[Json] = field(default_factory=list)
    # Ids of all jobs that contain the directory's images, including jobs from earlier runs.
    job_ids: set[int] = field(default_factory=set)
    sent: int = 0
    skipped: int = 0
    problems: list[str] = field(default_factory=list)


class DirectoryUploader:
    def __init__(self, submitter: JobSubmitter, directory: Path, settle_s: float, watch: bool) -> None:
        self.result = UploadResult()
        self.scan_duration_s = 0.0
        self._submitter = submitter
        self._progress = submitter.connection.progress
        self._scanner = DirectoryScanner(directory, settle_s)
        self._watch = watch
        self._completed_groups: set[FileGroup] = set()
        self._failed_at: dict[LocalFile, float] = {}
        self._reported_messages: set[str] = set()
        self._ready_groups: list[FileGroup] = []

    def upload_ready_files(self) -> bool:
        """Scan once and upload the stable files. Return True if a changing file needs a rescan."""
        started_at, scan = time.monotonic(), self._scanner.scan_directory()
        if self._watch:
            self._failed_at = {
                file: failed_at
                for file, failed_at in self._failed_at.items()
                if time.monotonic() - failed_at < FAILED_FILE_RETRY_DELAY_S
            }
            # An empty file has been created but not written yet.
            scan.unstable_files |= {file for file in scan.files if not file.size_bytes}
        self._ready_groups = ready_groups = [
            group
            for group in self._select_stable_groups(scan)
            if group not in self._completed_groups and self._failed_at.keys().isdisjoint(group.files)
        ]
        self.scan_duration_s = time.monotonic() - started_at
        self._progress.expect(
            sum(
                file.size_bytes
                for batch in split_into_batches(ready_groups)
                for file in _list_unique_files(batch)
            )
        )
        has_changed_files = False
        for groups in split_into_batches(ready_groups):
            has_changed_files |= self._upload_batch(groups)
        return has_changed_files or bool(scan.unstable_files)

    def _select_stable_groups(self, scan: ScanResult) -> list[FileGroup]:
        grouping = group_files(scan.files)
        for error_message in scan.errors:
            self._record_error(error_message)
        for file in scan.modified_files:
            self._report_message_once(f"{file.path} is still being written.")
        if not scan.unstable_files:
            for warning in grouping.warnings:
                self._report_message_once(warning)
            for suffix in scan.unsupported_suffixes:
                self._report_message_once(f"Files of another kind are left out: {suffix}")
        # A position list that grows during a flight must not block its images. They are resubmitted with it
        # later.
        groups = [
            FileGroup(
                group.primary_file,
                group.world_files,
                tuple(file for file in group.position_lists if file not in scan.unstable_files),
            )
            for group in grouping.image_groups
            if scan.unstable_files.isdisjoint((group.primary_file, *group.world_files))
        ]
        if scan.unstable_files:
            return groups
        if not self._watch:
            return groups + grouping.unmatched_lists
        # A list submitted alone is matched by name across the survey, possibly to another card's images.
        for unmatched_list in grouping.unmatched_lists:
            self._report_message_once(
                f"{unmatched_list.primary_file.path} waits for images to appear in or below its folder."
            )
        return groups

    def _upload_batch(self, groups: list[FileGroup]) -> bool:
        """Create one job from the `groups` that the survey lacks. Return True if a file changed meanwhile."""
        files, changed_files = _list_unique_files(groups), set[LocalFile]()

        def try_step(step: Callable[[], object], *affected_files: LocalFile) -> bool:
            try:
                step()
            except FileChangedError, FileNotFoundError:
                changed_files.update(affected_files)
            except (OSError, WiltwatchError) as error:
                self._handle_file_error(affected_files, error)
            else:
                return True
            return False

        readable_files = [file for file in files if try_step(partial(self._hash_file, file), file)]
        lookups: dict[LocalFile, LookupResult] = {}
        try_step(lambda: lookups.update(self._submitter.look_up_files(readable_files)), *readable_files)
        new_groups = [
            candidate_group
            for candidate_group in groups
            if lookups.keys() >= set(candidate_group.files) and self._needs_upload(candidate_group, lookups)
        ]
        missing_files = {file for file in _list_unique_files(new_groups) if not lookups[file].is_stored}
        for file in files:
            if file not in missing_files:
                self._progress.advance(file.name, file.size_bytes)
            elif try_step(partial(self._submitter.upload_file, file), file):
                missing_files.remove(file)
        # A file that was sent before goes where its job is now, and not into a second survey.
        groups_by_job_id: dict[int | None, list[FileGroup]] = defaultdict(list)
        for group in new_groups:
            if missing_files.isdisjoint(group.files):
                groups_by_job_id[lookups[group.primary_file].relocated_job_id].append(group)
        for job_id, job_groups in groups_by_job_id.items():
            try_step(
                partial(self._create_job, job_groups, job_id), *(group.primary_file for group in job_groups)
            )
        return bool(changed_files)

    def _hash_file(self, file: LocalFile) -> None:
        self._progress.advance(file.name, 0)
        self._submitter.hash_cache.get_sha256(file)

    def _needs_upload(self, group: FileGroup, lookups: dict[LocalFile, LookupResult]) -> bool:
        """Return False, and count `group` as skipped, if its image's latest job included all its sidecars."""
        job_ids = lookups[group.primary_file].job_ids
        if not job_ids or any(job_ids[-1] not in lookups[file].job_ids for file in group.files):
            return True
        self._completed_groups.add(group)
        self.result.skipped += 1
        self.result.job_ids.add(job_ids[-1])
        return False

    def _create_job(self, groups: list[FileGroup], with_job_id: int | None) -> None:
        with_job_id = with_job_id or self._find_relocated_job_id()
        job = self._submitter.create_job(files := _list_unique_files(groups), with_job_id)
        if with_job_id:
            self._report_message_once(
                f"Earlier files of this folder are now in {job['survey']}, so these go there too."
            )
        self._completed_groups.update(groups)
        self.result.jobs.append(job)
        self.result.job_ids.add(job["id"])
        self.result.sent += len(groups)
        file_count_text = f"{len(files)} file{'s' * (len(files) != 1)}"
        self._progress.say(f"Job {job['id']}: {file_count_text} from {files[0].path.parent}")

    def _find_relocated_job_id(self) -> int | None:
        """Return a job of the renamed survey, if the survey was renamed after part of the directory was sent.

        A directory that was never sent is another flight, and starts a new survey under the old name.
        """
        if not self._submitter.relocated_job_id or self.result.job_ids:
            return self._submitter.relocated_job_id
        for group in self._ready_groups:
            # An unreadable file is reported when its own batch is uploaded.
            with suppress(OSError, FileChangedError):
                if self._submitter.look_up_files([group.primary_file])[group.primary_file].relocated_job_id:
                    return self._submitter.relocated_job_id
        return None

    def _handle_file_error(self, files: tuple[LocalFile, ...], error: OSError | WiltwatchError) -> None:
        """Record `error` for `files`, or re-raise it if it would affect every other file too."""
        if (
            isinstance(error, RefusedError)
            and error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        ) or (isinstance(error, UnavailableError) and not self._watch):
            raise error
        self._failed_at |= dict.fromkeys(files, time.monotonic())
        cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
        for file in files:
            self._record_error(f"{file.path} was not sent: {cause}")

    def _record_error(self, error_message: str) -> None:
        if self._report_message_once(error_message):
            self.result.problems.append(error_message)

    def _report_message_once(self, message: str) -> bool:
        if message in self._reported_messages:
            return False
        self._reported_messages.add(message)
        self._progress.say(message)
        return True


def _list_unique_files(groups: Iterable[FileGroup]) -> list[LocalFile]:
    return list(dict.fromkeys(file for group in groups for file in group.files))
