"""The union of all placement types, and its deserialization from `Image.placement`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from wiltwatch_app.geo.camera import CameraPlacement, PointPlacement
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.geo.measured_placement import MeasuredPlacement

Placement = MapPlacement | CameraPlacement | MeasuredPlacement | PointPlacement

_PLACEMENT_ADAPTER: TypeAdapter[Placement] = TypeAdapter(Annotated[Placement, Field(discriminator="kind")])


def load_placement(placement_json: Mapping[str, Any] | None) -> Placement | None:
    """Invert `placement.model_dump(mode="json")`. Return None for an image with no position."""
    return None if placement_json is None else _PLACEMENT_ADAPTER.validate_python(placement_json)
