"""The suspicion of a plot: roughly, how many missed trees the evidence in it suggests."""

import numpy as np
import shapely

from wiltwatch_app.audits.crowns import ImageCrowns
from wiltwatch_app.audits.partition import Geometries
from wiltwatch_app.db.trees import TreeStatus
from wiltwatch_app.ranking.evidence import CandidateEvidence
from wiltwatch_models.core.boxes import Floats, compute_box_centers

# These three were chosen on training and validation images.
_COLOUR_WEIGHT = 0.5
_HALF_WEIGHT_CONTRAST = 0.06
_CANDIDATE_WEIGHT = 0.3
# The disease spreads to neighbours, so a confirmed tree is weak evidence of another.
_CONFIRMED_WEIGHT = 0.02


def compute_suspicions(
    regions: Geometries, anomalies: Floats, candidates: CandidateEvidence | None, known: ImageCrowns
) -> Floats:
    """Return the suspicion of each of an image's plot `regions`.

    `anomalies` is the result of `find_colour_anomalies`. Evidence on a `known` crown is explained by it.
    """
    cubed_contrasts = anomalies[:, 2] ** 3
    points = anomalies[:, :2]
    weights = _COLOUR_WEIGHT * cubed_contrasts / (cubed_contrasts + _HALF_WEIGHT_CONTRAST**3)
    if candidates:
        points = np.concatenate([points, compute_box_centers(candidates.boxes)])
        weights = np.concatenate([weights, _CANDIDATE_WEIGHT * candidates.probabilities])
    known_index = shapely.STRtree(shapely.box(*known.boxes.T))
    explained_indices, _ = known_index.query(shapely.points(points))
    weights[explained_indices] = 0
    is_confirmed = np.array([crown.status is TreeStatus.CONFIRMED for crown in known.crowns], bool)
    points = np.concatenate([points, compute_box_centers(known.boxes)])
    weights = np.concatenate([weights, _CONFIRMED_WEIGHT * is_confirmed])
    point_indices, region_indices = shapely.STRtree(regions).query(shapely.points(points), "intersects")
    return np.bincount(region_indices, weights[point_indices], len(regions)).astype(float)
