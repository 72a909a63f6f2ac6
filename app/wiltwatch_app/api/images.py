"""Routes for image metadata, pixel geolocation, crops and tiles."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query, Response

from wiltwatch_app.api.dependencies import ContextDep, Db, ImageDep, PathId, Station, SurveyDep
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.features import Features
from wiltwatch_app.imagery.locations import Place
from wiltwatch_app.pipeline import schemas as image_schemas
from wiltwatch_app.pipeline.schemas import ImageOut
from wiltwatch_app.tiles import crops, map_tiles
from wiltwatch_app.tiles.derived_files import request_pyramid_on_miss
from wiltwatch_models.core.source import Window

router = APIRouter(tags=["images"])

Pixel = Annotated[int, Query(ge=-(2**30), le=2**30)]
Position = Annotated[float, Query(allow_inf_nan=False, description="In the upright image's pixels.")]
Zoom = Annotated[int, Path(ge=0, le=map_tiles.MAX_ZOOM)]
TileIndex = Annotated[int, Path(ge=0, lt=2**map_tiles.MAX_ZOOM)]


class JpegResponse(Response):
    media_type = "image/jpeg"


class WebPResponse(Response):
    media_type = "image/webp"


# An image's pixels are immutable, and its id is never reused.
_IMMUTABLE_CACHE_HEADERS = {"Cache-Control": "private, max-age=31536000, immutable"}
NOT_MODIFIED_RESPONSES: dict[int | str, dict[str, Any]] = {
    304: {"description": "The copy named in If-None-Match holds."}
}


@router.get("/images/{image_id}")
def get_image(image: ImageDep) -> ImageOut:
    return image_schemas.describe_image(image)


@router.get("/images/{image_id}/locate", name="locate")
def locate_pixel(caller: Station, image_id: PathId, db: Db, x: Position, y: Position) -> Place:
    """Where a pixel lies on the ground. A station may ask about the images that it sent."""
    return image_schemas.locate_pixel(image_schemas.get_visible_image(db, caller, image_id), x, y)


@router.get("/images/{image_id}/crop", response_class=JpegResponse)
def get_crop(
    image: ImageDep,
    context: ContextDep,
    x0: Pixel,
    y0: Pixel,
    x1: Pixel,
    y1: Pixel,
    size: Annotated[int, Query(ge=16, le=2048, description="The most pixels on the longer side.")] = 768,
) -> Response:
    """Any window of the upright image. What lies outside the image is black."""
    if x1 <= x0 or y1 <= y0:
        raise InvalidInputError("window_empty", t"x1 must be more than x0, and y1 more than y0.")
    with request_pyramid_on_miss(context, image):
        return JpegResponse(
            crops.render_crop(context.storage, image, Window(x0, y0, x1, y1), size),
            headers=_IMMUTABLE_CACHE_HEADERS,
        )


@router.get("/images/{image_id}/tiles/{z}/{x}/{y}", response_class=JpegResponse)
def get_image_tile(image: ImageDep, context: ContextDep, z: Zoom, x: TileIndex, y: TileIndex) -> Response:
    """256-pixel tiles of the image itself, from all of it at zoom 0 to full size at its `max_zoom`."""
    with request_pyramid_on_miss(context, image):
        return JpegResponse(
            crops.render_tile(context.storage, image, z, x, y), headers=_IMMUTABLE_CACHE_HEADERS
        )


@router.get(
    "/surveys/{survey_id}/tiles/{z}/{x}/{y}", response_class=WebPResponse, responses=NOT_MODIFIED_RESPONSES
)
def get_map_tile(
    survey: SurveyDep,
    db: Db,
    context: ContextDep,
    z: Zoom,
    x: TileIndex,
    y: TileIndex,
    if_none_match: Annotated[str | None, Header()] = None,
) -> Response:
    """The survey's imagery as XYZ tiles in Web Mercator."""
    tile = map_tiles.Tile(z, x, y)
    layers = map_tiles.list_layers(db, survey.id, tile)
    headers = {"ETag": f'"{map_tiles.compute_tile_version(layers)}"', "Cache-Control": "private, no-cache"}
    if if_none_match == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    rendered_tile = map_tiles.get_map_tile(db, context, tile, layers)
    return WebPResponse(
        rendered_tile.content, headers=headers if rendered_tile.is_complete else {"Cache-Control": "no-store"}
    )


@router.get("/surveys/{survey_id}/footprints")
def get_footprints(survey: SurveyDep, db: Db) -> Features:
    """The ground that each placed image shows, as GeoJSON."""
    return image_schemas.list_footprints(db, survey.id)
