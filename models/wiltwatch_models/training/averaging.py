"""Weight averaging of several models into one."""

from pathlib import Path

import torch

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import ModelCard, Provenance, Tuning, read_card
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.networks.two_stage import load_networks
from wiltwatch_models.training.packaging import require_no_model, write_model

# Networks trained from different initializations have a far lower cosine similarity than this.
_MIN_COSINE_SIMILARITY = 0.3


def average_models(
    model_directories: list[Path], datasets: list[Dataset], output_directory: Path
) -> ModelCard:
    require_no_model(output_directory)
    cards = [read_card(model_directory) for model_directory in model_directories]
    first_card, last_card = cards[0], cards[-1]
    for model_directory, card in zip(model_directories, cards, strict=True):
        if card.architecture != first_card.architecture:
            raise ModelError(
                f"{model_directory} has other networks than {model_directories[0]}, so they cannot be "
                "averaged."
            )
    all_networks = [
        load_networks(model_directory, first_card.architecture) for model_directory in model_directories
    ]
    states = [networks.state_dict() for networks in all_networks]
    for model_directory, state in zip(model_directories, states, strict=True):
        if _compute_min_similarity(states[0], state) < _MIN_COSINE_SIMILARITY:
            raise ModelError(
                f"{model_directory} and {model_directories[0]} are too unlike for their mean to find "
                "anything. Average only models that went on from one start."
            )
    all_networks[0].load_state_dict(
        {name: torch.stack([state[name] for state in states]).double().mean(dim=0) for name in states[0]}
    )
    tile_counts = {name: count for card in cards for name, count in card.provenance.training_tiles.items()}
    provenance = Provenance(training_tiles=tile_counts, steps=0, seed=0, started_from=last_card.version)
    card = last_card.model_copy(update={"provenance": provenance, "tuning": Tuning()})
    return write_model(all_networks[0], card, output_directory, datasets)


def _compute_min_similarity(state_a: dict[str, torch.Tensor], state_b: dict[str, torch.Tensor]) -> float:
    """Return the minimum cosine similarity over layers.

    ImageNet backbones are similar in any two models, and would dominate a global similarity.
    """
    layers = [name for name, weights in state_a.items() if weights.ndim > 1 and weights.numel() > 1000]
    return min(
        float(torch.cosine_similarity(state_a[layer].flatten(), state_b[layer].flatten(), dim=0))
        for layer in layers
    )
