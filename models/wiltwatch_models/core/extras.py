"""Checks for optional dependencies, without importing them."""

from importlib.util import find_spec

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.messages import Message

TORCH_REQUIRED_MESSAGE = Message(
    "torch_required",
    t"Training needs torch. In the Wiltwatch folder, run: uv pip install -e '.[torch]' -c constraints.txt",
)


def can_train() -> bool:
    return all(map(find_spec, ("torch", "torchvision", "timm", "segmentation_models_pytorch", "onnxscript")))


def require_torch() -> None:
    if not can_train():
        raise ModelError(TORCH_REQUIRED_MESSAGE)
