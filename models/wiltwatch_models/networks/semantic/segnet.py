"""SegNet (Badrinarayanan et al., 2015)."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, max_unpool2d

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.networks.layers import make_conv_block, normalize_pixels
from wiltwatch_models.networks.semantic.vgg import build_vgg_stages


class SegNet(nn.Module):
    """The decoder mirrors the encoder, and unpools with the encoder's max-pooling indices."""

    def __init__(self, config: SemanticConfig, *, pretrained: bool) -> None:
        super().__init__()
        self.encoder, channels = build_vgg_stages(config.backbone, pretrained=pretrained)
        self.decoder = nn.ModuleList()
        for i in reversed(range(len(channels))):
            width, depth = channels[i], len(list(self.encoder[i].children()))
            output_layer = make_conv_block(width, channels[i - 1]) if i else nn.Conv2d(width, 1, 3, padding=1)
            self.decoder.append(
                nn.Sequential(*(make_conv_block(width, width) for _ in range(depth - 1)), output_layer)
            )

    def forward(self, pixels: Tensor) -> Tensor:
        x, pooling_indices = normalize_pixels(pixels), []
        for stage in self.encoder:
            x, indices = max_pool2d(stage(x), 2, return_indices=True)
            pooling_indices.append(indices)
        for stage in self.decoder:
            x = stage(max_unpool2d(x, pooling_indices.pop(), [2, 2]))
        return x
