"""DANet (Fu et al., 2019)."""

import torch
from torch import Tensor, nn

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.networks.layers import Backbone, make_conv_block
from wiltwatch_models.networks.semantic.attention import apply_attention


class PositionAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = (nn.Conv2d(width, width // 8, 1, bias=False) for _ in range(2))
        self.value = nn.Conv2d(width, width, 1)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gain * apply_attention(self.query(x), self.key(x), self.value(x))


class ChannelAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        # A sum over all positions overflows half precision.
        with torch.autocast(x.device.type, enabled=False):
            channels = x.flatten(2).float()
            mixed = (channels @ channels.mT).softmax(dim=2) @ channels
        return x + self.gain * mixed.reshape_as(x)


class DaNet(nn.Module):
    """The sum of two branches: attention among positions, and among channels."""

    def __init__(self, config: SemanticConfig, *, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(config.backbone, (8,), pretrained=pretrained, dilated=True)
        in_channels, width = self.backbone.channels[0], 2 * config.width
        self.positions, self.channels = (
            nn.Sequential(make_conv_block(in_channels, width), attention, make_conv_block(width, width))
            for attention in (PositionAttention(width), ChannelAttention())
        )
        self.score = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(width, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        (x,) = self.backbone(pixels)
        logits: Tensor = self.score(self.positions(x) + self.channels(x))
        return logits
