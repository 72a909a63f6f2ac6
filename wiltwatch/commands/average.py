"""wiltwatch average: create a model by averaging the weights of several."""

from pathlib import Path
from typing import Annotated

import typer

from wiltwatch.commands.options import Classes, DatasetGsd, open_datasets
from wiltwatch.commands.train import print_model_summary
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.extras import require_torch


def average_models(
    voc_dirs: Annotated[list[Path], typer.Argument(exists=True, help="VOC or YOLO sets with val splits.")],
    folders: Annotated[list[Path], typer.Option("--model", help="A model folder. Give two or more.")],
    output: Annotated[Path, typer.Option(file_okay=False, help="The new model's folder.")],
    gsd: DatasetGsd = None,
    classes: Classes = None,
) -> None:
    """Average the weights of models that went on from one start."""
    if len(folders) < 2:
        raise ModelError("Give --model at least twice.")
    require_torch()

    from wiltwatch_models.training import averaging

    datasets = open_datasets(voc_dirs, gsd, classes)
    print_model_summary(averaging.average_models(folders, datasets, output), output)
