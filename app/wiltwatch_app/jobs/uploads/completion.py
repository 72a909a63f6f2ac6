"""Finalizing an upload after its last byte is received."""

from typing import NamedTuple

from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ChecksumError, NotFoundError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.jobs import Job
from wiltwatch_app.jobs import service as job_service
from wiltwatch_app.jobs.originals import repair_originals
from wiltwatch_app.jobs.uploads.store import UPLOAD_NOT_FOUND_MESSAGE, Upload, UploadInfo
from wiltwatch_app.storage import Storage, stage_file


class UploadState(NamedTuple):
    offset: int
    info: UploadInfo
    expiry_timestamp: float


def sync_upload(context: AppContext, upload: Upload) -> UploadState:
    """Fsync `upload`, or finalize it if it is complete, so that the returned offset is durable."""
    offset = upload.get_offset()
    if offset < upload.read_info().size_bytes:
        upload.fsync_data()
    else:
        finalize_upload(context, upload)
    return UploadState(offset, upload.read_info(), upload.get_expiry_timestamp())


def finalize_upload(context: AppContext, upload: Upload) -> None:
    """Verify the file's SHA-256 and, unless `hold` is set, create its job. Idempotent.

    It runs before every response that reports the full length. If the server stopped partway, the client's
    next request therefore completes it, and a full offset always means that the file is verified and
    enqueued.
    """
    with upload.acquire_lock():
        upload_info = upload.read_info()
        if upload_info.sha256 is None:
            staged_file = stage_file(upload.data_path, upload_info.name)
            upload_info.sha256 = staged_file.sha256
            if upload_info.claimed_sha256 not in (None, upload_info.sha256):
                upload.delete_files()
                raise ChecksumError(
                    "upload_sha256_mismatch",
                    t"{upload_info.name} does not match its sha256, so it was dropped. Send it again.",
                )
            repair_originals(context, [staged_file])
            upload.write_info(upload_info)
        if not upload_info.hold and upload_info.job_id is None:
            file = upload.get_staged_file(upload_info.name)
            if file is None:
                raise NotFoundError(UPLOAD_NOT_FOUND_MESSAGE)
            submission = job_service.Submission(
                files=[file],
                survey=upload_info.survey,
                gsd_m=upload_info.gsd_m,
                crs=upload_info.crs,
                idempotency_key=f"upload:{upload.id}",
            ).classify_files()
            with context.database.open_transaction() as db:
                upload_info.job_id = submit_stored_files(db, context.storage, upload.account, submission).id
            upload.write_info(upload_info)


def submit_stored_files(
    db: Session, storage: Storage, account: Account, submission: job_service.Submission
) -> Job:
    """Create a job from previously stored files. Raise NotFoundError if one was deleted concurrently."""
    try:
        return job_service.create_job(db, storage, account, submission)
    except FileNotFoundError:
        raise NotFoundError(
            "upload_file_removed", t"A file was removed while its job was being made. Send it again."
        ) from None
