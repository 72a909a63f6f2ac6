"""DenseASPP (Yang et al., 2018)."""

import torch
from torch import Tensor, nn

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.networks.layers import Backbone, make_conv_block

RATES = (3, 6, 12, 18, 24)


class DenseAspp(nn.Module):
    """A cascade of atrous convolutions, each of which takes the outputs of all previous ones."""

    def __init__(self, config: SemanticConfig, *, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(config.backbone, (8,), pretrained=pretrained, dilated=True)
        in_channels, width, growth = self.backbone.channels[0], config.width, config.width // 4
        self.cascade = nn.ModuleList(
            nn.Sequential(
                make_conv_block(in_channels + i * growth, width, kernel=1),
                make_conv_block(width, growth, dilation=rate),
            )
            for i, rate in enumerate(RATES)
        )
        self.score = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(in_channels + len(RATES) * growth, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        (x,) = self.backbone(pixels)
        for layer in self.cascade:
            x = torch.cat([x, layer(x)], dim=1)
        logits: Tensor = self.score(x)
        return logits
