"""Trees as a GeoPackage or a zipped Shapefile, in a requested coordinate system.

Neither format can be written sequentially, so each is built in a temporary directory and then streamed.
"""

import errno
import os
import sqlite3
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_type_hints

import numpy as np
import shapely
from numpy.typing import NDArray

from wiltwatch_app.core.errors import DiskFullError
from wiltwatch_app.exports.projection import Projection
from wiltwatch_app.exports.rows import Batch, Batches, TreeRow

# ArcGIS and older QGIS warn about, or reject, later versions of the format.
GEOPACKAGE_OPTIONS = {"VERSION": "1.2"}

_LAYER_NAME = "trees"
_CHUNK_BYTES = 1 << 20
_DTYPES = {int: np.int64, bool: np.bool_, float | None: np.float64}
_COLUMN_TYPES = {name: _DTYPES.get(hint, object) for name, hint in get_type_hints(TreeRow).items()}

# A Shapefile's table allows 10 characters in a column's name and 254 bytes in a value.
_DBF_NAMES = {
    "crown_area_m2": "crown_m2",
    "position_source": "pos_source",
    "predicted_stage": "pred_stage",
    "ground_check": "ground_chk",
    "compartment": "compartmnt",
}
_DBF_TEXT_BYTES = 254


def write_geopackage(batches: Batches, projection: Projection) -> Iterator[bytes]:
    def build_file(directory: Path) -> Path:
        path = directory / f"{_LAYER_NAME}.gpkg"
        _write_layer(path, batches, projection, list(TreeRow._fields), dataset_options=GEOPACKAGE_OPTIONS)
        return path

    return stream_temporary_file(build_file)


def write_shapefile(batches: Batches, projection: Projection) -> Iterator[bytes]:
    def build_file(directory: Path) -> Path:
        columns = [_DBF_NAMES.get(name, name) for name in TreeRow._fields]
        layer_path, path = directory / f"{_LAYER_NAME}.shp", directory / f"{_LAYER_NAME}.zip"
        _write_layer(layer_path, map(_truncate_dbf_text, batches), projection, columns, encoding="UTF-8")
        parts = sorted(directory.iterdir())
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for part in parts:
                archive.write(part, part.name)
        return path

    return stream_temporary_file(build_file)


def stream_temporary_file(build_file: Callable[[Path], Path]) -> Iterator[bytes]:
    """Call `build_file` with a temporary directory, and return an iterator over the file that it returns.

    The file is built before this function returns, so that a failure precedes the response's status line.
    """
    # Imported on use, to keep it out of an idle server's memory.
    from pyogrio.errors import DataLayerError, DataSourceError

    with ExitStack() as exit_stack:
        try:
            path = build_file(Path(exit_stack.enter_context(TemporaryDirectory())))
        except (OSError, sqlite3.OperationalError, DataLayerError, DataSourceError) as error:
            cause = str(error)
            raise DiskFullError(
                "export_disk_full",
                t"The export could not be written to the server's temporary directory ({cause}). Free some "
                t"space there, or set TMPDIR to a larger disk.",
            ) from error
        return _read_chunks(path, exit_stack.pop_all())


def _write_layer(
    path: Path, batches: Batches, projection: Projection, columns: list[str], **options: object
) -> None:
    # Imported on use, to keep it out of an idle server's memory.
    import pyogrio.raw

    row_count = 0
    for batch in batches:
        row_count += len(batch.rows)
        rows = projection.add_datum_error(batch.rows)
        values: dict[str, NDArray[Any]] = {
            name: np.array([row[i] for row in rows], dtype)
            for i, (name, dtype) in enumerate(_COLUMN_TYPES.items())
        }
        geometries = shapely.transform(
            _build_geometries(batch, values), projection.transform, interleaved=False
        )
        pyogrio.raw.write(
            path,
            shapely.to_wkb(geometries),
            list(values.values()),
            columns,
            layer=_LAYER_NAME,
            geometry_type="Point" if batch.outlines is None else "MultiPolygon",
            promote_to_multi=batch.outlines is not None,
            crs=projection.code,
            append=path.exists(),
            **options,
        )
    # GDAL only logs some failed writes. A truncated layer lacks its last feature or its columns.
    _, _, last_geometries, last_values = pyogrio.raw.read(path, skip_features=max(row_count - 1, 0))
    if (len(last_geometries), len(last_values)) != (min(row_count, 1), len(columns)):
        raise OSError(errno.EIO, os.strerror(errno.EIO))


def _build_geometries(batch: Batch, values: dict[str, NDArray[Any]]) -> NDArray[np.object_]:
    if batch.outlines is not None:
        return np.array(batch.outlines, object)
    return np.where(np.isnan(values["lon"]), np.array(None), shapely.points(values["lon"], values["lat"]))


def _truncate_dbf_text(batch: Batch) -> Batch:
    def truncate_text(text: str | None) -> str | None:
        return text and text.encode()[:_DBF_TEXT_BYTES].decode(errors="ignore")

    # The last three columns contain user-supplied text.
    return batch._replace(
        rows=[TreeRow._make((*row[:-3], *map(truncate_text, row[-3:]))) for row in batch.rows]
    )


def _read_chunks(path: Path, cleanup: ExitStack) -> Iterator[bytes]:
    with cleanup, path.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")
