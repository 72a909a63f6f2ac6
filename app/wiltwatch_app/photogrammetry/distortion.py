"""Brown's lens distortion model."""

import numpy as np

from wiltwatch_app.photogrammetry.scene import Floats


def apply_distortion(plane: Floats, coefficients: Floats) -> Floats:
    """Distort (N, 2) normalised image points. `coefficients` is k1, k2, p1, p2, k3, shaped (5,) or (N, 5)."""
    (x, y), (k1, k2, p1, p2, k3) = plane.T, coefficients.T
    r2 = x * x + y * y
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    return np.column_stack(
        [
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
        ]
    )
