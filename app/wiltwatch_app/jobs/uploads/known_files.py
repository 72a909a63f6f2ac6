"""Files that an account has already uploaded: uploads with `hold` set, and the files of its earlier jobs.

Only the account's own files are matched. Otherwise a hash would give access to another account's image.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel, Field
from sqlalchemy import Select, exists, select
from sqlalchemy.orm import Session

from wiltwatch_app import surveys
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.jobs import Job, JobFile, Survey
from wiltwatch_app.jobs import service as job_service
from wiltwatch_app.jobs.imported_runs import find_unsearched_image_ids
from wiltwatch_app.jobs.uploads.completion import submit_stored_files
from wiltwatch_app.jobs.uploads.headers import SHA256_PATTERN
from wiltwatch_app.jobs.uploads.store import Upload
from wiltwatch_app.storage import StagedFile, Storage

MAX_FILES = 5000


class FileName(BaseModel):
    name: str = Field(min_length=1, examples=["DJI_0412.JPG"])
    sha256: str = Field(pattern=f"^{SHA256_PATTERN}$")


class FileList(BaseModel):
    """The fields of POST /jobs, with each file named by its SHA-256 in place of its bytes."""

    files: list[FileName] = Field(max_length=MAX_FILES)
    survey: str | None = Field(None, examples=["North slope, May"])
    gsd: float | str | None = Field(None, description="Metres a pixel.", examples=[0.08])
    crs: str | None = Field(None, max_length=200, examples=["EPSG:4490"])

    def parse_fields(self) -> job_service.Submission:
        """Return a Submission with the validated `survey`, `gsd` and `crs`, and no files."""
        return job_service.Submission(
            survey=None if self.survey is None else surveys.normalize_survey_name(self.survey),
            gsd_m=None if self.gsd is None else job_service.parse_gsd(str(self.gsd)),
            crs=job_service.parse_crs(self.crs) if self.crs else None,
        )


class JobFiles(FileList):
    elevation: list[FileName] = Field([], max_length=MAX_FILES)
    with_job_id: int | None = Field(
        None,
        ge=1,
        le=MAX_ID,
        description="An earlier job of the caller. The new job goes to the survey where that one is now, "
        "or to `survey` if it was deleted.",
    )


class KnownFile(FileName):
    stored: bool = Field(description="A job can name it without its bytes being sent.")
    job_ids: list[int] = Field(
        description="The caller's jobs that sent it under this name to this survey, oldest first. "
        "If `gsd` or `crs` is given, only those since it last had another."
    )
    relocated_job_id: int | None = Field(
        description="The newest job that sent it to this survey, if that job has since been moved or its "
        "survey renamed."
    )


def look_up_files(db: Session, storage: Storage, account: Account, file_list: FileList) -> list[KnownFile]:
    fields = file_list.parse_fields()
    survey = fields.survey or surveys.build_default_survey_name(account)
    job_ids_by_file: dict[tuple[str, str], list[int]] = defaultdict(list)
    relocated_job_ids: dict[tuple[str, str], int | None] = {}
    query = _select_account_files(account, file_list.files).add_columns(Job).join(Survey)
    rows = db.execute(query.where((Survey.name == survey) | (Job.sent_to == survey)).order_by(Job.id)).all()
    unsearched_ids = find_unsearched_image_ids(db, (file.image_id for file, _ in rows if file.image_id))
    for file, job in rows:
        relocated_job_ids[file.name, file.sha256] = None if job.survey.name == survey else job.id
        has_same_fields = fields.gsd_m in (None, job.gsd_m) and fields.crs in (None, job.crs)
        if has_same_fields and file.image_id not in unsearched_ids:
            job_ids_by_file[file.name, file.sha256].append(job.id)
        else:
            job_ids_by_file[file.name, file.sha256].clear()
    # A damaged original counts as missing, so that the client sends it again.
    stored_files = [
        file
        if file
        and (file.path != storage.get_original_path(file.sha256) or storage.is_original_intact(file.sha256))
        else None
        for file in _find_stored_files(db, storage, account, file_list.files)
    ]
    return [
        KnownFile(
            name=file.name,
            sha256=file.sha256,
            stored=staged_file is not None,
            job_ids=job_ids_by_file[staged_file.name, staged_file.sha256] if staged_file else [],
            relocated_job_id=relocated_job_ids.get((job_service.sanitize_file_name(file.name), file.sha256)),
        )
        for file, staged_file in zip(file_list.files, stored_files, strict=True)
    ]


def find_relocated_job_id(db: Session, account: Account, file_list: FileList) -> int | None:
    """Return the account's newest job that was sent to `file_list.survey`, if no survey has that name now.

    A job of the renamed survey takes precedence over one that was moved out of it.
    """
    survey = file_list.parse_fields().survey or surveys.build_default_survey_name(account)
    if db.scalar(select(exists().where(Survey.name == survey))):
        return None
    query = select(Job.id).where(Job.account_id == account.id, Job.sent_to == survey)
    return db.scalar(query.order_by(Job.moved, Job.id.desc()).limit(1))


def classify_stored_files(
    context: AppContext, account: Account, job_files: JobFiles
) -> job_service.FileKindMap:
    """Return the file kinds for `create_job_from_hashes`.

    That function locates the files again, because a concurrent retry of the request may be moving them.
    """
    with context.database.open_read_session() as db:
        files = list(filter(None, _find_stored_files(db, context.storage, account, job_files.files)))
    with suppress(FileNotFoundError):
        kinds = job_service.Submission(files).classify_files().kinds
        return {
            (file.name, file.sha256): kinds[file.name, file.sha256] for file in files if file.path.exists()
        }
    return {}


def create_job_from_hashes(
    db: Session,
    storage: Storage,
    account: Account,
    job_files: JobFiles,
    kinds: job_service.FileKindMap,
    idempotency_key: str | None,
) -> Job:
    def require_stored_files(files: list[FileName]) -> list[StagedFile]:
        stored_files = _find_stored_files(db, storage, account, files)
        if None in stored_files:
            name = job_service.sanitize_file_name(files[stored_files.index(None)].name)
            raise NotFoundError(
                "upload_incomplete", t"The server does not have all of {name}. Upload it with 'hold' first."
            )
        return list(filter(None, stored_files))

    files, elevation = require_stored_files(job_files.files), require_stored_files(job_files.elevation)
    submission = replace(
        job_files.parse_fields(),
        with_job=db.scalar(select(Job).filter_by(id=job_files.with_job_id, account_id=account.id)),
        files=files,
        elevation=elevation,
        kinds=kinds,
        idempotency_key=idempotency_key,
    )
    return submit_stored_files(db, storage, account, submission)


def delete_held_uploads(storage: Storage, account: Account, job_files: JobFiles) -> None:
    """Delete the uploads of `job_files`. Call it after their job has been committed."""
    for file in (*job_files.files, *job_files.elevation):
        Upload(storage, account, file.sha256).delete_files()


def _select_account_files(account: Account, files: Sequence[FileName]) -> Select[JobFile]:
    has_requested_hash = JobFile.sha256.in_({file.sha256 for file in files})
    return select(JobFile).join(Job).where(Job.account_id == account.id, has_requested_hash)


def _find_stored_files(
    db: Session, storage: Storage, account: Account, files: Sequence[FileName]
) -> list[StagedFile | None]:
    size_query = (
        _select_account_files(account, files).with_only_columns(JobFile.sha256, JobFile.size_bytes).distinct()
    )
    sizes_by_hash = dict(db.execute(size_query).all())

    def find_stored_file(file: FileName) -> StagedFile | None:
        upload, name = Upload(storage, account, file.sha256), job_service.sanitize_file_name(file.name)
        if (
            file.sha256 in sizes_by_hash
            and (original_path := storage.get_original_path(file.sha256)).exists()
        ):
            return StagedFile(name, original_path, file.sha256, sizes_by_hash[file.sha256])
        if staged_file := upload.get_staged_file(name):
            upload.extend_expiry()
        return staged_file

    return [find_stored_file(file) for file in files]
