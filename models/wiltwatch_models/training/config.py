"""The training configuration."""

from dataclasses import dataclass
from pathlib import Path

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.variants import NETWORK_ROLES, NetworkRole


@dataclass(frozen=True)
class TrainingConfig:
    """Training hyperparameters. A field that is None takes the default of each network's schedule."""

    architecture: Architecture
    # Steps per network, if the networks are trained sequentially.
    steps: int | None = None
    # The model directory to fine-tune from.
    start: Path | None = None
    # Networks to reinitialize, which are then the only ones trained. Without `start`, both by default.
    new: tuple[NetworkRole, ...] = ()
    imagenet: bool = True
    epochs: int | None = None
    # For all the steps together. Training ends at whichever of `steps` and `minutes` comes first.
    minutes: float | None = None
    batch: int | None = None
    rate: float | None = None
    # The side of the detector's training images.
    scene_px: int | None = None
    synthetic: float = 0.4
    seed: int = 0
    # Mixed precision on a CPU. A GPU always has it.
    bfloat16: bool = False
    # Steps for a teacher, which is trained first and distilled into the compact model. 0 for none.
    teacher_steps: int = 0
    # Processes that build batches.
    worker_count: int | None = None

    @property
    def reinitialized_networks(self) -> tuple[NetworkRole, ...]:
        return self.new or (() if self.start else NETWORK_ROLES)

    @property
    def trained_networks(self) -> tuple[NetworkRole, ...]:
        return self.new or NETWORK_ROLES
