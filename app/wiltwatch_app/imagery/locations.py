"""Converts pixel coordinates to WGS 84 locations with their accuracy."""

import math

from pydantic import BaseModel, Field

from wiltwatch_app.geo.base import PositionSource
from wiltwatch_app.geo.placement import Placement


class Place(BaseModel):
    """All null where the image has no position, or the pixel does not show the ground."""

    lon: float | None = Field(default=None, examples=[120.6214])
    lat: float | None = Field(default=None, examples=[36.1893])
    accuracy_m: float | None = Field(
        default=None, description="A radius meant to hold 95% of true places.", examples=[4.5]
    )
    position_source: PositionSource | None = None


def georeference_pixels(placement: Placement | None, pixels: list[tuple[float, float]]) -> list[Place]:
    if placement is None or not pixels:
        return [Place() for _ in pixels]
    positions = placement.locate_pixels(pixels)
    return [
        Place()
        if math.isnan(lon)
        else Place(
            lon=round(lon, 8),
            lat=round(lat, 8),
            accuracy_m=round(accuracy_m, 1),
            position_source=positions.source,
        )
        for lon, lat, accuracy_m in zip(positions.lon, positions.lat, positions.accuracy_m, strict=True)
    ]
