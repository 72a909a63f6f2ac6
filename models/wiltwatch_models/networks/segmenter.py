"""The compact segmenter: a light DeepLabv3+ on a crop, with a small head that verifies the crop's box."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from wiltwatch_models.core.architecture import SegmenterConfig
from wiltwatch_models.core.detection import STAGES
from wiltwatch_models.networks.layers import Backbone, make_conv_block, upsample_features

OUTPUT_STRIDE = 16
EMBEDDING_WIDTH = 128
_SUMMARY_CELLS = 4
_BOX_DELTA_SCALE = 0.1


class SegmenterOutput(NamedTuple):
    masks: Tensor  # (N, H, W) logits
    evidence: Tensor  # (N,) log odds, beyond the detector's, that the box holds one diseased crown
    # (N, 4) box corrections, as fractions of the crop. An auxiliary task: they do not improve served boxes.
    box_deltas: Tensor
    embeddings: Tensor  # (N, EMBEDDING_WIDTH)
    stages: Tensor | None  # (N, len(STAGES)) logits


class Aspp(nn.Module):
    """Atrous spatial pyramid pooling."""

    def __init__(self, in_channels: int, config: SegmenterConfig) -> None:
        super().__init__()
        width = config.width
        self.branches = nn.ModuleList([make_conv_block(in_channels, width, kernel=1)])
        self.branches.extend(
            make_conv_block(in_channels, width, light=True, dilation=rate) for rate in config.atrous_rates
        )
        self.whole = nn.Sequential(nn.Conv2d(in_channels, width, 1), nn.ReLU())
        self.project = make_conv_block(width * (len(self.branches) + 1), width, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        branch_outputs = [branch(x) for branch in self.branches]
        global_features = self.whole(x.mean(dim=(2, 3), keepdim=True)).expand_as(branch_outputs[0])
        projected: Tensor = self.project(torch.cat([*branch_outputs, global_features], dim=1))
        return projected


class Refinement(nn.Module):
    """A decoder stage: upsample, concatenate a shallow feature map, and convolve."""

    def __init__(self, in_channels: int, shallow_channels: int, out_channels: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        skip_channels = min(48, shallow_channels // 2)
        self.skip = make_conv_block(shallow_channels, skip_channels, kernel=1)
        self.mix = nn.Sequential(make_conv_block(in_channels + skip_channels, out_channels, light=True))

    def forward(self, x: Tensor, shallow: Tensor) -> Tensor:
        mixed: Tensor = self.mix(
            torch.cat([upsample_features(x, self.factor, "bilinear"), self.skip(shallow)], dim=1)
        )
        return mixed


class Segmenter(nn.Module):
    def __init__(self, config: SegmenterConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        strides = (OUTPUT_STRIDE, *config.skip_strides)
        self.backbone = Backbone(config.backbone, strides[::-1], pretrained=pretrained, bands=4)
        deep_channels, *shallow_channels = self.backbone.channels[::-1]
        self.aspp = Aspp(deep_channels, config)
        widths = [config.width] + [config.width // 4] * len(shallow_channels)
        self.decoder = nn.ModuleList(
            Refinement(widths[i], shallow_channels[i], widths[i + 1], strides[i] // strides[i + 1])
            for i in range(len(shallow_channels))
        )
        self.mask = nn.Conv2d(widths[-1], 1, 3, padding=1)
        self.mask_stride = strides[-1]
        self.summary_cell = max(config.crop_px // OUTPUT_STRIDE // _SUMMARY_CELLS, 1)
        summary_size = config.width * (config.crop_px // OUTPUT_STRIDE // self.summary_cell) ** 2
        self.check = nn.Sequential(
            nn.Flatten(), nn.Linear(summary_size, EMBEDDING_WIDTH), nn.ReLU(), nn.Linear(EMBEDDING_WIDTH, 5)
        )
        self.stage = nn.Linear(EMBEDDING_WIDTH, len(STAGES)) if config.predicts_stage else None

    def forward(self, crops: Tensor) -> SegmenterOutput:
        """`crops` is (N, H, W, 4) bytes from `make_segmenter_input`."""
        deep, *shallow = self.backbone(crops)[::-1]
        x = self.aspp(deep)
        flatten, embed, activate, verify = self.check
        embeddings = embed(flatten(avg_pool2d(x, self.summary_cell)))
        verification = verify(activate(embeddings)).float()
        stages = None if self.stage is None else self.stage(embeddings).float()
        for stage, features in zip(self.decoder, shallow, strict=True):
            x = stage(x, features)
        masks = upsample_features(self.mask(x).float(), self.mask_stride, "bilinear")[:, 0]
        return SegmenterOutput(
            masks, verification[:, 0], verification[:, 1:] * _BOX_DELTA_SCALE, embeddings.float(), stages
        )
