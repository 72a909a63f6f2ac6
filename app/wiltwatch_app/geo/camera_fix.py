"""The camera pose read from a photo's tags or from a position list row."""

import math

from pydantic import BaseModel, ConfigDict

from wiltwatch_app.geo.camera import Attitude
from wiltwatch_app.geo.vertical_datum import VerticalDatum

# Only RTK or PPK gives a position with a smaller error bound.
MAX_RTK_ERROR_M = 1.0
# Two altitudes this close are one measurement, which a position list has copied or refined.
_SAME_ALTITUDE_M = 5.0


class CameraFix(BaseModel):
    """The camera's position and attitude. Fields that were not recorded are None."""

    model_config = ConfigDict(frozen=True)

    lonlat: tuple[float, float] | None = None
    altitude_m: float | None = None
    """Above sea level or the ellipsoid."""
    altitude_datum: VerticalDatum | None = None
    is_rtk_altitude: bool = False
    """Whether `altitude_m` is exact to a metre or two, unlike a barometer's or a plain GPS receiver's."""
    height_m: float | None = None
    """Above the take-off point or the ground."""
    attitude: Attitude | None = None
    gps_error_m: float | None = None

    def apply_overrides(self, overrides: CameraFix) -> CameraFix:
        """Return a copy updated with the non-None fields of `overrides`. `gps_error_m` is always replaced."""
        set_fields = {name: value for name, value in overrides if value is not None}
        altitude_fields = self._merge_altitude_fields(overrides)
        return self.model_copy(update={"gps_error_m": None} | set_fields | altitude_fields)

    def _merge_altitude_fields(self, overrides: CameraFix) -> dict[str, object]:
        """Return the datum and precision of the altitude that results from `overrides`."""
        if overrides.altitude_m is None:
            return {"altitude_datum": self.altitude_datum, "is_rtk_altitude": self.is_rtk_altitude}
        is_same = (
            self.altitude_m is not None and abs(overrides.altitude_m - self.altitude_m) <= _SAME_ALTITUDE_M
        )
        # A list for an RTK photo holds its PPK solution or the same altitude in another datum.
        is_rtk = self.is_rtk_altitude or (overrides.gps_error_m or math.inf) <= MAX_RTK_ERROR_M
        return {
            "altitude_datum": overrides.altitude_datum or (self.altitude_datum if is_same else None),
            "is_rtk_altitude": is_rtk or overrides.is_rtk_altitude,
        }
