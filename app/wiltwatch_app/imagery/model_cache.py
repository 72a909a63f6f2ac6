"""The per-process cache of loaded models."""

from functools import lru_cache
from pathlib import Path

from wiltwatch_models.inference.model import Model


# Two entries: a mosaic started before a model activation is finished with the previous model.
@lru_cache(maxsize=2)
def get_cached_model(model_directory: Path | None) -> Model:
    """Load the model on first use. A CUDA call before a worker forks would break its child processes."""
    return Model.load(model_directory)
