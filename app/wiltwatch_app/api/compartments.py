"""Routes for importing compartment boundaries, and for a survey's per-compartment report."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from wiltwatch_app.api.authentication import set_body_limit
from wiltwatch_app.api.dependencies import Db, Reviewer, SurveyDep, run_in_transaction
from wiltwatch_app.api.downloads import FILE_BODY, build_download_response, build_stream_route_options
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.api.query_parameters import NoOptions
from wiltwatch_app.compartments import service as compartments
from wiltwatch_app.compartments.boundaries.layer import MAX_FILE_BYTES
from wiltwatch_app.compartments.boundaries.readers import ReadOptions, read_boundaries
from wiltwatch_app.core.names import normalize_name
from wiltwatch_app.fieldwork.compartment_csv import write_compartment_csv
from wiltwatch_app.fieldwork.report import CompartmentReport, build_compartment_reports
from wiltwatch_app.geo.features import Features
from wiltwatch_models.core.messages import Message

router = APIRouter(tags=["field"])

FileName = Annotated[str, Path(examples=["compartments.zip"])]


class Imported(BaseModel):
    compartments: int
    datum_error_m: float = Field(description="Above 0 for a datum, such as Xian 1980, with no public shift.")
    skipped_features: list[int] = Field(
        [],
        exclude_if=lambda numbers: not numbers,
        description="The 1-based numbers of any features that have no shape.",
    )


@router.put("/compartment-files/{file_name}", openapi_extra={"requestBody": FILE_BODY})
async def import_compartments(
    _caller: Reviewer, file_name: FileName, options: Annotated[ReadOptions, Query()], request: Request
) -> Imported:
    """The body is GeoJSON, a GeoPackage or a zipped Shapefile. It replaces an earlier file of this name."""
    name = normalize_name(file_name, Message("label_file_name", t"The file's name"))
    set_body_limit(request, MAX_FILE_BYTES)
    boundaries = await run_in_threadpool(read_boundaries, name, await request.body(), options)
    await run_in_transaction(
        request,
        lambda db: compartments.save_compartments(
            db, name, boundaries.by_name, boundaries.attributes_by_name
        ),
    )
    return Imported(
        compartments=len(boundaries.by_name),
        datum_error_m=boundaries.datum_error_m,
        skipped_features=boundaries.skipped_features,
    )


@router.get("/compartment-files")
def list_compartment_files(_caller: Reviewer, db: Db) -> Page[compartments.BoundaryFile]:
    return Page(items=compartments.list_boundary_files(db), next=None)


@router.delete("/compartment-files/{file_name}", status_code=204)
def remove_compartments(_caller: Reviewer, file_name: FileName, db: Db) -> None:
    compartments.delete_boundary_file(
        db, normalize_name(file_name, Message("label_file_name", t"The file's name"))
    )


@router.get("/surveys/{survey_id}/compartments", name="report_on_compartments")
def list_compartment_reports(survey: SurveyDep, paging: Paging, db: Db) -> Page[CompartmentReport]:
    page_compartments = compartments.list_compartment_page(db, paging)
    return paging.build_page(
        build_compartment_reports(db, survey.id, page_compartments),
        lambda compartment_report: compartment_report.id,
    )


@router.get("/surveys/{survey_id}/compartments/csv", **build_stream_route_options("text/csv"))
def export_report(survey: SurveyDep, _options: NoOptions, db: Db) -> StreamingResponse:
    reports = build_compartment_reports(db, survey.id, compartments.list_compartments(db))
    table = write_compartment_csv(reports)
    return build_download_response(table, f"{survey.name}-compartments.csv", "text/csv")


@router.get("/surveys/{survey_id}/compartments/geojson", name="outline_compartments")
def get_compartment_outlines(survey: SurveyDep, db: Db) -> Features:
    """The compartments around the survey's images, for its map."""
    return Features(type="FeatureCollection", features=compartments.list_outline_features(db, survey.id))
