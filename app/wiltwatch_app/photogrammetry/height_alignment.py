"""Camera heights in one vertical datum, from the depth of the ground that neighbouring cameras share."""

import numpy as np
from scipy.sparse import coo_array, eye_array
from scipy.sparse.linalg import spsolve

from wiltwatch_app.photogrammetry.scene import Floats, Indices

# Recorded altitudes only fix the datum, because theirs may change between flights.
RECORDED_HEIGHT_SIGMA_M = 200.0


def align_heights(recorded_m: Floats, pairs: Indices, differences_m: Floats, sigma_m: Floats) -> Floats:
    """Return the (N,) heights that best fit the differences between the (P, 2) `pairs` of cameras.

    `differences_m` is the height of each pair's first camera above its second, with the error `sigma_m`.
    """
    rows = np.repeat(np.arange(len(pairs)), 2)
    design = coo_array(
        (np.outer(1 / sigma_m, [1, -1]).ravel(), (rows, pairs.ravel())), (len(pairs), len(recorded_m))
    )
    normal = design.T @ design + eye_array(len(recorded_m)) / RECORDED_HEIGHT_SIGMA_M**2
    misfit = differences_m / sigma_m - design.tocsr() @ recorded_m
    return np.asarray(recorded_m + spsolve(normal.tocsc(), design.T.tocsr() @ misfit))
