"""Routes for submitting jobs, polling their status, and reading their detections."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from wiltwatch_app.api.dependencies import ContextDep, Db, Id, JobDep, Station, run_in_transaction
from wiltwatch_app.api.job_form import read_submission
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.jobs import lifecycle as job_lifecycle
from wiltwatch_app.jobs import schemas as job_schemas
from wiltwatch_app.jobs import service as job_service
from wiltwatch_app.jobs.left_out_files import LeftOutFiles
from wiltwatch_app.jobs.originals import repair_originals
from wiltwatch_app.jobs.schemas import DetectionOut, JobOut, JobSummary

router = APIRouter(tags=["jobs"])

_FILE_ARRAY_SCHEMA = {"type": "array", "items": {"type": "string", "format": "binary"}}
# Declaring the form as parameters would make FastAPI spool it whole before the route runs.
_FORM_SCHEMA = {
    "type": "object",
    "required": ["files"],
    "additionalProperties": False,
    "properties": {
        "files": _FILE_ARRAY_SCHEMA
        | {"minItems": 1, "description": "JPEG, PNG or GeoTIFF images, world files and position lists."},
        "elevation": _FILE_ARRAY_SCHEMA | {"description": "Elevation models, as GeoTIFF."},
        "survey": {
            "type": "string",
            "description": "The survey's name. By default, the sender's name and the day.",
            "examples": ["North slope, May"],
        },
        # Swagger UI prefills its form from the examples, and any value here would override the files'
        # metadata.
        "gsd": {
            "type": "string",
            "description": "Metres a pixel, such as 0.08. By default, from each file's metadata.",
            "examples": [""],
        },
        "crs": {
            "type": "string",
            "description": "The coordinate system of world files and position lists, such as EPSG:4527.",
            "examples": [""],
        },
    },
}

IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="Any text that is new for each job. Sending the job again with it returns the same job.",
    ),
]


@router.post(
    "/jobs",
    status_code=202,
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM_SCHEMA}}}
    },
)
async def submit_job(
    caller: Station,
    request: Request,
    response: Response,
    context: ContextDep,
    idempotency_key: IdempotencyKey = None,
) -> JobOut:
    """Answers once the files and the job are safe on the disk. A bad file fails alone, later."""
    with context.storage.create_staging_directory() as staging_directory:
        unclassified_submission = await read_submission(
            request, context.storage, staging_directory, idempotency_key
        )
        submission = await run_in_threadpool(unclassified_submission.classify_files)
        await run_in_threadpool(repair_originals, context, [*submission.files, *submission.elevation])
        job = await run_in_transaction(
            request,
            lambda db: job_schemas.describe_job(
                db, job_service.create_job(db, context.storage, caller, submission)
            ),
        )
    response.headers["Location"] = f"/jobs/{job.id}"
    return job


@router.get("/jobs")
def list_jobs(
    caller: Station,
    db: Db,
    paging: Paging,
    survey_id: Annotated[Id | None, Query()] = None,
    status: Status | None = None,
) -> Page[JobSummary]:
    """Newest first. A station sees only its own."""
    return paging.build_page(
        job_schemas.list_visible_jobs(db, caller, survey_id, status, paging), lambda job: job.id
    )


@router.get("/jobs/{job_id}")
def read_job(job: JobDep, db: Db) -> JobOut:
    return job_schemas.describe_job(db, job)


@router.get("/jobs/{job_id}/detections")
def list_detections(job: JobDep, db: Db, paging: Paging) -> Page[DetectionOut]:
    """What the model saw in each finished image. Corrections by people are on the trees."""
    return paging.build_page(job_schemas.list_detections(db, job, paging), lambda detection: detection.id)


@router.put("/jobs/{job_id}/left-out-files", status_code=204)
def record_left_out_files(job: JobDep, body: LeftOutFiles) -> None:
    """Names the files that were not sent with the job, such as raw photos and videos."""
    job.left_out_files = body.model_dump()


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job: JobDep, db: Db) -> JobOut:
    """Finished images keep their trees, and the files stay for a retry."""
    job_lifecycle.cancel_job(db, job)
    return job_schemas.describe_job(db, job)


@router.post("/jobs/{job_id}/retry")
def retry_job(job: JobDep, db: Db) -> JobOut:
    """Queues the failed and the cancelled files again."""
    job_lifecycle.retry_job(db, job)
    return job_schemas.describe_job(db, job)
