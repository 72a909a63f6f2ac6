"""Selection of a sparse set of frame pairs that connects a whole survey."""

import numpy as np
import shapely
from scipy.spatial import KDTree

from wiltwatch_app.photogrammetry.scene import MAX_DAYS_APART, Frames, Indices

SECTOR_COUNT = 6
MAX_NEIGHBOURS = 64
MIN_OVERLAP = 0.1


def select_neighbour_pairs(frames: Frames) -> Indices:
    """Pair each frame with its nearest overlapping frame in each sector. Returns (P, 2) indices, north to
    south.

    A photo overlaps dozens of others, and the nearest are all on its own flight line. Using every sector
    connects the flight lines while keeping the cost per photo constant.
    """
    if len(frames) < 2:
        return np.empty((0, 2), np.intp)
    centres = shapely.get_coordinates(shapely.centroid(frames.footprint))
    neighbour_count = min(MAX_NEIGHBOURS, len(frames))
    a = np.repeat(np.arange(len(frames)), neighbour_count)
    b = KDTree(centres).query(centres, neighbour_count)[1].ravel()
    is_compatible = (frames.image[a] != frames.image[b]) & ~(
        np.abs(frames.day[a] - frames.day[b]) > MAX_DAYS_APART
    )
    a, b = a[is_compatible], b[is_compatible]

    east, north = (centres[b] - centres[a]).T
    sector = np.floor(np.arctan2(north, east) / (2 * np.pi) * SECTOR_COUNT).astype(np.intp) % SECTOR_COUNT
    # The query lists neighbours nearest first, and `unique` reports first occurrences.
    first_indices = np.unique(a * SECTOR_COUNT + sector, return_index=True)[1]
    pairs = np.unique(np.sort(np.column_stack([a[first_indices], b[first_indices]]), axis=1), axis=0)

    footprints = frames.footprint[pairs]
    overlap_area = shapely.area(shapely.intersection(footprints[:, 0], footprints[:, 1]))
    pairs = pairs[overlap_area > MIN_OVERLAP * shapely.area(footprints).min(axis=1)]
    return np.asarray(pairs[np.argsort(-centres[pairs, 1].mean(axis=1), kind="stable")], np.intp)
