"""Routes for the photos of field records and tree reports."""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from wiltwatch_app.api.dependencies import ContextDep, Crew, Db, PathId, run_in_transaction
from wiltwatch_app.api.request_body import stage_body
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.work_orders import TreeReport
from wiltwatch_app.fieldwork import photos
from wiltwatch_app.fieldwork.work_orders.schemas import PhotoOut
from wiltwatch_app.fieldwork.work_orders.tree_reports import get_tree_report
from wiltwatch_app.storage import Storage
from wiltwatch_app.trees.field_records import RecordId

router = APIRouter(tags=["field"])

_PHOTO_CONTENT = {
    media_type: {"schema": {"type": "string", "format": "binary"}}
    for media_type in ("image/jpeg", "image/png", "image/webp")
}
_PHOTO_BODY = {"requestBody": {"required": True, "content": _PHOTO_CONTENT}}


@router.post("/field-records/{record_id}/photos", status_code=201, openapi_extra=_PHOTO_BODY)
async def add_record_photo(
    caller: Crew, record_id: RecordId, request: Request, context: ContextDep
) -> PhotoOut:
    """The body is the photo. Sending the same file again stores nothing more."""
    get_record = partial(photos.get_own_record, caller=caller, client_id=record_id)
    return await _receive_photo(request, context.storage, get_record)


@router.post("/tree-reports/{report_id}/photos", status_code=201, openapi_extra=_PHOTO_BODY)
async def add_report_photo(
    caller: Crew, report_id: RecordId, request: Request, context: ContextDep
) -> PhotoOut:
    """The body is the photo. Sending the same file again stores nothing more."""
    get_report = partial(get_tree_report, caller=caller, client_id=report_id)
    return await _receive_photo(request, context.storage, get_report)


@router.get("/photos/{photo_id}", response_class=Response, responses={200: {"content": _PHOTO_CONTENT}})
def get_photo(caller: Crew, photo_id: PathId, db: Db, context: ContextDep) -> Response:
    """The file as it was sent. A crew gets only the photos of its open orders' trees."""
    photo = photos.get_visible_photo(db, caller, photo_id)
    return FileResponse(context.storage.get_original_path(photo.sha256), media_type=photo.media_type)


async def _receive_photo(
    request: Request, storage: Storage, get_owner: Callable[[Db], FieldRecord | TreeReport]
) -> PhotoOut:
    # Access is checked before the body is read, and again in the transaction that stores it.
    await run_in_transaction(request, get_owner)
    with storage.create_staging_directory() as staging_directory:
        file = await stage_body(request, storage, staging_directory, "photo", photos.MAX_PHOTO_BYTES)
        photo = await run_in_threadpool(photos.inspect_photo, file)
        return await run_in_transaction(
            request,
            lambda db: PhotoOut.model_validate(photos.attach_photo(db, storage, get_owner(db), photo)),
        )
