"""The GeoJSON types of responses and output files. A `geometry` may be given as a shapely geometry."""

from typing import Any

import geojson_pydantic
from geojson_pydantic.geometries import Geometry


class Feature(geojson_pydantic.Feature[Geometry, dict[str, Any]]):
    """A GeoJSON Feature."""


class Features(geojson_pydantic.FeatureCollection[Feature]):
    """A GeoJSON FeatureCollection."""
