"""Creating a job from staged files, for all upload methods."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import exists, insert, select
from sqlalchemy.orm import Session

from wiltwatch_app import surveys
from wiltwatch_app.core.errors import ConflictError, InvalidInputError, TooLargeError
from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Job, JobFile, Status
from wiltwatch_app.db.originals import lock_originals
from wiltwatch_app.geo import crs
from wiltwatch_app.imagery.georeferencing import MAX_GSD_M, MIN_GSD_M
from wiltwatch_app.imagery.sidecars import detect_file_kind
from wiltwatch_app.jobs.imported_runs import find_unsearched_image_ids
from wiltwatch_app.pipeline.scheduling import enqueue_job_tasks
from wiltwatch_app.storage import StagedFile, Storage

MAX_FILE_NAME_LENGTH = 255

# Keyed by (file name, SHA-256).
FileKindMap = Mapping[tuple[str, str], FileKind]


@dataclass(frozen=True)
class Submission:
    files: Sequence[StagedFile] = ()
    elevation: Sequence[StagedFile] = ()
    survey: str | None = None
    # The job whose current survey is used. `survey` is then only recorded as `Job.sent_to`.
    with_job: Job | None = None
    gsd_m: float | None = None
    crs: str | None = None
    idempotency_key: str | None = None
    kinds: FileKindMap = field(default_factory=dict)

    def classify_files(self) -> Submission:
        """Return a copy with the kind of every file in `kinds`.

        Opens each unclassified TIFF, so call it before acquiring the write lock.
        """
        unclassified_files = (file for file in self.files if (file.name, file.sha256) not in self.kinds)
        detected_kinds = {
            (file.name, file.sha256): detect_file_kind(file.path, file.name) for file in unclassified_files
        }
        return replace(self, kinds={**self.kinds, **detected_kinds})

    @property
    def files_with_kinds(self) -> list[tuple[StagedFile, FileKind]]:
        return [
            *((file, self.kinds[file.name, file.sha256]) for file in self.files),
            *((file, FileKind.ELEVATION) for file in self.elevation),
        ]

    @property
    def fingerprint(self) -> str:
        files = sorted((file.name, file.sha256, kind) for file, kind in self.files_with_kinds)
        return hashlib.sha256(json.dumps([files, self.survey, self.gsd_m, self.crs]).encode()).hexdigest()


def sanitize_file_name(raw_name: str) -> str:
    """Return a displayable base name for the client-supplied `raw_name`. It is never used as a path."""
    name = unicodedata.normalize("NFC", raw_name).replace("\\", "/").rpartition("/")[2]
    printable_name = "".join(
        character for character in name if unicodedata.category(character) not in ("Cc", "Cs")
    )
    return printable_name.strip()[-MAX_FILE_NAME_LENGTH:] or "unnamed"


def parse_gsd(text: str) -> float:
    try:
        gsd_m = float(text.replace(",", "."))
    except ValueError:
        gsd_m = 0
    if not MIN_GSD_M <= gsd_m <= MAX_GSD_M:
        raise InvalidInputError(
            "gsd_invalid",
            t"gsd is {text[:20]!r}, but must be in metres a pixel, from {MIN_GSD_M:g} to {MAX_GSD_M:g}. For "
            t"8 cm, send 0.08.",
        )
    return gsd_m


def parse_crs(text: str) -> str:
    return crs.parse_crs(text).to_string()


def check_file_count(settings: Settings, file_count: int) -> None:
    if file_count > settings.max_job_files:
        raise TooLargeError(
            "job_too_many_files",
            t"A job may contain {settings.max_job_files:,} files. Send the rest as a second job.",
        )


def create_job(db: Session, storage: Storage, account: Account, submission: Submission) -> Job:
    """Store the files and enqueue the tasks. The job is durable once the caller's transaction commits."""
    submission = submission.classify_files()
    files = submission.files_with_kinds
    if not files:
        raise InvalidInputError(
            "job_no_files", t"The job has no files. Send each as a part named 'files', with a file name."
        )
    check_file_count(storage.settings, len(files))
    if existing_job := _find_job_by_idempotency_key(db, account, submission):
        return existing_job

    survey_name = submission.survey or surveys.build_default_survey_name(account)
    if submission.with_job:
        survey = surveys.lock_survey(db, submission.with_job.survey_id)
    else:
        survey = surveys.get_or_create_survey(db, survey_name)
    if survey.sample and db.scalar(select(exists().where(Job.survey_id == survey.id))):
        raise ConflictError(
            "survey_is_sample", t"{survey.name} is the generated sample. Send real imagery to another survey."
        )
    job = Job(
        survey=survey,
        sent_to=survey_name,
        moved=bool(submission.with_job and submission.with_job.moved),
        account_id=account.id,
        gsd_m=submission.gsd_m,
        crs=submission.crs,
        idempotency_key=submission.idempotency_key,
        fingerprint=submission.fingerprint,
    )
    db.add(job)
    db.flush()
    images, pending_images = _get_or_create_images(
        db, job, [file for file, kind in files if kind == FileKind.IMAGE]
    )
    rows = [
        _get_file_columns(file)
        | {"kind": kind, "image_id": images[file.sha256].id if kind == FileKind.IMAGE else None}
        for file, kind in files
    ]
    db.execute(insert(JobFile).values(job_id=job.id).execution_options(render_nulls=True), rows)
    enqueue_job_tasks(db, job, pending_images, read_sidecars=any(kind != FileKind.IMAGE for _, kind in files))
    lock_originals(db, exclusive=False)
    storage.store_originals([file for file, _ in files])
    return job


