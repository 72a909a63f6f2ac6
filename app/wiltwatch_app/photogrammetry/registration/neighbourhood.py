"""Selection of the photos in a block, and of the pairs to match, from GPS positions alone.

Footprints are not used, because they depend on the height that registration measures.
"""

import numpy as np
from scipy.spatial.distance import cdist

from wiltwatch_app.photogrammetry.scene import Floats, Indices

BLOCK_SIZE = 20
MAX_BLOCK_RADIUS_M = 400.0
NEAREST_PAIR_COUNT = 4


def select_block(offsets_m: Floats) -> tuple[Indices, float]:
    """Select the block around one photo, given the (N, 2) `offsets_m` of the candidates from that photo.

    Returns the ascending indices of the members, and the radius within which a new photo changes the block.
    """
    distance_m = np.linalg.norm(offsets_m, axis=1)
    nearest = np.argsort(distance_m, kind="stable")[:BLOCK_SIZE]
    members = nearest[distance_m[nearest] <= MAX_BLOCK_RADIUS_M]
    radius_m = float(distance_m[members[-1]]) if len(members) == BLOCK_SIZE else MAX_BLOCK_RADIUS_M
    return np.sort(members), radius_m


def select_block_pairs(positions_m: Floats) -> Indices:
    """Return the (P, 2) pairs to match among cameras at (N, 2) `positions_m`, with the lower index first.

    These are each camera's nearest neighbours, which lie on its own flight line, and the edges of the Gabriel
    graph, which connect the lines. Both depend on nearby cameras only, so overlapping blocks share pairs.
    """
    squared_m = cdist(positions_m, positions_m, "sqeuclidean")
    is_pair = (squared_m[:, None, :] + squared_m[None, :, :]).min(axis=2) >= squared_m
    nearest = np.argsort(squared_m, axis=1, kind="stable")[:, : NEAREST_PAIR_COUNT + 1]
    np.put_along_axis(is_pair, nearest, True, axis=1)
    return np.argwhere(np.triu(is_pair | is_pair.T, 1))
