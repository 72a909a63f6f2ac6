"""U-Net, PSPNet, DeepLabv3 and DeepLabv3+, from segmentation_models.pytorch."""

from typing import Any

import segmentation_models_pytorch as smp
from torch import Tensor, nn

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.networks.layers import normalize_pixels, require_backbone


class SmpSegmenter(nn.Module):
    def __init__(self, config: SemanticConfig, *, pretrained: bool) -> None:
        super().__init__()
        require_backbone(config.backbone)
        width = config.width
        choices: dict[str, tuple[type[nn.Module], dict[str, Any]]] = {
            "unet": (smp.Unet, {"decoder_channels": [max(width >> i, 4) for i in range(5)]}),
            # By default the library stops PSPNet's backbone at stride 8, where the original dilates the rest.
            "pspnet": (smp.PSPNet, {"psp_out_channels": 2 * width, "encoder_depth": 5, "output_stride": 8}),
            "deeplabv3": (smp.DeepLabV3, {"decoder_channels": width}),
            "deeplabv3+": (
                smp.DeepLabV3Plus,
                {"decoder_channels": width, "decoder_atrous_rates": (6, 12, 18)},
            ),
        }
        network, options = choices[config.network]
        self.body = network(
            encoder_name=f"tu-{config.backbone}", encoder_weights=pretrained or None, **options
        )

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.body(normalize_pixels(pixels))
        return logits
