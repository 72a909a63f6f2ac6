"""Layers shared by the detector and the segmenters."""

import logging
from typing import Any

import timm
import torch
from torch import Tensor, nn

from wiltwatch_models.core.errors import ModelError

# timm warns about unused classifier weights when it loads a backbone.
logging.getLogger("timm").setLevel(logging.ERROR)

_DEEPEST_STAGE = 4


class Backbone(nn.Module):
    """A timm network that takes (N, H, W, C) bytes and gives a feature map for each of `strides`."""

    def __init__(
        self, name: str, strides: tuple[int, ...], *, pretrained: bool, bands: int = 3, dilated: bool = False
    ) -> None:
        """With `dilated`, the last map comes from the deepest stage, run at that stride as in DeepLab."""
        super().__init__()
        require_backbone(name)
        stages = [stride.bit_length() - 2 for stride in strides]
        dilation: dict[str, Any] = {}
        if dilated:
            stages[-1], dilation = _DEEPEST_STAGE, {"output_stride": strides[-1]}
        body = timm.create_model(
            name, pretrained=pretrained, features_only=True, in_chans=bands, out_indices=stages, **dilation
        )
        info = getattr(body, "feature_info")  # noqa: B009 - typed as Tensor | Module otherwise
        self.channels: list[int] = info.channels()
        # timm's mobile networks would otherwise run the blocks after the last requested stage.
        last_module, *submodule_path = info.module_name()[-1].split(".")
        if last_module == "blocks":
            body.blocks = body.get_submodule("blocks")[: int(submodule_path[0]) + 1]  # type: ignore[index]
        self.body = body

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return list(self.body(normalize_pixels(pixels)))


def require_backbone(name: str) -> None:
    if not timm.is_model(name):
        raise ModelError(
            "backbone_unknown",
            t"timm has no backbone called {name}. Try resnet18, or see timm.list_models().",
        )


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert (N, H, W, C) bytes to (N, C, H, W) floats, standardized by approximate ImageNet statistics."""
    return (pixels.permute(0, 3, 1, 2).float() - 114) / 58


def make_convolution(
    in_channels: int, out_channels: int, *, light: bool, kernel: int = 3, dilation: int = 1
) -> nn.Module:
    """A same-size convolution with no bias, separable when `light`."""
    padding = dilation * (kernel // 2)
    if not light or kernel == 1:
        return nn.Conv2d(in_channels, out_channels, kernel, padding=padding, dilation=dilation, bias=False)
    return nn.Sequential(
        nn.Conv2d(
            in_channels,
            in_channels,
            kernel,
            padding=padding,
            dilation=dilation,
            groups=in_channels,
            bias=False,
        ),
        nn.Conv2d(in_channels, out_channels, 1, bias=False),
    )


def make_conv_block(
    in_channels: int, out_channels: int, *, light: bool = False, kernel: int = 3, dilation: int = 1
) -> nn.Module:
    """Convolution, batch norm and ReLU."""
    return nn.Sequential(
        make_convolution(in_channels, out_channels, light=light, kernel=kernel, dilation=dilation),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def upsample_features(x: Tensor, factor: int, mode: str = "nearest") -> Tensor:
    return x if factor == 1 else torch.nn.functional.interpolate(x, scale_factor=factor, mode=mode)
