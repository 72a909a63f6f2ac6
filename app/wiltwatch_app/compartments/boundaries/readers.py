"""Conversion of an uploaded boundary file to named polygons in WGS 84."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from pyproj import CRS
from pyproj.exceptions import ProjError

from wiltwatch_app.compartments.attributes import Attributes, build_attributes
from wiltwatch_app.compartments.boundaries import geopackage, shapefile
from wiltwatch_app.compartments.boundaries.geojson import read_geojson
from wiltwatch_app.compartments.boundaries.layer import Layer
from wiltwatch_app.core.errors import InvalidInputError, WiltwatchError
from wiltwatch_app.core.names import normalize_name
from wiltwatch_app.geo.crs import (
    are_degrees_in_projected_crs,
    estimate_datum_error_m,
    get_wgs84_transformer,
    is_in_area_of_use,
    parse_crs,
)
from wiltwatch_models.core.detection import Outline
from wiltwatch_models.core.messages import Message

_NAME_COLUMNS = ("name", "compartment", "名称", "小班名称", "小班号", "小班", "xbh", "xiao_ban", "code")
_POLYGONAL = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
# Not a hyphen or a slash: a spreadsheet would read 3-1 as a date.
_NAME_SEPARATOR = " · "
# A PROJ string, alone or embedded in WKT, can reference files to open, as can a WKT EXTENSION node.
_CODE_OR_WKT = re.compile(r"EPSG:\d+|(?!.*EXTENSION)[A-Z_]+\[[^=]*\]", re.IGNORECASE | re.DOTALL)


class Boundaries(NamedTuple):
    by_name: dict[str, Outline]
    datum_error_m: float
    """Possible common offset in metres, if the file's datum has no public transformation to WGS 84."""
    skipped_features: list[int]
    """The 1-based numbers of the features that have no shape."""
    attributes_by_name: dict[str, Attributes]


class ReadOptions(BaseModel):
    """Each is needed only where the file leaves the matter open, and the error then asks for it."""

    name_column: list[str] = Field([], max_length=10, description="The columns that name a compartment.")
    layer: str | None = Field(None, description="Which of several layers to read.")
    crs: str | None = Field(None, description="Replaces the file's own.", examples=["EPSG:4549"])
    encoding: str | None = Field(None, max_length=40, description="Of a Shapefile.", examples=["GBK"])


def read_boundaries(file_name: str, content: bytes, options: ReadOptions) -> Boundaries:
    """Parse `content` into boundaries. Features with the same name are merged into one compartment."""
    try:
        whole_layer = _read_layer(content, options)
        indices = _find_polygon_indices(whole_layer.geometries)
        layer, numbers = whole_layer.select_features(indices), [index + 1 for index in indices]
        names = _build_feature_names(layer, options.name_column, numbers)
        crs = _resolve_crs(layer, options.crs)
        _check_coordinates(layer.geometries, crs)
        geometries = _transform_to_wgs84(layer.geometries, crs, numbers)
    except WiltwatchError as error:
        raise type(error)("boundaries_not_imported", t"{file_name} was not imported. {error}") from None
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[name].append(index)
    return Boundaries(
        {
            name: geometries[parts[0]] if len(parts) == 1 else shapely.union_all(geometries[parts])
            for name, parts in indices_by_name.items()
        },
        estimate_datum_error_m(crs, *shapely.get_coordinates(layer.geometries[0])[0]),
        sorted({*range(1, len(whole_layer.geometries) + 1)} - {*numbers}),
        {name: build_attributes(layer.columns, parts) for name, parts in indices_by_name.items()},
    )


def _read_layer(content: bytes, options: ReadOptions) -> Layer:
    if content.startswith(geopackage.MAGIC):
        return geopackage.read_geopackage(content, options.layer)
    if content.startswith(shapefile.MAGIC):
        return shapefile.read_shapefile(content, options.layer, options.encoding)
    return read_geojson(content)


def _find_polygon_indices(geometries: NDArray[np.object_]) -> list[int]:
    """Return the indices of the features that have a shape, all of which must be polygons."""
    if not len(geometries):
        raise InvalidInputError("boundaries_no_features", t"It holds no features.")
    has_shape = ~(shapely.is_missing(geometries) | shapely.is_empty(geometries))
    if not has_shape.any():
        raise InvalidInputError("boundaries_no_shapes", t"Feature 1 has no shape, and nor has any other.")
    for index in np.flatnonzero(has_shape & ~np.isin(shapely.get_type_id(geometries), _POLYGONAL))[:1]:
        number, geometry_type = int(index) + 1, geometries[index].geom_type
        raise InvalidInputError(
            "boundary_not_polygon",
            t"Feature {number} is a {geometry_type}, and a compartment must be a polygon.",
        )
    return [int(index) for index in np.flatnonzero(has_shape)]


