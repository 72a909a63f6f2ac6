"""The second paper's schedule and losses."""

from copy import deepcopy
from functools import partial

import numpy as np
import torch
from segmentation_models_pytorch.losses import DiceLoss, FocalLoss
from torch import nn

from wiltwatch_models.core.architecture import Architecture, Loss, SemanticConfig
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.datasets.dataset import Example
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID
from wiltwatch_models.evaluation.metrics import (
    PAPER_SCORE_THRESHOLD,
    compute_pixel_metrics,
    partition_pixel_scores,
)
from wiltwatch_models.evaluation.single_network import run_segmenter_only
from wiltwatch_models.networks.two_stage import run_network
from wiltwatch_models.training.base_trainer import BaseTrainer, TrainingBudget, prepare_for_training
from wiltwatch_models.training.sample import VOID, TrainingSample

EPOCHS, BATCH_SIZE, LEARNING_RATE = 100, 8, 0.001
LOSSES: dict[Loss, nn.Module] = {
    "focal": FocalLoss("binary", alpha=0.25, gamma=2, ignore_index=MASK_VOID),
    "dice": DiceLoss("binary", ignore_index=MASK_VOID),
}


class SegmenterTrainer(BaseTrainer[list[TrainingSample]]):
    """Keeps the weights with the best F1 on `validation`, scored after each epoch and fifth of the run."""

    def __init__(
        self,
        network: nn.Module,
        architecture: Architecture,
        learning_rate: float,
        budget: TrainingBudget,
        *,
        validation: list[Example],
        steps_per_epoch: int,
        bfloat16: bool,
    ) -> None:
        assert isinstance(architecture.segmenter, SemanticConfig)
        self._network, self._best_network = prepare_for_training(network), deepcopy(network)
        self._architecture, self._loss = architecture, LOSSES[architecture.segmenter.loss]
        self._validation, self._steps_per_epoch = validation, steps_per_epoch
        optimizer = torch.optim.Adam(network.parameters(), learning_rate, fused=True)
        super().__init__({"segmenter": network, "best": self._best_network}, [optimizer], budget, bfloat16)

    def train_step(self, samples: list[TrainingSample]) -> float:
        with self._autocast():
            masks = self._network(self._stack_batch([sample.pixels for sample in samples])).masks
        loss = self._loss(
            masks[:, None].contiguous(), self._stack_batch([_build_target_mask(sample) for sample in samples])
        )
        self._step_optimizers(loss)
        self.step += 1
        fifths = int(5 * self.progress)
        is_validation_due = self.step % self._steps_per_epoch == 0 or fifths > self._scalar_state.get(
            "fifths", 0
        )
        if is_validation_due and self.progress < 1:
            self._scalar_state["fifths"] = fifths
            self._update_best_weights()
        return float(loss.item())

    def finalize_weights(self) -> None:
        self._update_best_weights()
        self._network.load_state_dict(self._best_network.state_dict())

    def _update_best_weights(self) -> None:
        segmenter = partial(run_network, self._network.eval())
        with self._autocast():
            pixel_scores = [
                partition_pixel_scores(
                    run_segmenter_only(segmenter, self._architecture, example), example.mask
                )
                for example in self._validation
                if example.mask is not None
            ]
        self._network.train()
        # With nothing to validate on, every F1 is 0 and the latest weights are kept.
        if (
            f1 := compute_pixel_metrics(pixel_scores, PAPER_SCORE_THRESHOLD).f1 or 0
        ) >= self._scalar_state.get("best_f1", 0):
            self._scalar_state["best_f1"] = f1
            self._best_network.load_state_dict(self._network.state_dict())


def _build_target_mask(sample: TrainingSample) -> Pixels:
    """Return the target mask of `sample`. A crown that has only a box is void."""
    lookup_table = np.zeros(VOID + 1, np.uint8)
    lookup_table[1 : len(sample.instances) + 1] = [
        MASK_DISEASED if instance.has_outline else MASK_VOID for instance in sample.instances
    ]
    lookup_table[VOID] = MASK_VOID
    return lookup_table[sample.regions]
