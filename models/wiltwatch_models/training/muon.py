"""The Muon optimizer, which orthogonalizes the update of each weight matrix."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_MIN_DIMENSION = 16


def is_muon_parameter(parameter: Tensor) -> bool:
    """Return whether Muon optimizes `parameter`. Stems, depthwise and output layers are too narrow."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= _MIN_DIMENSION


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """The matrix with each singular value brought to about 1, by a Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    x: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Replaces `torch.optim.Muon`, which rejects convolutions and uses bfloat16, emulated on most CPUs."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    if not (state := self.state[weight]):
                        state["momentum"] = torch.zeros_like(weight)
                    momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                    update = orthogonalize_matrix(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                    # This gives a step about the size of AdamW's at the same rate.
                    step_size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape) * step_size)