def _find_job_by_idempotency_key(db: Session, account: Account, submission: Submission) -> Job | None:
    if submission.idempotency_key is None:
        return None
    # A retry that is concurrent with the original request blocks on this lock.
    db.execute(select(Account.id).where(Account.id == account.id).with_for_update(key_share=True))
    job = db.scalar(
        select(Job).where(Job.account_id == account.id, Job.idempotency_key == submission.idempotency_key)
    )
    if job and job.fingerprint != submission.fingerprint:
        raise InvalidInputError(
            "idempotency_key_reused",
            t"This Idempotency-Key was used for job {job.id}, with other files or fields. Use a new key.",
        )
    return job


def _get_or_create_images(
    db: Session, job: Job, files: list[StagedFile]
) -> tuple[dict[str, Image], list[Image]]:
    """Return each file's survey image by SHA-256, inserting missing ones, and those that need processing."""
    image_query = select(Image).where(
        Image.survey_id == job.survey_id, Image.sha256.in_({file.sha256 for file in files})
    )
    images = {image.sha256: image for image in db.scalars(image_query)}
    unsearched_ids = (
        find_unsearched_image_ids(db, (image.id for image in images.values())) if images else set()
    )
    pending_images = [
        image for image in images.values() if image.id in unsearched_ids or _is_rerun_required(image, job)
    ]
    new_rows: dict[str, dict[str, Any]] = {}
    for file in files:
        if file.sha256 not in images:
            new_rows.setdefault(file.sha256, _get_file_columns(file))
    if new_rows:
        db.execute(insert(Image).values(survey_id=job.survey_id), list(new_rows.values()))
        images = {image.sha256: image for image in db.scalars(image_query)}
    return images, pending_images + [images[sha256] for sha256 in new_rows]


def _get_file_columns(file: StagedFile) -> dict[str, Any]:
    return {"name": file.name, "sha256": file.sha256, "size_bytes": file.size_bytes}


def _is_rerun_required(image: Image, job: Job) -> bool:
    # An explicit GSD matters even if it equals the assumed one: it can georeference a photo that has no
    # altitude.
    has_new_gsd = job.gsd_m is not None and (image.gsd_m, image.gsd_source) != (job.gsd_m, "given")
    has_overrides = has_new_gsd or job.crs is not None
    return has_overrides or image.status in (Status.FAILED, Status.CANCELLED)
