"""Adapter that uses any of the nine semantic segmentation networks as a model's segmenter."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import pad

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.networks.layers import upsample_features
from wiltwatch_models.networks.semantic.danet import DaNet
from wiltwatch_models.networks.semantic.denseaspp import DenseAspp
from wiltwatch_models.networks.semantic.fcn import Fcn8s
from wiltwatch_models.networks.semantic.ocnet import OcNet
from wiltwatch_models.networks.semantic.segnet import SegNet
from wiltwatch_models.networks.semantic.smp import SmpSegmenter

_LOCAL_NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "fcn-8s": Fcn8s,
    "segnet": SegNet,
    "denseaspp": DenseAspp,
    "danet": DaNet,
    "ocnet": OcNet,
}
_MULTIPLE_PX = 32


class SemanticOutput(NamedTuple):
    masks: Tensor  # (N, H, W) logits
    evidence: Tensor  # (N,) zeros: these networks do not affect a box's score


class SemanticSegmenter(nn.Module):
    """Predicts the diseased pixels of a crop, without separating instances."""

    def __init__(self, config: SemanticConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        self.network = _LOCAL_NETWORKS.get(config.network, SmpSegmenter)(config, pretrained=pretrained)

    def forward(self, crops: Tensor) -> SemanticOutput:
        """`crops` is (N, H, W, C) bytes of any size. Bands after the third are ignored."""
        height, width = crops.shape[1:3]
        padded = pad(crops[..., :3].float(), (0, 0, 0, -width % _MULTIPLE_PX, 0, -height % _MULTIPLE_PX))
        logits = self.network(padded).float()
        masks = upsample_features(logits, padded.shape[1] // logits.shape[2], "bilinear")[
            :, 0, :height, :width
        ]
        return SemanticOutput(masks, masks.new_zeros(masks.shape[0]))
