"""The target coordinate system of an export."""

import math
from collections.abc import Sequence
from functools import partial

from wiltwatch_app.exports.rows import TreeRow
from wiltwatch_app.geo.crs import estimate_datum_error_m, get_wgs84_transformer, parse_crs


class Projection:
    def __init__(self, code: str | None) -> None:
        crs = parse_crs(code or "EPSG:4326")
        self.code = crs.to_string()
        self._decimals = 7 if crs.is_geographic else 2
        self.transform = partial(get_wgs84_transformer(self.code).transform, direction="INVERSE")
        """Transforms longitudes and latitudes to eastings and northings."""

    def rounded(self, lon: float, lat: float) -> tuple[float, float]:
        """Return the easting and northing of (`lon`, `lat`), rounded to about 1 cm."""
        east, north = self.transform(lon, lat)
        return round(east, self._decimals), round(north, self._decimals)

    def add_datum_error(self, rows: Sequence[TreeRow]) -> Sequence[TreeRow]:
        """Return `rows` with `accuracy_m` increased by the datum error.

        The error is nonzero for a datum such as Xian 1980, whose transformation to WGS 84 is not public.
        """
        located_row = next((row for row in rows if row.lon is not None), None)
        error_m = (
            estimate_datum_error_m(self.code, *self.transform(located_row.lon, located_row.lat))
            if located_row
            else 0
        )
        if not error_m:
            return rows
        return [
            row._replace(accuracy_m=row.accuracy_m and round(math.hypot(row.accuracy_m, error_m), 2))
            for row in rows
        ]
