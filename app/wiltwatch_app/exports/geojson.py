"""Trees as a GeoJSON FeatureCollection (RFC 7946)."""

from collections.abc import Iterator

import shapely
from pydantic_core import to_json

from wiltwatch_app.exports.rows import Batch, Batches


def write_geojson(batches: Batches) -> Iterator[bytes]:
    yield b'{"type":"FeatureCollection","features":['
    separator = b"\n"
    for batch in batches:
        if batch.rows:
            yield separator + b",\n".join(
                b'{"type":"Feature","id":%b,"geometry":%b,"properties":%b}'
                % (to_json(row.id), geometry, to_json(row._asdict()))
                for row, geometry in zip(batch.rows, _encode_geometries(batch), strict=True)
            )
            separator = b",\n"
    yield b"\n]}\n"


def _encode_geometries(batch: Batch) -> list[bytes]:
    if batch.outlines is None:
        return [
            b"null" if row.lon is None else b'{"type":"Point","coordinates":[%r,%r]}' % (row.lon, row.lat)
            for row in batch.rows
        ]
    # RFC 7946 requires anticlockwise exterior rings, and mapping image rows to latitudes reverses the
    # orientation.
    return [(text or "null").encode() for text in shapely.to_geojson(shapely.orient_polygons(batch.outlines))]
