import numpy as np
import pytest
from scipy.special import expit, logit

from wiltwatch_models.core.detection import Detection
from wiltwatch_models.core.model_card import Calibration
from wiltwatch_models.datasets.dataset import Example
from wiltwatch_models.datasets.voc import VocObject
from wiltwatch_models.evaluation.metrics import MatchResult, compute_metrics, match_detections
from wiltwatch_models.training.calibration import fit_calibration


def test_fit_calibration_recovers_true_log_odds_through_current_calibration():
    rng = np.random.default_rng(0)
    raw_log_odds = rng.uniform(-3, 3, 20_000)
    is_true = rng.random(len(raw_log_odds)) < expit(0.6 * raw_log_odds + 0.8)
    scores = expit(1.5 * raw_log_odds - 0.5)
    result = MatchResult(0, 1, scores, is_true, None, loose_scores=scores, is_loose_true_positive=is_true)
    calibration = fit_calibration([result], Calibration(scale=1.5, bias=-0.5))
    assert (calibration.scale, calibration.bias) == pytest.approx((0.6, 0.8), abs=0.05)


def test_fit_calibration_stays_moderate_on_separable_scores():
    scores = np.repeat([0.3, 0.7], 20)
    result = MatchResult(0, 1, scores, None, None, loose_scores=scores, is_loose_true_positive=scores > 0.5)
    assert 0.7 < expit(fit_calibration([result], Calibration()).scale * logit(0.7)) < 0.95


def test_compute_metrics_reports_stages_and_loose_matches():
    def make_box(index, width=10):
        return (20 * index, 0, 20 * index + width, 10)

    labels = [("red", False), ("grey", False), ("red", False), ("yellowing", True), ("yellowing", True)]
    crowns = [
        VocObject("diseased", make_box(index), difficult, stage=stage)
        for index, (stage, difficult) in enumerate(labels)
    ]
    detections = [
        Detection(make_box(0), 0.9, None, stage="red"),
        Detection(make_box(1, width=3), 0.9, None, stage="red"),
        Detection(make_box(3), 0.9, None, stage="yellowing"),
        Detection(make_box(4), 0.01, None, stage="yellowing"),
    ]
    example = Example("a", np.zeros((10, 100, 3), np.uint8), crowns, None, 0.08)
    metrics = compute_metrics([match_detections(detections, example)], threshold=0.5)
    assert (metrics.recall, metrics.recall_at_iou25) == pytest.approx((1 / 3, 2 / 3))
    assert (metrics.yellowing_recall, metrics.red_grey_accuracy) == (0.5, 0.5)
    assert metrics.calibration_error == pytest.approx(0.1)
