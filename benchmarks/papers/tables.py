"""Formats the results as Markdown tables, with the published values in parentheses."""

from collections.abc import Iterator, Sequence
from itertools import product
from statistics import mean, stdev

from benchmarks.papers import published
from benchmarks.papers.plan import Plan, Run
from benchmarks.papers.results import RunResult, compute_run_key
from benchmarks.papers.runner import get_random_forest_key
from wiltwatch_models.core.architecture import SegmenterName
from wiltwatch_models.core.model_card import Metrics

_MISSING = "not run"
_PIXEL_HEADERS = ["IoU", "F1", "Precision", "Recall"]
_SEGMENTERS_BY_TABLE: dict[int, tuple[SegmenterName, ...]] = {
    4: ("pspnet", "deeplabv3+", "ocnet"),
    5: ("deeplabv3", "deeplabv3+"),
}


def format_tables(plan: Plan, results: dict[str, RunResult]) -> str:
    parts = [_format_ablation_table(plan, results)] if plan.boxes else []
    if plan.masks:
        parts += _format_segmenter_tables(plan, results)
    return "\n\n".join(parts)


def _format_table(title: str, headers: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headers, *rows)]
    return "\n".join([f"### {title}", "", lines[0], "|---" * len(headers) + "|", *lines[1:]])


def _format_ablation_table(plan: Plan, results: dict[str, RunResult]) -> str:
    rows = []
    for (sampling, gmca), (recall, ap) in published.ABLATION.items():
        run_results = (results.get(compute_run_key(run)) for run in plan.build_detector_runs(sampling, gmca))
        seed_metrics = [
            result.metrics for result in run_results if result and isinstance(result.metrics, Metrics)
        ]
        measured_cells = [
            _format_mean_and_stdev([metrics.recall_at_half or 0 for metrics in seed_metrics]),
            _format_mean_and_stdev([metrics.ap50 or 0 for metrics in seed_metrics]),
        ]
        cells = [
            f"{measured_cell} ({published_value})"
            for measured_cell, published_value in zip(measured_cells, (recall, ap), strict=True)
        ]
        rows.append([sampling, "yes" if gmca else "no", *cells, str(len(seed_metrics))])
    return _format_table("First paper, Table 5", ["Sampling", "GMCA", "Recall at 0.5", "AP50", "Seeds"], rows)


def _format_mean_and_stdev(fractions: list[float]) -> str:
    """Format the mean and standard deviation of `fractions`, in percent."""
    if not fractions:
        return _MISSING
    return f"{100 * mean(fractions):.1f}" + (f" ± {100 * stdev(fractions):.1f}" if len(fractions) > 1 else "")


def _format_segmenter_tables(plan: Plan, results: dict[str, RunResult]) -> Iterator[str]:
    def get_run_metrics(run: Run) -> list[float] | None:
        return _get_pixel_metrics(results.get(compute_run_key(run)))

    for table_number, (loss, published_metrics) in enumerate(published.BY_LOSS.items(), 2):
        measured_metrics = {
            name: get_run_metrics(plan.build_segmenter_run(name, loss)) for name in published_metrics
        }
        rows = [
            [name, *_format_comparison_cells(measured_metrics[name], published_metrics[name])]
            for name in published_metrics
        ]
        completed_rows = [row for row in measured_metrics.values() if row]
        rows.append(
            [
                "Mean",
                *_format_comparison_cells(
                    _compute_column_means(completed_rows)
                    if len(completed_rows) == len(published_metrics)
                    else None,
                    _compute_column_means([*published_metrics.values()]),
                ),
            ]
        )
        yield _format_table(
            f"Second paper, Table {table_number}: {loss} loss", ["Segmenter", *_PIXEL_HEADERS], rows
        )
    initial_weights = "random" if plan.depths_from_scratch else "ImageNet"
    for table_number, names in _SEGMENTERS_BY_TABLE.items() if plan.depths else ():
        rows = [
            [
                name,
                str(depth),
                *_format_comparison_cells(
                    get_run_metrics(plan.build_segmenter_run(name, "focal", depth)),
                    published.BY_DEPTH[name][depth],
                ),
            ]
            for name, depth in product(names, sorted(plan.depths))
        ]
        title = f"Second paper, Table {table_number}: focal loss, from {initial_weights} weights"
        yield _format_table(title, ["Segmenter", "ResNet", *_PIXEL_HEADERS], rows)
    forest_cells = _format_comparison_cells(
        _get_pixel_metrics(results.get(get_random_forest_key(plan))), published.RANDOM_FOREST
    )
    yield _format_table("Second paper, random forest", _PIXEL_HEADERS[:2], [forest_cells])


def _get_pixel_metrics(result: RunResult | None) -> list[float] | None:
    if result is None:
        return None
    metrics = result.metrics
    return [value or 0 for value in (metrics.iou, metrics.f1, metrics.pixel_precision, metrics.pixel_recall)]


def _compute_column_means(rows: Sequence[Sequence[float]]) -> list[float]:
    return [mean(column) for column in zip(*rows, strict=True)]


def _format_comparison_cells(
    measured_values: Sequence[float] | None, published_values: Sequence[float]
) -> list[str]:
    return [
        f"{f'{measured_values[i]:.3f}' if measured_values else _MISSING} ({value:.3f})"
        for i, value in enumerate(published_values)
    ]
