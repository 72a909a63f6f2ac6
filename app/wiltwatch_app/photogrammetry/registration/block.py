"""The inputs and the state of a block adjustment."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from wiltwatch_app.photogrammetry.scene import Flags, Floats, Indices

POSE_SIZE = 6  # position, then rotation about east, north and up
LENS_SIZE = 4  # relative focal length, principal point x and y, then k1


@dataclass(frozen=True)
class BlockPriors:
    """What the metadata states about N cameras and their L lenses."""

    position: Floats  # (N, 3)
    rotation: Floats  # (N, 3, 3) from camera axes to east, north, up
    pose_sigma: Floats  # (N, 6) the error that is independent between photos
    flight: Indices  # (N,)
    flight_sigma: Floats  # (N, 6) the error that is common to the photos of one flight
    lens: Indices  # (N,)
    distortion: Floats  # (L, 5) k1, k2, p1, p2, k3
    lens_sigma: Floats  # (L, 4)
    image_sigma: Floats  # (N,) of a tie point, in normalised image coordinates

    def __len__(self) -> int:
        return len(self.position)


@dataclass(frozen=True)
class Observations:
    """M appearances of tie points. A track holds the appearances of one tie point."""

    camera: Indices  # (M,)
    track: Indices  # (M,)
    image_point: Floats  # (M, 2) normalised, with lens distortion
    direction: Floats  # (M, 3) in camera axes, without lens distortion

    def __len__(self) -> int:
        return len(self.camera)

    def __getitem__(self, indices: Indices | Flags) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[indices] for field in fields(self)})


@dataclass(frozen=True)
class BlockState:
    position: Floats  # (N, 3)
    rotation: Floats  # (N, 3, 3)
    lens_correction: Floats  # (L, 4)


def compute_flight_medians(values: Floats, flight: Indices) -> Floats:
    """Return, for each row of `values`, the median of the rows that have the same `flight`."""
    medians = np.empty_like(values)
    for index in np.unique(flight):
        medians[flight == index] = np.median(values[flight == index], axis=0)
    return medians
