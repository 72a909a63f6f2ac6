"""Rendering of the HTML evaluation report."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.evaluation.evaluators import Evaluator
from wiltwatch_models.evaluation.metrics import MatchResult
from wiltwatch_models.evaluation.report import error_examples
from wiltwatch_models.evaluation.report.curves import compute_curves
from wiltwatch_models.evaluation.report.formatting import format_metrics


def render_report(
    evaluator: Evaluator, dataset: Dataset, split: str, match_results: list[MatchResult]
) -> str:
    threshold = evaluator.threshold
    environment = Environment(
        loader=PackageLoader("wiltwatch_models.evaluation.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("page.html").render(
        title=f"{evaluator.title} on {dataset.name}, {split}",
        images=len(match_results),
        threshold=threshold,
        figures=format_metrics(evaluator.aggregate_metrics(match_results)),
        curves=compute_curves(match_results, threshold),
        galleries={
            "The surest false alarms": error_examples.render_false_positives(
                match_results, dataset, threshold
            ),
            "The least noticed crowns": error_examples.render_false_negatives(
                match_results, dataset, threshold
            ),
            "The most wrong pixels": error_examples.render_pixel_errors(
                match_results, dataset, threshold, evaluator.predict_score_map
            ),
        },
        labelled=error_examples.GROUND_TRUTH_COLOR,
        found=error_examples.PREDICTION_COLOR,
    )
