"""The detector: FCOS on a feature pyramid from P2, with GMCA."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wiltwatch_models.core.architecture import DetectorConfig
from wiltwatch_models.core.detection import LABELS
from wiltwatch_models.networks.gmca import Gmca
from wiltwatch_models.networks.layers import Backbone, make_conv_block, make_convolution, upsample_features

_PRIOR_PROBABILITY = 0.01


class DetectorOutput(NamedTuple):
    """The detector's dense predictions at P points of N images."""

    classes: Tensor  # (N, P, labels) logits
    centerness: Tensor  # (N, P) logits
    boxes: Tensor  # (N, P, 4) pixels
    points: Tensor  # (P, 2) pixels
    strides: Tensor  # (P,)
    features: Sequence[Tensor] = ()  # the pyramid's levels, finest first

    def compute_scores(self) -> Tensor:
        """(N, P) confidence that the point's box is a diseased crown."""
        return (self.classes[..., 0].sigmoid() * self.centerness.sigmoid()).sqrt()


class Pyramid(nn.Module):
    def __init__(self, channels: list[int], config: DetectorConfig) -> None:
        super().__init__()
        width, light = config.width, config.light
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(in_channels, width, 1, bias=False), nn.BatchNorm2d(width))
            for in_channels in channels
        )
        self.attention = nn.ModuleDict(
            {
                str(stride): Gmca(width, stride, config.gmca_context_px, light=light)
                for stride in config.gmca_strides
            }
        )
        self.outputs = nn.ModuleList(make_conv_block(width, width, light=light) for _ in channels)
        self.strides = config.strides

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels: list[Tensor] = []
        for level in reversed(range(len(features))):
            x = self.laterals[level](features[level])
            if levels:
                x = x + upsample_features(levels[0], 2)
            if (stride := str(self.strides[level])) in self.attention:
                x = x + self.attention[stride](x)
            levels.insert(0, self.outputs[level](x))
        return levels


class Tower(nn.Module):
    """Convolutions shared by all pyramid levels, with a separate batch norm per level."""

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        width, depth = config.width, range(config.head_depth)
        self.convolutions = nn.ModuleList(make_convolution(width, width, light=config.light) for _ in depth)
        self.norms = nn.ModuleDict({f"{s}_{i}": nn.BatchNorm2d(width) for s in config.strides for i in depth})

    def forward(self, x: Tensor, stride: int) -> Tensor:
        for i, conv in enumerate(self.convolutions):
            x = self.norms[f"{stride}_{i}"](conv(x)).relu_()
        return x


class Detector(nn.Module):
    def __init__(self, config: DetectorConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        self.strides = config.strides
        self.backbone = Backbone(config.backbone, config.strides, pretrained=pretrained)
        self.pyramid = Pyramid(self.backbone.channels, config)
        self.class_tower = Tower(config)
        self.box_tower = None if config.light else Tower(config)
        kernel = 1 if config.light else 3
        self.classes = nn.Conv2d(config.width, len(LABELS), kernel, padding=kernel // 2)
        self.geometry = nn.Conv2d(config.width, 5, kernel, padding=kernel // 2)
        for output, bias in (
            (self.classes, math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))),
            (self.geometry, 1.0),
        ):
            nn.init.normal_(output.weight, std=0.01)
            nn.init.constant_(output.get_parameter("bias"), bias)

    def forward(self, pixels: Tensor) -> DetectorOutput:
        """`pixels` is (N, H, W, 3) bytes, with sides that are multiples of the largest stride."""
        return self.predict_from_features(self.backbone(pixels))

    def predict_from_features(self, features: list[Tensor]) -> DetectorOutput:
        levels, outputs, grids = self.pyramid(features), [], []
        for stride, level in zip(self.strides, levels, strict=True):
            class_features = self.class_tower(level, stride)
            box_features = self.box_tower(level, stride) if self.box_tower else class_features
            outputs.append(
                torch.cat([self.classes(class_features), self.geometry(box_features)], dim=1).flatten(2)
            )
            grids.append(_make_point_grid(level, stride))
        # With the points on the last axis, elementwise operations run on long contiguous rows.
        output, grid = torch.cat(outputs, dim=2).float(), torch.cat(grids, dim=1)
        classes, centerness, log_distances = output.split([len(LABELS), 1, 4], dim=1)
        points, strides = grid[:2], grid[2]
        # A distance may be slightly negative, so that a thin box between two points can still be predicted.
        distances = (log_distances.clamp(max=6).exp() - 0.5) * strides
        boxes = torch.cat([points - distances[:, :2], points + distances[:, 2:]], dim=1)
        return DetectorOutput(classes.mT, centerness[:, 0], boxes.mT, points.T, strides, levels)


def _make_point_grid(level: Tensor, stride: int) -> Tensor:
    """(3, cells): x, y and stride of the centre of each cell of a level, row by row."""
    rows, columns = (torch.arange(n, device=level.device, dtype=torch.float32) for n in level.shape[2:])
    y, x = torch.meshgrid((rows + 0.5) * stride, (columns + 0.5) * stride, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, stride)], dim=0).flatten(1)
