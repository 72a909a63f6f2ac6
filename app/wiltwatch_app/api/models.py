"""Routes for listing, adding, comparing, activating and rolling back models."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field

from wiltwatch_app.api.dependencies import Admin, ContextDep, Db, run_in_transaction
from wiltwatch_app.api.downloads import FILE_BODY, build_download_response, build_stream_route_options
from wiltwatch_app.api.pagination import Page
from wiltwatch_app.api.request_body import stage_body
from wiltwatch_app.api.trainings import TrainingOut
from wiltwatch_app.registry import files as model_files
from wiltwatch_app.registry import service as registry
from wiltwatch_app.registry.schemas import ModelOut, list_model_summaries
from wiltwatch_app.storage import Storage
from wiltwatch_app.training import lifecycle as trainings
from wiltwatch_app.training.comparison import Comparison

router = APIRouter(tags=["models"])

Version = Annotated[str, Path(pattern=r"^[\w.-]{1,64}$", examples=["13f3421d03be"])]


class Models(Page[ModelOut]):
    active: str
    previous: str | None = Field(description="The model that a rollback returns to.")


def _build_model_list(db: Db, storage: Storage) -> Models:
    active, previous = registry.get_active_version(db, storage), registry.get_previous_version(db, storage)
    return Models(items=list_model_summaries(db, storage), next=None, active=active, previous=previous)


@router.get("/models")
def list_models(_caller: Admin, db: Db, context: ContextDep) -> Models:
    """Newest first."""
    return _build_model_list(db, context.storage)


@router.post("/models", status_code=201, openapi_extra={"requestBody": FILE_BODY})
async def add_model(admin: Admin, request: Request, context: ContextDep) -> TrainingOut:
    """The body is a zip of a folder from `wiltwatch train`. The answer is its comparison, which is queued."""
    storage = context.storage
    with storage.create_staging_directory() as staging_directory:
        archive = await stage_body(
            request, storage, staging_directory, "model.zip", model_files.MAX_MODEL_BYTES
        )
        staged_model = await run_in_threadpool(
            model_files.extract_model, storage, archive.path, staging_directory / "model"
        )
        return await run_in_transaction(
            request,
            lambda db: TrainingOut.model_validate(trainings.add_model(db, storage, staged_model, admin)),
        )


@router.get("/models/{version}/files", **build_stream_route_options("application/zip"))
def download_model(_caller: Admin, version: Version, db: Db, context: ContextDep) -> StreamingResponse:
    """A zip that `POST /models` takes, and that `--model` takes once it is unpacked."""
    model_directory = registry.get_model_directory(db, context.storage, version)
    return build_download_response(
        model_files.stream_model_zip(model_directory, version),
        f"wiltwatch-model-{version}.zip",
        "application/zip",
    )


@router.delete("/models/{version}", status_code=204)
def delete_model(_caller: Admin, version: Version, context: ContextDep) -> None:
    registry.delete_version(context, version)


@router.get("/models/{version}/comparison")
def read_comparison(_caller: Admin, version: Version, db: Db, context: ContextDep) -> Comparison:
    """The latest one, in which this model was the candidate."""
    return Comparison.model_validate(registry.get_latest_comparison(db, context.storage, version))


@router.post("/models/{version}/comparison", status_code=202)
def compare_model(admin: Admin, version: Version, db: Db, context: ContextDep) -> TrainingOut:
    """Compare it with the active model, on the areas that are checked now. This needs no torch."""
    return TrainingOut.model_validate(trainings.queue_comparison(db, context.storage, version, admin))


@router.post("/models/{version}/activate")
def activate_model(admin: Admin, version: Version, db: Db, context: ContextDep) -> Models:
    """Workers use it from their next image on. Surveys stay as they are until they are run again."""
    registry.activate_version(db, context.storage, version, admin)
    return _build_model_list(db, context.storage)


@router.post("/models/{version}/rollback", name="roll_back")
def roll_back_model(_caller: Admin, version: Version, db: Db, context: ContextDep) -> Models:
    """Leave this model, which must be the active one, for the one that was active before it."""
    registry.roll_back_version(db, context.storage, version)
    return _build_model_list(db, context.storage)
