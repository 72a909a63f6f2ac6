"""Resumable uploads: tus 1.0 with its creation, checksum, expiration and termination extensions."""

from email.utils import formatdate
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from wiltwatch_app.api.dependencies import ContextDep, Station
from wiltwatch_app.api.request_body import stage_body, stream_body
from wiltwatch_app.core.errors import UnsupportedMediaError
from wiltwatch_app.jobs.uploads.completion import sync_upload
from wiltwatch_app.jobs.uploads.headers import CHECKSUM_ALGORITHMS, ChunkChecksum, parse_upload_info
from wiltwatch_app.jobs.uploads.store import ChunkAppender, Upload
from wiltwatch_models.core.messages import Message

TUS_VERSION = "1.0.0"
CHUNK_MEDIA_TYPE = "application/offset+octet-stream"
METADATA_DESCRIPTION = (
    "Pairs of a key and a Base64 value: `filename`, and optionally `sha256` (of the whole file, in hex), "
    "`survey`, `gsd`, `crs`, and `hold` to keep the file for POST /files/jobs."
)
_CHUNK_REQUEST_BODY = {
    "requestBody": {"content": {CHUNK_MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}
}

router = APIRouter(tags=["uploads"])


class MethodOverrideMiddleware:
    """Applies X-HTTP-Method-Override, which tus defines for clients without PATCH, such as Java's."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"].startswith("/uploads/"):
            method = Request(scope).headers.get("x-http-method-override", "").upper()
            if method in ("PATCH", "DELETE", "HEAD"):
                scope = {**scope, "method": method}
        await self.app(scope, receive, send)


async def _set_tus_headers(_caller: Station, request: Request) -> None:
    request.state.response_headers = {"Tus-Resumable": TUS_VERSION}


async def _check_tus_version(
    _tus: Annotated[None, Depends(_set_tus_headers)],
    tus_resumable: Annotated[str, Header(description="Required.", examples=[TUS_VERSION])] = "",
) -> None:
    if tus_resumable != TUS_VERSION:
        raise HTTPException(
            412,
            Message("tus_version_required", t"Send the header 'Tus-Resumable: {TUS_VERSION}'."),
            {"Tus-Version": TUS_VERSION},
        )


def _get_upload(
    caller: Station,
    _tus: Annotated[None, Depends(_check_tus_version)],
    upload_id: Annotated[str, Path(pattern="^[0-9a-f]{1,64}$")],
    context: ContextDep,
) -> Upload:
    upload = Upload(context.storage, caller, upload_id)
    upload.read_info()
    return upload


UploadDep = Annotated[Upload, Depends(_get_upload)]


@router.options("/uploads", status_code=204, dependencies=[Depends(_set_tus_headers)])
async def describe_tus(context: ContextDep) -> Response:
    headers = {
        "Tus-Version": TUS_VERSION,
        "Tus-Extension": "creation,checksum,expiration,termination",
        "Tus-Checksum-Algorithm": ",".join(CHECKSUM_ALGORITHMS),
        "Tus-Max-Size": str(context.settings.max_file_bytes),
    }
    return Response(status_code=204, headers=headers)


@router.post("/uploads", status_code=201, response_class=Response, dependencies=[Depends(_check_tus_version)])
async def create_upload(
    caller: Station,
    request: Request,
    context: ContextDep,
    upload_length: Annotated[int, Header(ge=0, examples=[2_000_000_000])],
    upload_metadata: Annotated[
        str, Header(max_length=8000, description=METADATA_DESCRIPTION, examples=["filename bW9zYWljLnRpZg=="])
    ] = "",
) -> Response:
    """Send the bytes to `Location`. With the last of them, a file that is not held becomes a job."""
    upload = await run_in_threadpool(
        lambda: Upload.create(context.storage, caller, parse_upload_info(upload_length, upload_metadata))
    )
    headers = await _sync_upload_and_get_headers(request, upload) | {"Location": f"/uploads/{upload.id}"}
    return Response(status_code=201, headers=headers)


@router.head("/uploads/{upload_id}", response_class=Response)
async def read_upload_offset(upload: UploadDep, request: Request) -> Response:
    """`Upload-Offset` is where to continue. `Wiltwatch-Job` is the job that a finished upload became."""
    return Response(headers=await _sync_upload_and_get_headers(request, upload))


@router.patch("/uploads/{upload_id}", status_code=204, openapi_extra=_CHUNK_REQUEST_BODY)
async def continue_upload(
    upload: UploadDep,
    request: Request,
    context: ContextDep,
    upload_offset: Annotated[int, Header(ge=0, examples=[0])],
    upload_checksum: Annotated[str | None, Header(description="Of this request's body.")] = None,
) -> Response:
    """If the link breaks, what has arrived is kept, unless it has a checksum that cannot be checked."""
    if request.headers.get("content-type") != CHUNK_MEDIA_TYPE:
        raise UnsupportedMediaError("upload_media_type", t"Send the bytes as {CHUNK_MEDIA_TYPE}.")
    await run_in_threadpool(upload.require_offset, upload_offset)
    storage, appender = context.storage, ChunkAppender(upload, upload_offset)
    remaining_bytes = (await run_in_threadpool(upload.read_info)).size_bytes - upload_offset
    if upload_checksum is None:
        await stream_body(request, storage, remaining_bytes, appender.append_chunk)
    else:
        checksum = ChunkChecksum(upload_checksum)
        with storage.create_staging_directory() as staging_directory:
            chunk_file = await stage_body(request, storage, staging_directory, "chunk", remaining_bytes)
            await run_in_threadpool(checksum.verify_file, chunk_file.path)
            await run_in_threadpool(appender.append_file, chunk_file)
    return Response(status_code=204, headers=await _sync_upload_and_get_headers(request, upload))


@router.delete("/uploads/{upload_id}", status_code=204)
def delete_upload(upload: UploadDep) -> None:
    """A job that it has already become is not touched."""
    with upload.acquire_lock():
        upload.delete_files()


async def _sync_upload_and_get_headers(request: Request, upload: Upload) -> dict[str, str]:
    # It may hash for minutes or block on the database, so it has a separate thread limiter.
    state = await anyio.to_thread.run_sync(
        sync_upload, request.app.state.context, upload, limiter=request.app.state.upload_threads
    )
    return {
        "Upload-Offset": str(state.offset),
        "Upload-Length": str(state.info.size_bytes),
        "Upload-Metadata": state.info.metadata,
        "Upload-Expires": formatdate(state.expiry_timestamp, usegmt=True),
    } | ({"Wiltwatch-Job": str(state.info.job_id)} if state.info.job_id else {})
