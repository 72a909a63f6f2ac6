"""Export, calibration and tuning of trained networks into a servable model directory."""

from pathlib import Path

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import CARD_FILE, ModelCard
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.networks.two_stage import TwoStageNetwork
from wiltwatch_models.training.calibration import calibrate_model
from wiltwatch_models.training.export import export_networks
from wiltwatch_models.training.tuning import tune_model


def require_no_model(model_directory: Path) -> None:
    if (model_directory / CARD_FILE).exists():
        raise ModelError(
            "model_directory_in_use",
            t"{model_directory} already holds a model. Name a new folder, so that it is not lost.",
        )


def write_model(
    networks: TwoStageNetwork, card: ModelCard, model_directory: Path, datasets: list[Dataset]
) -> ModelCard:
    """Export `networks`, and choose the threshold and the inference optimizations on the val splits."""
    datasets = list(dict.fromkeys(datasets))
    model_directory.mkdir(parents=True, exist_ok=True)
    card.format, card.version = 2, export_networks(networks, card.architecture, model_directory)
    return tune_model(calibrate_model(card, model_directory, datasets), model_directory, datasets)
