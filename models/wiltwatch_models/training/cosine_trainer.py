"""The optimization that the compact model and its teacher share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from wiltwatch_models.training.base_trainer import BaseTrainer, TrainingBudget, prepare_for_training
from wiltwatch_models.training.batch import Batch
from wiltwatch_models.training.cuda_graph import GraphedStep
from wiltwatch_models.training.muon import Muon, is_muon_parameter

_WEIGHT_DECAY = 0.05
_WARMUP_FRACTION = 0.02
_MUON_LR_MULTIPLIER = 2
_MIN_EMA_UPDATE_RATE = 0.002
_MAX_GRADIENT_NORM = 5.0


class ModuleSchedule(NamedTuple):
    module: nn.Module
    peak_learning_rate: float
    # The fraction of the run after which the module starts to train.
    start: float = 0
    uses_muon: bool = True


class CosineTrainer(BaseTrainer[Batch]):
    """Muon and AdamW on a cosine schedule. It ends with the exponential moving average of the weights."""

    def __init__(
        self,
        network: nn.Module,
        schedules: Sequence[ModuleSchedule],
        budget: TrainingBudget,
        *,
        bfloat16: bool,
    ) -> None:
        self._network, self._schedules = prepare_for_training(network), schedules
        self._average = deepcopy(network).eval().requires_grad_(False)
        self._steps_by_phase: dict[int, Callable[[Batch], Tensor]] = {}
        super().__init__(
            {"network": network, "average": self._average}, _create_optimizers(schedules), budget, bfloat16
        )

    @abstractmethod
    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the loss of `batch`, which is on the device, without synchronizing with the host."""

    def train_step(self, batch: Batch) -> float:
        self._set_learning_rates()
        phase = sum(self.progress >= schedule.start for schedule in self._schedules)
        if phase not in self._steps_by_phase:
            # The gradient scaler of float16 reads its state on the host at every step.
            can_capture = self._device.type == "cuda" and not self._scaler.is_enabled()
            self._steps_by_phase[phase] = (
                GraphedStep(self._optimize_batch) if can_capture else self._optimize_batch
            )
        loss = self._steps_by_phase[phase](batch.move_to(self._device))
        self.step += 1
        self._update_average()
        return loss.item()

    def finalize_weights(self) -> None:
        self._steps_by_phase.clear()
        self._network.load_state_dict(self._average.state_dict())

    def _optimize_batch(self, batch: Batch) -> Tensor:
        loss = self.compute_loss(batch)
        self._step_optimizers(loss, [schedule.module for schedule in self._schedules], _MAX_GRADIENT_NORM)
        return loss.detach()

    def _set_learning_rates(self) -> None:
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                progress = max((self.progress - group["start"]) / (1 - group["start"]), 0)
                factor = min(progress / _WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
                if isinstance(group["lr"], Tensor):
                    group["lr"].fill_(group["peak_lr"] * factor)
                else:
                    group["lr"] = group["peak_lr"] * factor

    def _update_average(self) -> None:
        averages, values = (
            [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
            for network in (self._average, self._network)
        )
        with torch.no_grad():
            torch._foreach_lerp_(averages, values, max(10 / (self.step + 9), _MIN_EMA_UPDATE_RATE))


def _create_optimizers(schedules: Sequence[ModuleSchedule]) -> list[torch.optim.Optimizer]:
    device = next(schedules[0].module.parameters()).device
    is_cuda = device.type == "cuda"
    adamw_groups: list[dict[str, Any]] = []
    muon_groups: list[dict[str, Any]] = []
    for module, peak_learning_rate, start, uses_muon in schedules:
        vectors = [parameter for parameter in module.parameters() if parameter.ndim <= 1]
        matrices = [parameter for parameter in module.parameters() if parameter.ndim > 1]
        for groups, parameters, multiplier, weight_decay in (
            (adamw_groups, vectors, 1, 0),
            (
                adamw_groups,
                [m for m in matrices if not (uses_muon and is_muon_parameter(m))],
                1,
                _WEIGHT_DECAY,
            ),
            (
                muon_groups,
                [m for m in matrices if uses_muon and is_muon_parameter(m)],
                _MUON_LR_MULTIPLIER,
                _WEIGHT_DECAY,
            ),
        ):
            if parameters:
                # A CUDA graph would freeze a learning rate that is not a tensor.
                learning_rate = torch.zeros((), device=device) if is_cuda else 0.0
                peak_lr = peak_learning_rate * multiplier
                options = {
                    "lr": learning_rate,
                    "peak_lr": peak_lr,
                    "start": start,
                    "weight_decay": weight_decay,
                }
                groups.append({"params": parameters, **options})
    return [torch.optim.AdamW(adamw_groups, foreach=True, capturable=is_cuda), Muon(muon_groups)]
