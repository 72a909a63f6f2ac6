"""The calibration of scores and the served threshold, chosen on the val splits."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_expit

from wiltwatch_models.core.model_card import Calibration, ModelCard, write_card
from wiltwatch_models.core.scoring import compute_log_odds
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.evaluation.metrics import (
    MIN_CALIBRATED_SCORE,
    MatchResult,
    compute_metrics,
    evaluate_image,
)
from wiltwatch_models.inference.engines.factory import open_engine
from wiltwatch_models.inference.model import Model

MAX_FALSE_ALARMS_PER_HA = 0.5
_MIN_CROWNS = 20
_THRESHOLDS = np.arange(0.1, 0.71, 0.01).round(2).tolist()


def calibrate_model(card: ModelCard, model_directory: Path, datasets: list[Dataset]) -> ModelCard:
    """Fit the calibration, choose the threshold and compute the metrics on the val splits, into the card."""
    model = Model(card, open_engine(model_directory, card.architecture))

    def evaluate_datasets() -> dict[str, list[MatchResult]]:
        return {
            dataset.name: [evaluate_image(model, dataset.read_example(name)) for name in names]
            for dataset in datasets
            if (names := dataset.list_names("val"))
        }

    results_by_dataset = evaluate_datasets()
    pooled_results = [result for results in results_by_dataset.values() for result in results]
    if sum(result.crowns for result in pooled_results) >= _MIN_CROWNS:
        card.calibration = fit_calibration(pooled_results, card.calibration)
        card.threshold = choose_threshold(list(evaluate_datasets().values()))
        results_by_dataset = evaluate_datasets()
    card.validation = {
        name: compute_metrics(results, card.threshold) for name, results in results_by_dataset.items()
    }
    write_card(card, model_directory)
    return card


def fit_calibration(match_results: list[MatchResult], current: Calibration) -> Calibration:
    """Fit Platt scaling to scores that were computed with `current`, so that they predict a loose match."""
    scores = np.concatenate([result.loose_scores for result in match_results])
    is_true_positive = np.concatenate([result.is_loose_true_positive for result in match_results])
    is_used = scores >= MIN_CALIBRATED_SCORE / 10
    log_odds, signs = compute_log_odds(scores[is_used]), 2 * is_true_positive[is_used] - 1

    def compute_objective(parameters: NDArray[np.float64]) -> float:
        # The penalty keeps a small or separable val split from driving all scores to 0 and 1.
        log_scale, bias = parameters
        return float(
            -log_expit(signs * (np.exp(log_scale) * log_odds + bias)).sum() + 4 * log_scale**2 + bias**2
        )

    log_scale, bias = minimize(compute_objective, np.zeros(2)).x
    scale = np.exp(log_scale)
    return Calibration(scale=round(scale * current.scale, 4), bias=round(scale * current.bias + bias, 4))


def choose_threshold(dataset_results: list[list[MatchResult]]) -> float:
    """Return the threshold with the best mean F3, subject to `MAX_FALSE_ALARMS_PER_HA` on data sets without
    crowns.

    The rate counts one more false alarm than was seen, since the lowest threshold that passes lies just above
    the next one.

    F3 weights a missed tree, which spreads the disease, as nine false alarms, which cost a click each.
    """

    def compute_objective(threshold: float) -> tuple[float, float]:
        metrics = [
            compute_metrics(match_results, threshold, include_masks=False)
            for match_results in dataset_results
        ]
        false_alarm_rate = max(
            (
                dataset_metrics.false_alarms_per_ha + 1 / sum(result.area_ha for result in match_results)
                for dataset_metrics, match_results in zip(metrics, dataset_results, strict=True)
                if not dataset_metrics.crowns
            ),
            default=0,
        )
        f3_scores = [
            10 * precision * recall / (9 * precision + recall)
            if (precision := dataset_metrics.precision) and (recall := dataset_metrics.recall)
            else 0
            for dataset_metrics in metrics
            if dataset_metrics.crowns
        ]
        return -max(false_alarm_rate, MAX_FALSE_ALARMS_PER_HA), float(np.mean(f3_scores))

    return float(max(_THRESHOLDS, key=compute_objective))
