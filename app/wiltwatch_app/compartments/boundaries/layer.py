"""Layer selection, result type and limits shared by the three boundary readers."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from wiltwatch_app.core.errors import InvalidInputError, TooLargeError

MAX_FILE_BYTES = 100_000_000
MAX_COMPARTMENTS = 100_000


@dataclass(frozen=True)
class Layer:
    """The features of a file, unmodified. `crs` is WKT, a code such as EPSG:4490, or None if unspecified."""

    geometries: NDArray[np.object_]
    columns: dict[str, Sequence[object]]
    crs: str | None

    def select_features(self, indices: Sequence[int]) -> Layer:
        columns = {name: [values[index] for index in indices] for name, values in self.columns.items()}
        return Layer(self.geometries[list(indices)], dict(columns), self.crs)


def choose_layer(names: Sequence[str], requested_name: str | None) -> str:
    if not names:
        raise InvalidInputError("boundaries_no_layer", t"It holds no layer of polygons.")
    if requested_name is None and len(names) == 1:
        return names[0]
    if requested_name is None or requested_name not in names:
        layer_names = list(names)
        raise InvalidInputError(
            "boundaries_choose_layer", t"Choose the layer that holds the compartments: {layer_names}."
        )
    return requested_name


def check_feature_count(feature_count: int) -> None:
    if feature_count > MAX_COMPARTMENTS:
        raise TooLargeError(
            "boundaries_too_many_features",
            t"It has more than {MAX_COMPARTMENTS:,} features. Split it into several files.",
        )


def parse_wkb_geometries(blobs: Sequence[bytes | None] | NDArray[np.object_]) -> NDArray[np.object_]:
    # Imported on use, to keep it out of an idle server's memory.
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        try:
            return _parse_linear_wkb(blobs)
        except NotImplementedError:
            return _parse_linear_wkb(_linearize_curves(blobs))
    except (shapely.errors.ShapelyError, NotImplementedError, DataLayerError, DataSourceError) as error:
        raise InvalidInputError(
            "boundary_invalid_wkb", t"A boundary cannot be read ({error}). Save it as plain polygons."
        ) from None


def _parse_linear_wkb(blobs: Sequence[bytes | None] | NDArray[np.object_]) -> NDArray[np.object_]:
    return np.asarray(shapely.from_wkb(np.array(blobs, object), on_invalid="fix"), object)


def _linearize_curves(blobs: Sequence[bytes | None] | NDArray[np.object_]) -> NDArray[np.object_]:
    """Convert ArcGIS's MultiSurface and CurvePolygon to polygons. GDAL sees only the geometries."""
    # Imported on use, to keep it out of an idle server's memory.
    import pyogrio.raw

    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        pyogrio.raw.write(
            buffer, np.array(blobs, object), [], [], driver="GPKG", layer="curves", geometry_type="Unknown"
        )
        return np.asarray(pyogrio.raw.read(buffer.getvalue(), force_2d=True)[2], object)
