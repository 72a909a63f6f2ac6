"""The teacher: the compact detector, widened and fused with DINOv2. It is distilled and never served."""

from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from wiltwatch_models.core.architecture import DetectorConfig
from wiltwatch_models.networks.detector import Detector, DetectorOutput
from wiltwatch_models.networks.layers import normalize_pixels

ENCODER_NAME = "vit_small_patch14_dinov2.lvd142m"
TOKEN_WIDTH = 384
# The side of the image area that one token covers. The image is resized so that this is one ViT patch.
TOKEN_PX = 16
_PATCH_PX = 14
_BLOCK_INDICES = [5, 8, 11]
_WIDTH = 160


class TeacherOutput(NamedTuple):
    detections: DetectorOutput
    tokens: Tensor  # (N, TOKEN_WIDTH, H / TOKEN_PX, W / TOKEN_PX), from the encoder's last block


class Teacher(nn.Module):
    """Predicts at the same points as a detector built from `config`."""

    def __init__(self, config: DetectorConfig, *, pretrained: bool) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            ENCODER_NAME, pretrained=pretrained, dynamic_img_size=True, drop_path_rate=0.1
        )
        wide_config = config.model_copy(update={"width": _WIDTH, "head_depth": 2})
        self.detector = Detector(wide_config, pretrained=pretrained)
        self.reduction = nn.Conv2d(TOKEN_WIDTH * len(_BLOCK_INDICES), _WIDTH, 1)
        self.adapters = nn.ModuleList(
            nn.Sequential(nn.Conv2d(_WIDTH, channel_count, 1, bias=False), nn.BatchNorm2d(channel_count))
            for channel_count in self.detector.backbone.channels
        )

    def forward(self, pixels: Tensor, detector_input: Tensor) -> TeacherOutput:
        """`pixels` is the (N, H, W, 3) image, and `detector_input` is what the student sees of it."""
        size = [side // TOKEN_PX * _PATCH_PX for side in pixels.shape[1:3]]
        token_maps = self.encoder.forward_intermediates(  # type: ignore[operator]
            interpolate(normalize_pixels(pixels), size, mode="bilinear"),
            indices=_BLOCK_INDICES,
            norm=True,
            intermediates_only=True,
        )
        tokens = self.reduction(torch.cat(token_maps, dim=1))
        features = [
            level + adapter(_resize_tokens(tokens, level))
            for level, adapter in zip(self.detector.backbone(detector_input), self.adapters, strict=True)
        ]
        return TeacherOutput(self.detector.predict_from_features(features), token_maps[-1])


def _resize_tokens(tokens: Tensor, level: Tensor) -> Tensor:
    height, width = level.shape[2:]
    if height > tokens.shape[2]:
        return interpolate(tokens, (height, width), mode="bilinear")
    return adaptive_avg_pool2d(tokens, (height, width))
