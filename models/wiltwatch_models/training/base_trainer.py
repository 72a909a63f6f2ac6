"""The base trainer: device selection, mixed precision and checkpoints."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from wiltwatch_models.core.atomic_write import write_atomically
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.source import Pixels


def get_training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def prepare_for_training(network: nn.Module) -> nn.Module:
    network.to(get_training_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.train()


def create_autocast(*, bfloat16_on_cpu: bool) -> torch.autocast:
    if get_training_device().type == "cpu":
        return torch.autocast("cpu", torch.bfloat16, enabled=bfloat16_on_cpu)
    # A CUDA graph cannot hold the cache of cast weights.
    return torch.autocast(
        "cuda", torch.float16 if _is_gpu_without_bfloat16() else torch.bfloat16, cache_enabled=False
    )


def _is_gpu_without_bfloat16() -> bool:
    return torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)


class TrainingBudget(NamedTuple):
    """Limits on steps and seconds. Training ends when either is reached."""

    steps: int | None
    seconds: float | None = None


class BaseTrainer[BatchType](ABC):
    def __init__(
        self,
        networks: dict[str, nn.Module],
        optimizers: list[torch.optim.Optimizer],
        budget: TrainingBudget,
        bfloat16: bool,
    ) -> None:
        """`networks` contains every module whose weights are saved in a checkpoint."""
        self._networks, self._optimizers, self._budget = nn.ModuleDict(networks), optimizers, budget
        self._device, self._autocast = (
            get_training_device(),
            partial(create_autocast, bfloat16_on_cpu=bfloat16),
        )
        # bfloat16 has the range of float32, so only float16 needs its gradients scaled.
        self._scaler = torch.GradScaler(self._device.type, enabled=_is_gpu_without_bfloat16())
        self.step, self.seconds = 0, 0.0
        # Additional scalars that are saved in checkpoints.
        self._scalar_state: dict[str, float] = {}

    @property
    def progress(self) -> float:
        """The fraction of the budget used, from 0 to 1."""
        steps, seconds = self._budget
        return min(max(self.step / (steps or math.inf), self.seconds / (seconds or math.inf)), 1)

    @abstractmethod
    def train_step(self, batch: BatchType) -> float:
        """Run one optimization step on `batch`, and return the loss."""

    def finalize_weights(self) -> None:  # noqa: B027 - by default they are the last ones
        """Load the weights to be served into the network."""

    def _stack_batch(self, images: list[Pixels]) -> Tensor:
        return torch.from_numpy(np.stack(images)).to(self._device)

    def _step_optimizers(
        self, loss: Tensor, clipped_networks: Iterable[nn.Module] = (), max_norm: float = torch.inf
    ) -> None:
        self._networks.zero_grad()
        self._scaler.scale(loss).backward()
        # GradScaler raises for an optimizer that has no gradients.
        active_optimizers = [
            candidate
            for candidate in self._optimizers
            if any(parameter.grad is not None for parameter in _list_parameters(candidate))
        ]
        for optimizer in active_optimizers:
            self._scaler.unscale_(optimizer)
        for network in clipped_networks:
            nn.utils.clip_grad_norm_(network.parameters(), max_norm, foreach=True)
        for optimizer in active_optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()

    def save_checkpoint(self, checkpoint_path: Path, run_id: int) -> None:
        """Write a checkpoint atomically. `run_id` identifies the training run."""
        scalars = self._scalar_state | {"origin": run_id, "step": self.step, "seconds": self.seconds}
        state = {
            f"notes.{name}": torch.tensor(scalar, dtype=torch.float64) for name, scalar in scalars.items()
        }
        state |= self._networks.state_dict(prefix="networks.")
        for optimizer_index, optimizer in enumerate(self._optimizers):
            for index, moments in optimizer.state_dict()["state"].items():
                state |= {
                    f"optimiser.{optimizer_index}.{index}.{name}": value for name, value in moments.items()
                }
        with write_atomically(checkpoint_path) as temporary_path:
            save_file({name: value.contiguous().cpu() for name, value in state.items()}, temporary_path)

    def load_checkpoint(self, checkpoint_path: Path, run_id: int) -> None:
        try:
            state = load_file(checkpoint_path)
        except SafetensorError as error:
            raise ModelError(
                "checkpoint_damaged", t"{checkpoint_path} is damaged. Delete it to start the training again."
            ) from error

        def select_by_prefix(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)
            }

        scalars = self._scalar_state = {
            name: float(value) for name, value in select_by_prefix("notes.").items()
        }
        if scalars.get("origin") != run_id:
            raise ModelError(
                "checkpoint_mismatch",
                t"{checkpoint_path} is from other networks or another seed. Repeat that command to resume "
                t"it, or name a new folder.",
            )
        self.step, self.seconds = int(scalars["step"]), scalars["seconds"]
        self._networks.load_state_dict(select_by_prefix("networks."))
        for optimizer_index, optimizer in enumerate(self._optimizers):
            # A fused optimizer requires each moment to have the memory layout of its parameter.
            moments = {
                index: {
                    name: torch.empty_like(parameter).copy_(moment) if moment.ndim else moment
                    for name, moment in saved_moments.items()
                }
                for index, parameter in enumerate(_list_parameters(optimizer))
                if (saved_moments := select_by_prefix(f"optimiser.{optimizer_index}.{index}."))
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def _list_parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
