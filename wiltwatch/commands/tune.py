"""wiltwatch tune: re-export a model's ONNX graphs and select its inference optimizations."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from wiltwatch.commands.options import Classes, DatasetGsd, Orientation, open_datasets
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.extras import require_torch


def tune_model(
    model: Annotated[
        Path, typer.Argument(help="A model folder. Its weights and threshold stay as they are.")
    ],
    voc_dirs: Annotated[list[Path], typer.Argument(exists=True, help="VOC or YOLO sets with val splits.")],
    gsd: DatasetGsd = None,
    classes: Classes = None,
    orientation: Orientation = None,
) -> None:
    """Make a model faster on the CPU. It goes as far as accuracy holds. `train` ends with this step."""
    require_torch()

    from wiltwatch_models.core.model_card import CARD_FILE, Tuning, read_card
    from wiltwatch_models.networks.two_stage import load_networks
    from wiltwatch_models.training import tuning
    from wiltwatch_models.training.export import export_networks

    card = read_card(model)
    datasets = open_datasets(voc_dirs, gsd, classes, orientation)
    card.tuning = Tuning()
    with TemporaryDirectory(dir=model) as temporary_directory:
        staging_directory = Path(temporary_directory)
        export_networks(load_networks(model, card.architecture), card.architecture, staging_directory)
        card = tuning.tune_model(card, staging_directory, datasets)
        if not (staging_directory / CARD_FILE).exists():
            raise ModelError(
                f"Only a compact model can be tuned, on val splits with {tuning.MIN_CROWNS} crowns or more."
            )
        for file in (*staging_directory.glob("*.onnx"), staging_directory / CARD_FILE):
            shutil.move(file, model / file.name)
    evidence_cap = card.tuning.most_evidence
    print(f"8-bit detector: {'yes' if card.tuning.int8 else 'no, it would lose accuracy'}")
    print(
        "Cap on a crop's evidence: "
        f"{'none, it would lose accuracy' if evidence_cap is None else evidence_cap}"
    )
