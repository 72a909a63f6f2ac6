"""Links a simulated flight, and scores the result against its ground truth."""

from dataclasses import dataclass

import numpy as np

from testing.flight_images import render_flight_images
from testing.flight_simulation import TAKE_OFF_FRAME, Flight, LinkingScore, score_linking
from testing.linking_runner import LinkResult, link_images
from wiltwatch_app.context import AppContext
from wiltwatch_app.photogrammetry.scene import Floats


@dataclass(frozen=True)
class LinkingEvaluation:
    score: LinkingScore
    error_m: Floats  # per tree
    accuracy_m: Floats
    link_result: LinkResult


def link_flight(context: AppContext, flight: Flight, features: bool = False) -> LinkingEvaluation:
    images = render_flight_images(flight, seed=0) if features else [None] * len(flight.photos)
    link_result = link_images(
        context,
        ((photo.placement, photo.boxes, pixels) for photo, pixels in zip(flight.photos, images, strict=True)),
    )
    true_tree_indices = np.concatenate([photo.tree_indices for photo in flight.photos])
    true_positive_indices = np.flatnonzero(true_tree_indices >= 0)
    first_indices = true_positive_indices[
        np.unique(link_result.tree_ids[true_positive_indices], return_index=True)[1]
    ]
    error_m = np.linalg.norm(
        TAKE_OFF_FRAME.convert_to_metres(link_result.lonlat[first_indices])
        - flight.crowns[true_tree_indices[first_indices], :2],
        axis=1,
    )
    return LinkingEvaluation(
        score_linking(true_tree_indices, link_result.tree_ids),
        error_m,
        link_result.accuracy_m[first_indices],
        link_result,
    )
