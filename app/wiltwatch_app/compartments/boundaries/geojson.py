"""Boundaries in GeoJSON, with the `crs` member that QGIS and ArcGIS still write for projected data."""

import json
import re
from typing import Any, Literal

import numpy as np
import shapely
from pydantic import BaseModel, ValidationError

from wiltwatch_app.compartments.boundaries.layer import Layer, check_feature_count
from wiltwatch_app.core.errors import InvalidInputError

_EPSG_NAME = re.compile(r"EPSG(?::[\d.]*:|:|/0/)(\d+)$", re.IGNORECASE)


class _Crs(BaseModel):
    properties: dict[str, Any]


class _Feature(BaseModel):
    type: Literal["Feature"]
    geometry: dict[str, Any] | None = None
    properties: dict[str, Any] | None = None


class _FeatureCollection(BaseModel):
    features: list[_Feature]
    crs: _Crs | None = None


def read_geojson(content: bytes) -> Layer:
    collection = _parse_collection(content)
    check_feature_count(len(collection.features))
    try:
        texts = [
            None if _is_empty_geometry(item.geometry) else json.dumps(item.geometry)
            for item in collection.features
        ]
        geometries = shapely.from_geojson(np.array(texts, object))
    except shapely.errors.ShapelyError as error:
        raise InvalidInputError("boundary_invalid_geojson", t"A boundary cannot be read ({error}).") from None
    properties = [feature.properties or {} for feature in collection.features]
    column_names = list(dict.fromkeys(name for item in properties for name in item))
    if len(column_names) > 1000:
        raise InvalidInputError("boundaries_too_many_columns", t"It has more than 1,000 columns.")
    return Layer(
        geometries,
        {name: [item.get(name) for item in properties] for name in column_names},
        _get_collection_crs(collection),
    )


def _is_empty_geometry(geometry: dict[str, Any] | None) -> bool:
    members = (geometry or {}).get("coordinates") or (geometry or {}).get("geometries")
    return members in (None, [], [[]], [[[]]])


def _parse_collection(content: bytes) -> _FeatureCollection:
    try:
        document = json.loads(content)
    except UnicodeDecodeError:
        raise InvalidInputError(
            "boundaries_not_utf8", t"It is not a GeoPackage, a zip, or GeoJSON saved as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            "boundaries_invalid_json", t"It is not a GeoPackage, a zip, or valid GeoJSON ({error})."
        ) from None
    if isinstance(document, dict) and document.get("type") == "Feature":
        document = {"features": [document], "crs": document.get("crs")}
    try:
        return _FeatureCollection.model_validate(document)
    except ValidationError:
        raise InvalidInputError(
            "boundaries_not_geojson", t"It is JSON, but not a GeoJSON Feature or FeatureCollection."
        ) from None


def _get_collection_crs(collection: _FeatureCollection) -> str | None:
    name = str(collection.crs.properties.get("name")) if collection.crs else "CRS84"
    if name.endswith("CRS84"):
        return "EPSG:4326"
    epsg_match = _EPSG_NAME.search(name)
    return f"EPSG:{epsg_match[1]}" if epsg_match else None
