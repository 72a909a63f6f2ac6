"""OCNet (Yuan et al., 2018), in its base form."""

import torch
from torch import Tensor, nn

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.networks.layers import Backbone, make_conv_block
from wiltwatch_models.networks.semantic.attention import apply_attention


class OcNet(nn.Module):
    """Concatenates each position with its object context: the similarity-weighted mean of all positions."""

    def __init__(self, config: SemanticConfig, *, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(config.backbone, (8,), pretrained=pretrained, dilated=True)
        width, inner = 2 * config.width, config.width
        self.reduce = make_conv_block(self.backbone.channels[0], width)
        self.key = make_conv_block(width, inner, kernel=1)
        self.value = nn.Conv2d(width, inner, 1, bias=False)
        self.widen = nn.Conv2d(inner, width, 1, bias=False)
        self.score = nn.Sequential(
            make_conv_block(2 * width, width, kernel=1), nn.Dropout2d(0.05), nn.Conv2d(width, 1, 1)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.reduce(*self.backbone(pixels))
        keys = self.key(x)
        context = self.widen(apply_attention(keys, keys, self.value(x), scale=keys.shape[1] ** -0.5))
        logits: Tensor = self.score(torch.cat([context, x], dim=1))
        return logits
