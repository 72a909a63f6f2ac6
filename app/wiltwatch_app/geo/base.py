"""The abstract base class of all placements (image georeferences)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from wiltwatch_app.geo.local_frame import FloatArray, LocalFrame, convert_to_points

PositionSource = Literal[
    "geotiff", "world_file", "pose_level_ground", "pose_elevation_model", "pose_measured", "camera_position"
]
# The sources of photos whose height above the ground no tie points or elevation model confirm.
UNCONFIRMED_SOURCES = ("pose_level_ground", "camera_position")
DEM_POSITION_SOURCE = "pose_elevation_model"
CAMERA_SOURCES = ("pose_measured", DEM_POSITION_SOURCE, *UNCONFIRMED_SOURCES)


@dataclass(frozen=True)
class GroundPositions:
    """WGS 84 positions of N pixels. All three (N,) arrays are NaN where a pixel shows no ground."""

    lon: FloatArray
    lat: FloatArray
    accuracy_m: FloatArray
    source: PositionSource

    @property
    def lonlat(self) -> FloatArray:
        return np.column_stack([self.lon, self.lat])


class BasePlacement(BaseModel, ABC):
    """Maps the pixels of an upright image to WGS 84. Its JSON is self-contained: no method opens a file."""

    model_config = ConfigDict(frozen=True)

    width: int
    height: int

    @property
    @abstractmethod
    def source(self) -> PositionSource: ...

    @abstractmethod
    def locate_pixels(self, pixels: ArrayLike) -> GroundPositions:
        """Georeference (N, 2) `pixels` (x, y). The result's `accuracy_m` is an estimated 95% error radius."""

    @abstractmethod
    def project_lonlat(self, lonlat: ArrayLike) -> FloatArray:
        """Return the (N, 2) pixel coordinates of `lonlat`: possibly outside the image, NaN if unknown."""

    def compute_gsd(self, pixels: ArrayLike) -> FloatArray:
        """Return the square root of the ground area of each of `pixels`, in metres, or NaN if unknown."""
        points = convert_to_points(pixels)
        centre = self.locate_pixels([self.width / 2, self.height / 2])
        frame = LocalFrame(float(centre.lon[0]), float(centre.lat[0]))
        origin, right, below = (
            frame.convert_to_metres(self.locate_pixels(points + step).lonlat)
            for step in np.array([(0, 0), (1, 0), (0, 1)])
        )
        return np.asarray(np.abs(np.linalg.det(np.stack([right - origin, below - origin], axis=1))) ** 0.5)

    @property
    def gsd_m(self) -> float | None:
        """The GSD at the image centre in metres per pixel, or None if unknown."""
        gsd_m = float(self.compute_gsd([self.width / 2, self.height / 2])[0])
        return gsd_m if gsd_m > 0 else None

    def transform_to_ground(self, region: shapely.Geometry) -> shapely.Geometry | None:
        """Transform the polygons of `region` from pixels to longitude and latitude, or return None."""
        # Densify first: edges that are straight in the image are curved on the ground.
        densified = shapely.segmentize(region, max(self.width, self.height) / 12)
        transformed = shapely.transform(densified, lambda pixels: self.locate_pixels(pixels).lonlat)
        if transformed.is_empty or np.isnan(shapely.get_coordinates(transformed)).any():
            return None
        valid = shapely.make_valid(transformed, method="structure", keep_collapsed=False)
        return None if valid.is_empty else shapely.orient_polygons(valid)

    def compute_footprint(self) -> shapely.Geometry | None:
        """Return the ground polygon that the image covers, or None if it is unknown."""
        return self.transform_to_ground(shapely.box(0, 0, self.width, self.height))