def _build_feature_names(layer: Layer, name_columns: Sequence[str], numbers: Sequence[int]) -> list[str]:
    if not layer.columns:
        return [str(number) for number in numbers]
    available_columns = list(layer.columns)
    if unknown_columns := [column for column in name_columns if column not in layer.columns]:
        raise InvalidInputError(
            "boundaries_unknown_column",
            t"It has no column {unknown_columns[0]}. Its columns are: {available_columns}.",
        )
    columns = name_columns or _infer_name_column(layer)
    if not columns:
        raise InvalidInputError(
            "boundaries_choose_columns",
            t"Choose the columns that name a compartment, from: {available_columns}.",
        )
    rows = zip(*(map(_format_value, layer.columns[column]) for column in columns), strict=True)
    return [
        normalize_name(
            _NAME_SEPARATOR.join(filter(None, row)),
            Message("boundary_name_label", t"The name of feature {number}"),
        )
        for number, row in zip(numbers, rows, strict=True)
    ]


def _infer_name_column(layer: Layer) -> list[str]:
    """Return a one-element list of the column that names the features, or [] if there is none.

    Numbers such as 小班号 restart in each parent unit, so a column with duplicate values is never inferred.
    """
    by_lower_case = {column.lower(): column for column in layer.columns}
    known_columns = [by_lower_case[name] for name in _NAME_COLUMNS if name in by_lower_case]
    for column in list(layer.columns) if len(layer.columns) == 1 else known_columns:
        if len(set(map(_format_value, layer.columns[column])) - {""}) == len(layer.geometries):
            return [column]
    return []


def _format_value(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _resolve_crs(layer: Layer, crs_override: str | None) -> str:
    if crs_override:
        return parse_crs(crs_override).to_string()
    if layer.crs is None:
        raise InvalidInputError(
            "boundaries_no_crs", t"It does not state its coordinate system. Give its EPSG code."
        )
    try:
        if not _CODE_OR_WKT.fullmatch(layer.crs):
            raise ProjError("it is neither a code nor plain WKT")
        get_wgs84_transformer(layer.crs)
    except ProjError:
        raise InvalidInputError(
            "boundaries_unusable_crs", t"Its coordinate system cannot be used. Give its EPSG code."
        ) from None
    return layer.crs


def _check_coordinates(geometries: NDArray[np.object_], crs: str) -> None:
    """Raise `InvalidInputError` unless all of `geometries` lie in or near the area of use of `crs`."""
    coordinates, crs_name = shapely.get_coordinates(geometries), CRS(crs).name
    extreme_points = coordinates[[*coordinates.argmin(axis=0), *coordinates.argmax(axis=0)]]
    if _are_points_in_area_of_use(extreme_points, crs):
        return
    if _are_points_in_area_of_use(extreme_points[:, ::-1], crs):
        raise InvalidInputError(
            "boundaries_axis_order",
            t"Its axis order is swapped: in {crs_name}, its coordinates fit only if north comes first. "
            t"Swap X and Y in a GIS, so that east comes first.",
        )
    raise InvalidInputError(
        "boundaries_outside_crs",
        t"Its coordinates are not possible in {crs_name}, east first. Give the right EPSG code.",
    )


def _are_points_in_area_of_use(points: NDArray[np.float64], crs: str) -> bool:
    lonlats = (get_wgs84_transformer(crs).transform(x, y) for x, y in points.tolist())
    return not are_degrees_in_projected_crs(crs, points) and all(
        abs(lon) <= 180 and is_in_area_of_use(crs, lon, lat) for lon, lat in lonlats
    )


def _transform_to_wgs84(
    geometries: NDArray[np.object_], crs: str, numbers: Sequence[int]
) -> NDArray[np.object_]:
    transformed = shapely.transform(geometries, get_wgs84_transformer(crs).transform, interleaved=False)
    # Digitised boundaries often self-intersect, and areas and unions require valid polygons.
    repaired = shapely.make_valid(transformed, method="structure", keep_collapsed=False)
    for i in np.flatnonzero(~(shapely.area(repaired) > 0))[:1]:
        number = numbers[int(i)]
        raise InvalidInputError("boundary_no_area", t"Feature {number} has no area.")
    return np.asarray(repaired, object)
