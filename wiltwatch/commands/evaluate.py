"""wiltwatch evaluate: score a model on a labelled data set."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from wiltwatch.commands.options import Classes, DatasetGsd, Orientation, open_datasets
from wiltwatch_models.core.errors import ModelError


def evaluate_model(
    voc_dir: Annotated[Path, typer.Argument(exists=True, help="A VOC or YOLO folder or zip.")],
    split: Annotated[str, typer.Option(help="train, val, test, or another list in ImageSets/Main.")] = "test",
    model: Annotated[Path | None, typer.Option(help="A model folder, in place of the starter model.")] = None,
    gsd: DatasetGsd = None,
    classes: Classes = None,
    orientation: Orientation = None,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="Overrides the threshold.")] = None,
    alone: Annotated[
        Literal["detector", "segmenter"] | None,
        typer.Option(help="Score one network without the other, as the papers do."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(dir_okay=False, help="An HTML file for curves and the worst mistakes.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on labelled images. It prints AP50, recall, precision and, with masks, IoU and F1."""
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise ModelError(f"The report is a web page, so give a name that ends in .html, not {report.name}.")
    if report and not report.parent.is_dir():
        raise ModelError(f"There is no folder {report.parent} for the report. Make it, or name another.")

    from wiltwatch_models.evaluation.evaluators import load_evaluator
    from wiltwatch_models.evaluation.report.formatting import format_metrics_summary
    from wiltwatch_models.evaluation.report.page import render_report

    [dataset] = open_datasets([voc_dir], gsd, classes, orientation)
    evaluator = load_evaluator(model, alone, min_score)
    match_results = evaluator.evaluate_split(dataset, split)
    metrics = evaluator.aggregate_metrics(match_results)
    print(metrics.model_dump_json() if as_json else format_metrics_summary(metrics))
    if report:
        try:
            report.write_text(render_report(evaluator, dataset, split, match_results), encoding="utf-8")
        except OSError as error:
            raise ModelError(f"Cannot write {report}: {error.strerror}.") from error
