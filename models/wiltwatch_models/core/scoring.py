"""The weights with which the detector's and the segmenter's outputs add up to a detection's log odds."""

import numpy as np

from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.model_card import Calibration

# Focal loss compresses the detector's scores towards 0.5, and this factor on their log odds expands them.
DETECTOR_WEIGHT = 4
# A box that many detector points agree on is more probable than its top score implies.
SUPPORT_WEIGHT, TYPICAL_SUPPORT = 0.5, 2
# The segmenter is overconfident on unseen sites. Chosen on the val splits.
EVIDENCE_WEIGHT = 0.7
_SCORE_DECIMALS = 4


def compute_log_odds(probabilities: Floats) -> Floats:
    """Return the logit, which stays finite for a rounded score of 0 or 1."""
    epsilon = 10**-_SCORE_DECIMALS
    return np.asarray(np.log((probabilities + epsilon) / (1 - probabilities + epsilon)))


def compute_prior_log_odds(detector_scores: Floats, support: Floats) -> Floats:
    """Return the log odds to which the segmenter's evidence is added. `support` is from box voting."""
    return DETECTOR_WEIGHT * compute_log_odds(detector_scores) + SUPPORT_WEIGHT * np.log(
        support / TYPICAL_SUPPORT
    )


def compute_probabilities(log_odds: Floats, calibration: Calibration) -> Floats:
    calibrated_log_odds = calibration.scale * log_odds + calibration.bias
    return np.asarray((1 + np.tanh(calibrated_log_odds / 2)) / 2).round(_SCORE_DECIMALS)
