"""Metric curves over the score threshold."""

import math
from dataclasses import dataclass

import numpy as np

from wiltwatch_models.evaluation.metrics import MatchResult, compute_metrics

Point = tuple[float, float]


@dataclass(frozen=True)
class Curve:
    """Both axes start at 0. `served` is the point at the threshold in use."""

    title: str
    x: str
    y: str
    points: list[Point]
    served: Point
    most_x: float = 1
    most_y: float = 1


def compute_curves(match_results: list[MatchResult], threshold: float) -> list[Curve]:
    swept_metrics = [
        compute_metrics(match_results, t) for t in sorted({*np.linspace(0, 1, 101).tolist(), threshold})
    ]
    served_metrics = compute_metrics(match_results, threshold)
    false_alarm_limit = _round_axis_limit(
        max(
            4 * served_metrics.false_alarms_per_km2,
            swept_metrics[len(swept_metrics) // 5].false_alarms_per_km2,
        )
    )

    def make_curve(title: str, x: str, y: str, max_x: float = 1, max_y: float = 1) -> list[Curve]:
        points = [(getattr(metrics, x), getattr(metrics, y)) for metrics in (served_metrics, *swept_metrics)]
        if None in points[0]:
            return []
        # Precision is undefined where there are no detections.
        plotted_points = [point for point in points[1:] if any(point)]
        return [Curve(title, _AXIS_LABELS[x], _AXIS_LABELS[y], plotted_points, points[0], max_x, max_y)]

    pixel_curves = make_curve("Diseased pixels", "pixel_recall", "pixel_precision")
    if not any(result.crowns or len(result.scores) for result in match_results):
        return pixel_curves
    return [
        *make_curve("Crowns", "recall", "precision"),
        *make_curve("What recall costs", "false_alarms_per_km2", "recall", max_x=false_alarm_limit),
        *make_curve("Crowns found", "threshold", "recall"),
        *make_curve("False alarms", "threshold", "false_alarms_per_km2", max_y=false_alarm_limit),
        *pixel_curves,
    ]


_AXIS_LABELS = {
    "recall": "Recall",
    "precision": "Precision",
    "pixel_recall": "Recall",
    "pixel_precision": "Precision",
    "threshold": "Threshold",
    "false_alarms_per_km2": "False alarms a km²",
}


def _round_axis_limit(value: float) -> float:
    """Round `value` up to one significant digit."""
    unit = 10.0 ** math.floor(math.log10(max(value, 1)))
    return max(math.ceil(value / unit), 1) * unit
