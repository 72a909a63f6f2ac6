"""Routes for importing VOC and YOLO labels: upload a zip, inspect its classes, and apply it to a survey."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from wiltwatch_app.api.authentication import get_content_length
from wiltwatch_app.api.dependencies import ContextDep, Reviewer
from wiltwatch_app.api.downloads import FILE_BODY
from wiltwatch_app.api.images import JpegResponse
from wiltwatch_app.api.request_body import stage_body
from wiltwatch_app.jobs.service import sanitize_file_name
from wiltwatch_app.labels.imports import staging
from wiltwatch_app.labels.imports.preview import render_preview
from wiltwatch_app.labels.imports.service import ImportIn, ImportOut, import_labels
from wiltwatch_models.datasets.orientation import LabelOrientation

router = APIRouter(tags=["imports"])

ImportId = Annotated[str, Path(pattern=staging.IMPORT_ID_PATTERN)]


@router.post("/imports", status_code=201, openapi_extra={"requestBody": FILE_BODY}, name="send_labels")
async def upload_labels(
    caller: Reviewer,
    request: Request,
    context: ContextDep,
    name: Annotated[str, Query(description="What messages and verdicts call the zip.")] = "labels.zip",
) -> staging.Contents:
    """The body is a zip of VOC or YOLO labels, with or without images. The server holds it for a day."""
    storage, name = context.storage, sanitize_file_name(name)
    await run_in_threadpool(
        staging.delete_superseded_archives, storage, caller, name, get_content_length(request)
    )
    with storage.create_staging_directory() as staging_directory:
        file = await stage_body(request, storage, staging_directory, name, storage.settings.max_file_bytes)
        return await run_in_threadpool(staging.store_archive, storage, caller, file)


@router.post("/imports/{import_id}/apply")
def apply_labels(caller: Reviewer, import_id: ImportId, body: ImportIn, context: ContextDep) -> ImportOut:
    """Makes the labels reviewed trees of a survey, and answers when it is done. Repeating it is harmless."""
    return import_labels(context, caller, import_id, body)


@router.get("/imports/{import_id}/preview", response_class=JpegResponse)
def preview_labels(
    caller: Reviewer,
    import_id: ImportId,
    context: ContextDep,
    label_file: Annotated[str, Query(description="Its path in the zip.")],
    survey: Annotated[str, Query(description="The survey's name, as for `apply`.")],
    orientation: LabelOrientation,
) -> Response:
    """Crops around a file's first labels, read in this `orientation`. Compare the two before choosing."""
    return JpegResponse(render_preview(context, caller, import_id, label_file, survey, orientation))


@router.delete("/imports/{import_id}", status_code=204)
def discard_labels(caller: Reviewer, import_id: ImportId, context: ContextDep) -> None:
    """Removes the held zip. What was imported from it stays."""
    staging.delete_archive(context.storage, caller, import_id)
