"""The first paper's schedule, for FCOS and the baselines."""

import numpy as np
import torch
from torch import Tensor, nn

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.boxes import get_enclosing_window
from wiltwatch_models.core.detection import LABELS
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.networks.baselines import Baseline
from wiltwatch_models.training.base_trainer import BaseTrainer, TrainingBudget, prepare_for_training
from wiltwatch_models.training.batch import collate_samples
from wiltwatch_models.training.detector_loss import compute_detector_loss
from wiltwatch_models.training.sample import VOID, TrainingSample

EPOCHS, BATCH_SIZE, LEARNING_RATE, SIDE_PX = 24, 4, 0.001, 1024
_WARMUP_FRACTION = 0.05
_LR_MILESTONES = (16 / 24, 22 / 24)
_EMA_UPDATE_RATE = 0.1


def compute_lr_factor(progress: float) -> float:
    """Return the learning rate multiplier at `progress` (0 to 1).

    The paper gives only the initial rate, so this is the standard 24-epoch step schedule.
    """
    return min(progress / _WARMUP_FRACTION, 1) * 0.1 ** sum(
        progress > milestone for milestone in _LR_MILESTONES
    )


class DetectorTrainer(BaseTrainer[list[TrainingSample]]):
    def __init__(
        self,
        network: nn.Module,
        architecture: Architecture,
        learning_rate: float,
        budget: TrainingBudget,
        *,
        bfloat16: bool,
    ) -> None:
        self._network, self._architecture, self._learning_rate = (
            prepare_for_training(network),
            architecture,
            learning_rate,
        )
        optimizer = torch.optim.SGD(
            network.parameters(), learning_rate, momentum=0.9, weight_decay=1e-4, foreach=True
        )
        super().__init__({"detector": network}, [optimizer], budget, bfloat16)

    def train_step(self, samples: list[TrainingSample]) -> float:
        if isinstance(self._network, Baseline):
            loss = self._compute_baseline_loss(self._network, samples)
        else:
            batch = collate_samples(samples, self._architecture).move_to(self._device)
            with self._autocast():
                output = self._network(batch.detector_input)
            loss = compute_detector_loss(
                output, batch, self._architecture.detector, self._update_loss_normalizer
            )
        self.step += 1
        self._optimizers[0].param_groups[0]["lr"] = self._learning_rate * compute_lr_factor(self.progress)
        self._step_optimizers(loss, [self._network], max_norm=35)
        return loss.item()

    def _update_loss_normalizer(self, positive_count: Tensor) -> Tensor:
        """Update the running mean of `positive_count`, and return the larger of the two.

        Normalized by its own count, a batch with almost no crowns gives a gradient that drives all scores to
        zero.
        """
        running_mean = self._scalar_state.get("positives", positive_count.item())
        running_mean += _EMA_UPDATE_RATE * (positive_count.item() - running_mean)
        self._scalar_state["positives"] = running_mean
        return positive_count.clamp(min=running_mean)

    def _compute_baseline_loss(self, network: Baseline, samples: list[TrainingSample]) -> Tensor:
        boxes = [torch.from_numpy(sample.get_boxes()).float().to(self._device) for sample in samples]
        labels = [
            torch.tensor(
                [LABELS.index(instance.label) for instance in sample.instances],
                dtype=torch.long,
                device=self._device,
            )
            for sample in samples
        ]
        with self._autocast():
            return network.compute_loss(
                self._stack_batch([_mask_void_pixels(sample) for sample in samples]), boxes, labels
            )


def _mask_void_pixels(sample: TrainingSample) -> Pixels:
    """Set void pixels to black, since torchvision's losses cannot ignore regions."""
    void_mask = sample.regions == VOID
    for instance in sample.instances:
        void_mask[get_enclosing_window(instance.box).slices] = False
    return np.where(void_mask[..., None], np.uint8(0), sample.pixels)
