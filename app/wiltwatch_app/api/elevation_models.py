"""Routes for the office's elevation models."""

from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from wiltwatch_app.api.dependencies import ContextDep, Db, Reviewer, run_in_transaction
from wiltwatch_app.api.downloads import FILE_BODY
from wiltwatch_app.api.pagination import Page
from wiltwatch_app.api.request_body import stage_body
from wiltwatch_app.core.names import normalize_name
from wiltwatch_app.geo.vertical_datum import VerticalDatum
from wiltwatch_app.jobs import office_elevation
from wiltwatch_app.jobs.office_elevation import MAX_FILE_BYTES, ElevationModelOut, StoredElevationModel
from wiltwatch_app.jobs.originals import delete_orphaned_files
from wiltwatch_models.core.messages import Message

router = APIRouter(prefix="/elevation-models", tags=["elevation"])

FileName = Annotated[str, Path(examples=["srtm_n36e120.tif"])]

_NAME_LABEL = Message("label_file_name", t"The file's name")


class ElevationOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    vertical_datum: VerticalDatum | None = Field(
        None, description="What the heights count from: `geoid` is sea level. It overrides the file's own."
    )


@router.put("/{file_name}", openapi_extra={"requestBody": FILE_BODY})
async def put_elevation_model(
    _caller: Reviewer,
    file_name: FileName,
    options: Annotated[ElevationOptions, Query()],
    request: Request,
    context: ContextDep,
    background_tasks: BackgroundTasks,
) -> StoredElevationModel:
    """The body is a GeoTIFF of heights, for every survey. It replaces an earlier model of this name."""
    name, storage = normalize_name(file_name, _NAME_LABEL), context.storage
    with storage.create_staging_directory() as staging_directory:
        file = await stage_body(request, storage, staging_directory, name, MAX_FILE_BYTES)
        model = await run_in_threadpool(office_elevation.prepare_model, context, file, options.vertical_datum)
        stored_model, orphaned_files = await run_in_transaction(
            request, lambda db: office_elevation.save_model(db, storage, file, model)
        )
    background_tasks.add_task(delete_orphaned_files, context, orphaned_files)
    return stored_model


@router.get("")
def list_elevation_models(_caller: Reviewer, db: Db) -> Page[ElevationModelOut]:
    return Page(items=office_elevation.list_models(db), next=None)


@router.delete("/{file_name}", status_code=204)
def delete_elevation_model(
    _caller: Reviewer, file_name: FileName, db: Db, context: ContextDep, background_tasks: BackgroundTasks
) -> None:
    """The photos that used the model are placed again without it."""
    orphaned_files = office_elevation.delete_model(db, normalize_name(file_name, _NAME_LABEL))
    background_tasks.add_task(delete_orphaned_files, context, orphaned_files)
