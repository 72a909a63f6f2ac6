"""Images, their pixels' places and their footprints, as the API gives them."""

from datetime import datetime
from typing import Any

import shapely
from pydantic import ConfigDict, Field
from shapely.geometry import shape
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import InvalidInputError, make_not_found_error
from wiltwatch_app.core.message_schemas import ErrorReport, NoteReport
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Job, JobFile, Status
from wiltwatch_app.geo.base import PositionSource
from wiltwatch_app.geo.features import Feature, Features
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.imagery.locations import Place, georeference_pixels
from wiltwatch_app.tiles.crops import compute_max_zoom
from wiltwatch_app.tiles.derived_files import require_inspected_image

# About one metre: footprints are only displayed, and a survey may have thousands.
_OUTLINE_TOLERANCE_DEGREES = 1e-5


class ImageOut(NoteReport, ErrorReport):
    model_config = ConfigDict(from_attributes=True)

    id: int = Field(examples=[31])
    survey_id: int = Field(examples=[2])
    name: str = Field(examples=["DJI_0412.JPG"])
    status: Status
    width: int = Field(description="Upright, and 0 until the image has been read.", examples=[5472])
    height: int = Field(examples=[3648])
    gsd_m: float | None = Field(examples=[0.05])
    gsd_source: str | None = Field(examples=["camera_height"])
    position_source: PositionSource | None
    taken_at: datetime | None
    footprint: dict[str, Any] | None = Field(description="GeoJSON of the ground that it shows.")
    max_zoom: int = Field(default=0, description="The zoom of its tiles at full size.", examples=[5])


def get_visible_image(db: Session, caller: Account, image_id: int) -> Image:
    uploaded_files = (
        select(JobFile.id).join(Job).where(JobFile.image_id == image_id, Job.account_id == caller.id)
    )
    if caller.role == Role.STATION and db.scalar(uploaded_files.limit(1)) is None:
        raise make_not_found_error("image", image_id)
    return get_row(db, Image, image_id)


def describe_image(image: Image) -> ImageOut:
    return ImageOut.model_validate(image).model_copy(update={"max_zoom": compute_max_zoom(image)})


def locate_pixel(image: Image, x: float, y: float) -> Place:
    require_inspected_image(image)
    if not (0 <= x <= image.width and 0 <= y <= image.height):
        raise InvalidInputError(
            "pixel_outside_image",
            t"{x:g}, {y:g} is outside {image.name}, which is {image.width} x {image.height}.",
        )
    return georeference_pixels(load_placement(image.placement), [(x, y)])[0]


def list_footprints(db: Session, survey_id: int) -> Features:
    property_columns = (Image.id, Image.name, Image.status, Image.position_source)
    rows = db.execute(
        select(Image.footprint, *property_columns)
        .where(Image.survey_id == survey_id, Image.west.is_not(None))
        .order_by(Image.id)
    ).all()
    outlines = shapely.simplify([shape(row.footprint) for row in rows], _OUTLINE_TOLERANCE_DEGREES)
    features = [
        Feature(
            type="Feature",
            geometry=outline,
            properties={column.key: getattr(row, column.key) for column in property_columns},
        )
        for row, outline in zip(rows, shapely.transform(outlines, lambda xy: xy.round(7)), strict=True)
    ]
    bbox = tuple(shapely.total_bounds(outlines)) if rows else None
    return Features(type="FeatureCollection", features=features, bbox=bbox)
