"""Routes that look up already uploaded files, and create a job from them."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from wiltwatch_app.api.dependencies import ContextDep, Station, run_in_transaction
from wiltwatch_app.api.jobs import IdempotencyKey
from wiltwatch_app.api.pagination import Page
from wiltwatch_app.jobs import schemas as job_schemas
from wiltwatch_app.jobs.uploads import known_files

router = APIRouter(tags=["uploads"])


class FileLookup(Page[known_files.KnownFile]):
    relocated_job_id: int | None = Field(
        description="If no survey has this name any more: the caller's newest job that was sent to it."
    )


@router.post("/files/lookup")
def look_up_files(caller: Station, body: known_files.FileList, context: ContextDep) -> FileLookup:
    """One item for each file, in order. It knows only what the caller has sent."""
    with context.database.open_read_session() as db:
        return FileLookup(
            items=known_files.look_up_files(db, context.storage, caller, body),
            next=None,
            relocated_job_id=known_files.find_relocated_job_id(db, caller, body),
        )


@router.post("/files/jobs", status_code=202)
async def submit_held_files(
    caller: Station,
    body: known_files.JobFiles,
    request: Request,
    response: Response,
    context: ContextDep,
    idempotency_key: IdempotencyKey = None,
) -> job_schemas.JobOut:
    """Like POST /jobs, for held uploads and for files of the caller's earlier jobs."""
    kinds = await run_in_threadpool(known_files.classify_stored_files, context, caller, body)
    job = await run_in_transaction(
        request,
        lambda db: job_schemas.describe_job(
            db, known_files.create_job_from_hashes(db, context.storage, caller, body, kinds, idempotency_key)
        ),
    )
    await run_in_threadpool(known_files.delete_held_uploads, context.storage, caller, body)
    response.headers["Location"] = f"/jobs/{job.id}"
    return job
