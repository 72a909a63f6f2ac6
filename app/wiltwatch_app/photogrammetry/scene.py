"""Frames and rays of a survey, in metres east, north and up from an origin near its centre."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

MAX_DAYS_APART = 30.0
# 95% of a circular two-dimensional Gaussian error lies within this many sigmas.
SIGMAS_95 = 2.45
SIZE_SIGMA = 0.15
SIZE_OUTLIER_FRACTION = 0.05


@dataclass(frozen=True)
class Frames:
    """F image regions, each with one rigid pose error: a photo, or one grid cell of a mosaic."""

    image: Indices  # (F,) image index, the same for all cells of a mosaic
    day: Floats  # (F,) capture time in days since the epoch, NaN if unknown
    footprint: NDArray[np.object_]  # (F,) shapely polygons
    coverage: NDArray[np.object_]  # (F,) the footprint of the frame's whole image
    pose_sigma: Floats  # (F, 6) translation in metres, then rotation in radians: east, north, up
    relief_m: Floats  # (F,) sigma of crown height about the assumed ground

    def __len__(self) -> int:
        return len(self.image)


@dataclass(frozen=True)
class Rays:
    """N lines of sight computed from the metadata. A mosaic's rays are vertical."""

    frame: Indices  # (N,)
    origin: Floats  # (N, 3) the camera position
    ground: Floats  # (N, 3) where the ray meets the assumed ground
    sigma_m: Floats  # (N,) sigma of the ray's distance from the crown centre, given an exact pose
    radius_m: Floats  # (N,) crown radius at the assumed ground height
    is_complete: Flags  # (N,) whether the crown is entirely inside the frame

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, indices: Indices | Flags | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[indices] for field in fields(self)})

    @classmethod
    def concatenate_rays(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def slope(self) -> Floats:
        """(N, 2) displacement of each ray, in metres east and north per metre of height."""
        direction = self.origin - self.ground
        return direction[:, :2] / direction[:, 2:]

    @property
    def horizontal_projection(self) -> Floats:
        """(N, 2, 3) matrices that project an offset along each ray onto the horizontal plane."""
        identity = np.broadcast_to(np.eye(2), (len(self), 2, 2))
        return np.concatenate([identity, -self.slope[:, :, None]], axis=2)

    def compute_residuals(self, points: Floats) -> Floats:
        """Return the (N, 2) offset east and north of each ray from its point, at the point's height."""
        return self.ground[:, :2] + self.slope * (points[:, 2:] - self.ground[:, 2:]) - points[:, :2]

    def compute_log_radius(self, points: Floats) -> Floats:
        """Return the (N,) log radius of each crown if located at its point, or NaN if truncated."""
        depth_ratio = (self.origin[:, 2] - points[:, 2]) / (self.origin[:, 2] - self.ground[:, 2])
        scale = np.where(self.slope.any(axis=1), np.maximum(depth_ratio, 0.1), 1)
        return np.log(np.where(self.is_complete, self.radius_m * scale, np.nan))

    def compute_pose_jacobian(self, points: Floats) -> Floats:
        """Return the (N, 2, 6) Jacobian of `compute_residuals` with respect to the six pose errors."""
        projection = self.horizontal_projection
        lever_arm = points - self.origin
        return np.concatenate([projection, np.cross(lever_arm[:, None, :], projection)], axis=2)


# Tie points of two frames: row i of both is the same image feature.
Ties = tuple[Rays, Rays]


def compute_size_similarity(log_ratio: Floats) -> Floats:
    """Return the similarity of two crown sizes from their `log_ratio`, between `SIZE_OUTLIER_FRACTION` and 1.

    The lower bound allows for a detector that boxes only part of a crown.
    """
    likelihood = np.exp(-0.5 * (np.nan_to_num(log_ratio) / SIZE_SIGMA) ** 2)
    return SIZE_OUTLIER_FRACTION + (1 - SIZE_OUTLIER_FRACTION) * likelihood


def sum_by_group(group: Indices, values: Floats, group_count: int) -> Floats:
    """Return the sum of the rows of `values` in each of `group_count` groups."""
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    sums = np.stack([np.bincount(group, column, group_count) for column in columns], axis=1)
    return sums.astype(np.float64).reshape(group_count, *values.shape[1:])


def split_indices_by_group(group: Indices, group_count: int) -> list[Indices]:
    """Return the row indices of each of `group_count` groups."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.cumsum(np.bincount(group, minlength=group_count))[:-1])


def renumber_labels(labels: Indices) -> Indices:
    """Return the same grouping with consecutive labels from 0."""
    return np.unique(labels, return_inverse=True)[1]
