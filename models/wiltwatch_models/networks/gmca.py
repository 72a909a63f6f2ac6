"""Global multi-scale channel attention."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d

from wiltwatch_models.networks.layers import upsample_features

KERNELS = (3, 5, 7, 9)
CELL_PX = 16


class Gmca(nn.Module):
    """Four channel groups at four kernel sizes, weighed against each other by ECA and then together by SE.

    As published, the weights come from the mean of the whole input, so a crown's score depends on the
    tile that it falls in. With `context_px` the mean is taken over a sliding neighbourhood instead.
    """

    def __init__(self, width: int, stride: int, context_px: int | None, *, light: bool) -> None:
        super().__init__()
        group = width // len(KERNELS)
        self.scales = nn.ModuleList(
            nn.Conv2d(group, group, k, padding=k // 2, groups=group if light else 1) for k in KERNELS
        )
        self.eca = nn.Conv2d(1, 1, (3, 1), padding=(1, 0), bias=False)
        neighbours = torch.eye(group + 2)[1:-1].unfold(1, group, 1).unbind(1)
        diagonals = torch.stack([torch.block_diag(*[diagonal] * len(KERNELS)) for diagonal in neighbours])
        self.register_buffer("diagonals", diagonals.flip(0), persistent=False)
        self.se = nn.Sequential(nn.Conv2d(width, group, 1), nn.ReLU(), nn.Conv2d(group, width, 1))
        self.cell = max(CELL_PX // stride, 1) if context_px else 1
        self.span = context_px // (self.cell * stride) | 1 if context_px else None

    def forward(self, x: Tensor) -> Tensor:
        groups = x.chunk(len(KERNELS), dim=1)
        fused = torch.cat([scale(group) for scale, group in zip(self.scales, groups, strict=True)], dim=1)
        means = self._pool_context(fused)
        scale_weights = self._compute_scale_weights(means)
        # The mean of the reweighted map is the reweighted mean, so the full map is multiplied only once.
        channel_weights = self.se(means * scale_weights).sigmoid()
        return fused * upsample_features(scale_weights * channel_weights, self.cell)

    def _compute_scale_weights(self, means: Tensor) -> Tensor:
        """ECA along each group's channels, then a softmax across the groups.

        ECA's kernel is laid out as a banded 1 x 1 convolution, which ONNX Runtime runs many times faster.
        """
        banded = (self.eca.weight.reshape(3, 1, 1) * self.get_buffer("diagonals")).sum(dim=0)
        odds = conv2d(means, banded[..., None, None]).sigmoid().exp().unflatten(1, (len(KERNELS), -1))
        return torch.div(odds, odds.sum(dim=1, keepdim=True)).reshape(means.shape)

    def _pool_context(self, x: Tensor) -> Tensor:
        if self.span is None:
            return x.mean(dim=(2, 3), keepdim=True)
        cells = avg_pool2d(x, self.cell) if self.cell > 1 else x
        half = self.span // 2
        cells = avg_pool2d(cells, (self.span, 1), stride=1, padding=(half, 0), count_include_pad=False)
        return avg_pool2d(cells, (1, self.span), stride=1, padding=(0, half), count_include_pad=False)
