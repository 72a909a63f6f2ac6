"""Routes that export a survey's trees and labels as files."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from wiltwatch_app.api.dependencies import ContextDep, Db, SurveyDep
from wiltwatch_app.api.downloads import build_download_response, build_stream_route_options
from wiltwatch_app.api.query_parameters import ExactFilter, NoOptions
from wiltwatch_app.exports.crew_sheet import CrewCounts, count_crew_trees
from wiltwatch_app.exports.geojson import write_geojson
from wiltwatch_app.exports.gis import write_geopackage, write_shapefile
from wiltwatch_app.exports.projection import Projection
from wiltwatch_app.exports.queries import (
    build_export_filter,
    build_waypoint_filter,
    iter_tree_batches,
    list_unlocated_numbers,
)
from wiltwatch_app.exports.spreadsheet import write_csv
from wiltwatch_app.exports.waypoints import write_gpx, write_kml
from wiltwatch_app.labels.exports.archive import write_voc

router = APIRouter(prefix="/surveys/{survey_id}/exports", tags=["exports"])

CSV = "text/csv"
GEOJSON = "application/geo+json"
GEOPACKAGE = "application/geopackage+sqlite3"
GPX = "application/gpx+xml"
KML = "application/vnd.google-earth.kml+xml"
ZIP = "application/zip"


class ShapeOptions(ExactFilter):
    geometry: Literal["point", "outline"] = "point"


class TableOptions(ExactFilter):
    crs: str | None = Field(None, description="A code. WGS 84 if left out.", examples=["EPSG:4490"])


class LayerOptions(ShapeOptions, TableOptions):
    pass


@router.get("/geojson", **build_stream_route_options(GEOJSON))
def export_geojson(
    survey: SurveyDep, options: Annotated[ShapeOptions, Query()], db: Db, context: ContextDep
) -> StreamingResponse:
    """RFC 7946, so always in WGS 84. Rejected trees are left out unless `status` names them."""
    trees = iter_tree_batches(
        context.database, build_export_filter(db, survey.id, options), options.geometry == "outline"
    )
    return build_download_response(write_geojson(trees), f"{survey.name}.geojson", GEOJSON)


@router.get("/gpkg", **build_stream_route_options(GEOPACKAGE))
def export_geopackage(
    survey: SurveyDep, options: Annotated[LayerOptions, Query()], db: Db, context: ContextDep
) -> StreamingResponse:
    trees = iter_tree_batches(
        context.database, build_export_filter(db, survey.id, options), options.geometry == "outline"
    )
    return build_download_response(
        write_geopackage(trees, Projection(options.crs)), f"{survey.name}.gpkg", GEOPACKAGE
    )


@router.get("/shapefile", **build_stream_route_options(ZIP))
def export_shapefile(
    survey: SurveyDep, options: Annotated[LayerOptions, Query()], db: Db, context: ContextDep
) -> StreamingResponse:
    trees = iter_tree_batches(
        context.database, build_export_filter(db, survey.id, options), options.geometry == "outline"
    )
    return build_download_response(
        write_shapefile(trees, Projection(options.crs)), f"{survey.name}-shapefile.zip", ZIP
    )


@router.get("/csv", **build_stream_route_options(CSV))
def export_csv(
    survey: SurveyDep, options: Annotated[TableOptions, Query()], db: Db, context: ContextDep
) -> StreamingResponse:
    trees = iter_tree_batches(context.database, build_export_filter(db, survey.id, options))
    return build_download_response(
        write_csv(trees, Projection(options.crs) if options.crs else None), f"{survey.name}.csv", CSV
    )


@router.get("/kml", **build_stream_route_options(KML))
def export_kml(
    survey: SurveyDep, tree_filter: Annotated[ExactFilter, Query()], db: Db, context: ContextDep
) -> StreamingResponse:
    """Confirmed trees that are not felled, gone or ruled out, unless the filter says otherwise."""
    trees = iter_tree_batches(context.database, build_waypoint_filter(db, survey.id, tree_filter))
    return build_download_response(write_kml(trees, survey.name), f"{survey.name}.kml", KML)


@router.get("/gpx", **build_stream_route_options(GPX))
def export_gpx(
    survey: SurveyDep, tree_filter: Annotated[ExactFilter, Query()], db: Db, context: ContextDep
) -> StreamingResponse:
    """Confirmed trees that are not felled, gone or ruled out, unless the filter says otherwise."""
    clauses = build_waypoint_filter(db, survey.id, tree_filter)
    chunks = write_gpx(
        iter_tree_batches(context.database, clauses), survey.name, list_unlocated_numbers(db, clauses)
    )
    return build_download_response(chunks, f"{survey.name}.gpx", GPX)


@router.get("/crew-counts")
def get_crew_counts(survey: SurveyDep, tree_filter: Annotated[ExactFilter, Query()], db: Db) -> CrewCounts:
    """How many trees the crew sheet, KML and GPX hold with this filter."""
    return count_crew_trees(db, survey.id, tree_filter)


@router.get("/voc", **build_stream_route_options(ZIP))
def export_voc(survey: SurveyDep, _options: NoOptions, context: ContextDep) -> StreamingResponse:
    """Tiles of the decided trees and checked areas, with boxes and masks, for training."""
    return build_download_response(write_voc(context, survey.id), f"{survey.name}-voc.zip", ZIP)
