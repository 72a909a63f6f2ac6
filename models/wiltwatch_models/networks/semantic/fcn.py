"""FCN-8s (Long et al., 2015)."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.networks.layers import make_conv_block, normalize_pixels, upsample_features
from wiltwatch_models.networks.semantic.vgg import build_vgg_stages


class Fcn8s(nn.Module):
    """Scores from pool5, upsampled and added to those from pool4 and then pool3."""

    def __init__(self, config: SemanticConfig, *, pretrained: bool) -> None:
        super().__init__()
        self.stages, channels = build_vgg_stages(config.backbone, pretrained=pretrained)
        self.score3, self.score4 = (nn.Conv2d(in_channels, 1, 1) for in_channels in channels[2:4])
        self.score5 = nn.Sequential(
            make_conv_block(channels[4], config.width // 2), nn.Conv2d(config.width // 2, 1, 1)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        pools = [normalize_pixels(pixels)]
        for stage in self.stages:
            pools.append(max_pool2d(stage(pools[-1]), 2))
        stride_16_logits = upsample_features(self.score5(pools[5]), 2, "bilinear") + self.score4(pools[4])
        stride_8_logits: Tensor = upsample_features(stride_16_logits, 2, "bilinear") + self.score3(pools[3])
        return stride_8_logits
