"""Logistic regression on a crown's score, agreement, size and embedding, with a Gaussian prior.

With no labels, the prior reproduces the model's score, lowered for a crown that other photos missed.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import expit, logit

from wiltwatch_models.core.boxes import Floats, compute_box_areas

# The prior of the weights of the intercept, the score's log odds, the agreement and the log size.
_PRIOR_MEAN = (0.0, 1.0, 1.0, 0.0)
_PRIOR_SIGMA = (1.5, 0.4, 0.5, 2.0)
# The prior sigma of each embedding weight. Embeddings are centred and scaled to a mean squared norm of 1.
_EMBEDDING_SIGMA = 1.5
_SCORE_EPSILON = 1e-3


@dataclass(frozen=True)
class Features:
    scores: Floats  # (N,)
    agreement: Floats  # (N,) see `compute_agreement`
    log_sizes: Floats  # (N,) see `compute_log_sizes`
    embeddings: NDArray[np.float32]  # (N, D) unit vectors, or zero where unknown. D may be 0.


class Classifier(BaseModel):
    weights: list[float]  # in the order of `_PRIOR_MEAN`, then one for each embedding dimension
    median_log_size: float
    embedding_mean: list[float]
    embedding_scale: float
    # The agreement to assume for a candidate, which has not been linked across photos.
    candidate_agreement: float = 0

    def predict_probabilities(self, features: Features) -> Floats:
        return np.asarray(
            expit(self.build_design_matrix(features) @ np.array(self.weights, np.float32)), float
        )

    def build_design_matrix(self, features: Features) -> NDArray[np.float32]:
        embeddings = (features.embeddings - np.array(self.embedding_mean, np.float32)) / self.embedding_scale
        embeddings[~features.embeddings.any(axis=1)] = 0
        log_odds = logit(features.scores.clip(_SCORE_EPSILON, 1 - _SCORE_EPSILON))
        log_sizes = features.log_sizes - self.median_log_size
        columns = np.array([np.ones_like(log_odds), log_odds, features.agreement, log_sizes], np.float32)
        return np.hstack([columns.T, embeddings])


def compute_agreement(detected_counts: Floats, covering_counts: Floats) -> Floats:
    """Return the log of the smoothed fraction of covering images that detected each tree: 0 if all did."""
    return np.log((np.maximum(detected_counts, 1) + 0.5) / (np.maximum(covering_counts, 1) + 0.5))


def compute_log_sizes(boxes: Floats, gsd_m: Floats | float) -> Floats:
    """Return the log of the side of a square with the area of each of `boxes` (N, 4), at `gsd_m`."""
    return np.log(np.sqrt(compute_box_areas(boxes).clip(min=1)) * gsd_m)


def fit_classifier(features: Features, labels: Floats) -> Classifier:
    """Return the maximum a posteriori classifier. `labels` (N,) is 1, 0, or NaN for an undecided tree.

    Undecided trees contribute only to the normalization of the features.
    """
    # Imported on use, to keep it out of an idle server's memory.
    from scipy.optimize import minimize

    dimension = features.embeddings.shape[1]
    known_embeddings = features.embeddings[features.embeddings.any(axis=1)]
    mean = known_embeddings.sum(axis=0) / max(len(known_embeddings), 1)
    prior_mean = np.concatenate([_PRIOR_MEAN, np.zeros(dimension)])
    prior_sigma = np.concatenate([_PRIOR_SIGMA, np.full(dimension, _EMBEDDING_SIGMA)])
    classifier = Classifier(
        weights=prior_mean.tolist(),
        median_log_size=float(np.median(features.log_sizes)),
        embedding_mean=mean.tolist(),
        # The root mean square distance of unit vectors from their mean.
        embedding_scale=max(1 - float(mean @ mean), 0.01) ** 0.5,
    )
    is_labelled = ~np.isnan(labels)
    design, targets = classifier.build_design_matrix(features)[is_labelled].astype(float), labels[is_labelled]

    def compute_loss_and_gradient(standardized_weights: Floats) -> tuple[float, Floats]:
        log_odds = design @ (prior_mean + prior_sigma * standardized_weights)
        loss = np.sum(np.logaddexp(0, log_odds) - targets * log_odds) + np.sum(standardized_weights**2) / 2
        return loss, prior_sigma * (design.T @ (expit(log_odds) - targets)) + standardized_weights

    result = minimize(compute_loss_and_gradient, np.zeros_like(prior_mean), jac=True, method="L-BFGS-B")
    classifier.weights = (prior_mean + prior_sigma * result.x).tolist()
    return classifier
