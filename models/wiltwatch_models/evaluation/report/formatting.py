"""Human-readable formatting of metrics."""

from wiltwatch_models.core.model_card import Metrics, PixelMetrics


def format_metrics(metrics: PixelMetrics) -> dict[str, str]:
    """Return each available metric as text, by display name."""
    ratios = {
        "Mask IoU": metrics.iou,
        "Mask F1": metrics.f1,
        "Mask precision": metrics.pixel_precision,
        "Mask recall": metrics.pixel_recall,
    }
    counts = {}
    if isinstance(metrics, Metrics):
        ratios = {
            "AP50": metrics.ap50,
            "Recall": metrics.recall,
            "Precision": metrics.precision,
            **ratios,
            "AP at IoU 0.25": metrics.ap25,
            "Recall at IoU 0.25": metrics.recall_at_iou25,
            "Recall of yellowing": metrics.yellowing_recall,
            "Red or grey right": metrics.red_grey_accuracy,
            "Calibration error": metrics.calibration_error,
            "Recall at score 0.5": metrics.recall_at_half,
        }
        for size, misses in metrics.misses_by_size.items():
            counts[f"Missed at 0.5, {size}"] = f"{misses.missed} of {misses.crowns}"
        counts["False alarms a km2"] = f"{metrics.false_alarms_per_km2:.0f}"
    return {name: f"{ratio:.3f}" for name, ratio in ratios.items() if ratio is not None} | counts


def format_metrics_summary(metrics: PixelMetrics) -> str:
    heading = "Over all pixels of whole images"
    if isinstance(metrics, Metrics):
        heading = f"{metrics.images} images, {metrics.crowns} crowns, threshold {metrics.threshold}"
    return "\n".join([heading, *(f"  {name:<24}{value}" for name, value in format_metrics(metrics).items())])
