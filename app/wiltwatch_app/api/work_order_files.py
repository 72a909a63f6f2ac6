"""Routes that export a work order as a package, and import the results that a crew adds to it."""

import shutil
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.datastructures import UploadFile

from wiltwatch_app.api import exports
from wiltwatch_app.api.authentication import set_body_limit
from wiltwatch_app.api.dependencies import ContextDep, Crew, Db, PathId, WorkOrderDep, run_in_transaction
from wiltwatch_app.api.downloads import build_download_response
from wiltwatch_app.api.query_parameters import ExactQuery, NoOptions
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.exports.workbook import XLSX_MEDIA_TYPE
from wiltwatch_app.fieldwork.packages.service import PackageFormat, format_package_title, write_package
from wiltwatch_app.fieldwork.results.readers import MAX_FILE_BYTES
from wiltwatch_app.fieldwork.results.schemas import ResultOptions, ResultsOut
from wiltwatch_app.fieldwork.results.service import import_results
from wiltwatch_app.fieldwork.work_orders.service import get_visible_order
from wiltwatch_app.jobs.service import sanitize_file_name

router = APIRouter(prefix="/work-orders/{work_order_id}", tags=["work orders"])

MEDIA_TYPES = {
    PackageFormat.GPKG: exports.GEOPACKAGE,
    PackageFormat.KMZ: "application/vnd.google-earth.kmz",
    PackageFormat.GPX: exports.GPX,
    PackageFormat.CSV: exports.CSV,
    PackageFormat.XLSX: XLSX_MEDIA_TYPE,
}
_FORM_SCHEMA = {
    "type": "object",
    "properties": {"file": {"type": "string", "format": "binary"}},
    "required": ["file"],
}


class ResultQuery(ExactQuery, ResultOptions):
    pass


@router.get(
    "/exports/{package_format}",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
def export_package(
    order: WorkOrderDep, package_format: PackageFormat, _options: NoOptions, db: Db, context: ContextDep
) -> StreamingResponse:
    """The order's trees, with empty result columns. `gpkg` adds imagery, and `kmz` crown pictures."""
    chunks = write_package(db, context, order, package_format)
    file_name = f"{format_package_title(order)}.{package_format}"
    return build_download_response(chunks, file_name, MEDIA_TYPES[package_format])


@router.post(
    "/results",
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM_SCHEMA}}}
    },
)
async def upload_results(
    caller: Crew,
    work_order_id: PathId,
    options: Annotated[ResultQuery, Query()],
    request: Request,
    context: ContextDep,
) -> ResultsOut:
    """`file` is a package as the crew's program saved it. Sending it again records nothing twice."""
    # The form is parsed here, because FastAPI would spool a declared one before checking access.
    await run_in_transaction(request, lambda db: get_visible_order(db, caller, work_order_id))
    set_body_limit(request, MAX_FILE_BYTES)
    async with request.form(max_files=1) as form:
        if list(form) != ["file"] or not isinstance(upload := form["file"], UploadFile):
            raise InvalidInputError(
                "results_form_invalid",
                t"Send multipart/form-data with only the field file, as in: curl -F file=@results.csv",
            )
        return await run_in_threadpool(_import_upload, context, work_order_id, caller, upload, options)


def _import_upload(
    context: AppContext, order_id: int, caller: Account, upload: UploadFile, options: ResultOptions
) -> ResultsOut:
    context.storage.check_free_space(upload.size or 0)
    with context.storage.create_staging_directory() as staging_directory:
        with (path := staging_directory / "results").open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        return import_results(
            context, order_id, caller, path, sanitize_file_name(upload.filename or "file"), options
        )
