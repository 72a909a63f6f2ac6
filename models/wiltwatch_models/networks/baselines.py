"""The first paper's baselines, from torchvision. They are trained and evaluated, but not served."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool, LastLevelP6P7

from wiltwatch_models.core.architecture import DetectorConfig
from wiltwatch_models.core.detection import DISEASED, LABELS
from wiltwatch_models.networks.gmca import Gmca
from wiltwatch_models.networks.layers import Backbone

_MAX_BOXES = 300


class BaselineOutput(NamedTuple):
    """The diseased-crown detections of N images, padded to B with boxes of score 0."""

    confidences: Tensor  # (N, B)
    boxes: Tensor  # (N, B, 4) pixels

    def compute_scores(self) -> Tensor:
        return self.confidences


class _Features(nn.Module):
    """torchvision's feature pyramid on the same backbones as FCOS, with GMCA added to its levels."""

    def __init__(self, config: DetectorConfig, *, pretrained: bool) -> None:
        super().__init__()
        width = self.out_channels = config.width
        self.backbone = Backbone(config.backbone, config.strides, pretrained=pretrained)
        extra_blocks = LastLevelP6P7(width, width) if config.network == "retinanet" else LastLevelMaxPool()
        self.pyramid = FeaturePyramidNetwork(self.backbone.channels, width, extra_blocks)
        self.attention = nn.ModuleDict(
            {str(config.strides.index(s)): Gmca(width, s, None, light=False) for s in config.gmca_strides}
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images.permute(0, 2, 3, 1))
        levels: dict[str, Tensor] = self.pyramid({str(i): x for i, x in enumerate(features)})
        return levels | {i: levels[i] + gmca(levels[i]) for i, gmca in self.attention.items()}


class _IdentityTransform(GeneralizedRCNNTransform):  # type: ignore[misc]
    """Disables torchvision's resize to 800 px, which would change the GSD."""

    def __init__(self) -> None:
        super().__init__(0, 0, image_mean=[0] * 3, image_std=[1] * 3)

    def resize(self, image: Tensor, target: object = None) -> tuple[Tensor, object]:
        return image, target


class Baseline(nn.Module):
    def __init__(self, config: DetectorConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        features, class_count = _Features(config, pretrained=pretrained), len(LABELS)
        if config.network == "retinanet":
            self.first_class = 0
            self.body = RetinaNet(features, class_count, detections_per_img=_MAX_BOXES)
        else:
            self.first_class = 1  # Faster R-CNN's class 0 is the background.
            anchor_sizes = [(32,), (64,), (128,), (256,), (512,)]
            self.body = FasterRCNN(
                features,
                class_count + 1,
                rpn_anchor_generator=AnchorGenerator(anchor_sizes, [(0.5, 1, 2)] * len(anchor_sizes)),
                box_detections_per_img=_MAX_BOXES,
            )
        self.body.transform = _IdentityTransform()

    def forward(self, pixels: Tensor) -> BaselineOutput:
        """`pixels` is (N, H, W, 3) bytes."""
        scores = torch.zeros(len(pixels), _MAX_BOXES, device=pixels.device)
        boxes = scores.new_zeros(*scores.shape, 4)
        for image_index, prediction in enumerate(self.body(_convert_to_image_list(pixels))):
            is_diseased = prediction["labels"] == self.first_class + LABELS.index(DISEASED)
            count = int(is_diseased.sum())
            scores[image_index, :count], boxes[image_index, :count] = (
                prediction["scores"][is_diseased],
                prediction["boxes"][is_diseased],
            )
        return BaselineOutput(scores, boxes)

    def compute_loss(self, pixels: Tensor, boxes: list[Tensor], labels: list[Tensor]) -> Tensor:
        """For each image, `boxes` is (B, 4) and `labels` is (B,) indices into LABELS."""
        targets = [
            {"boxes": image_boxes, "labels": image_labels + self.first_class}
            for image_boxes, image_labels in zip(boxes, labels, strict=True)
        ]
        return torch.stack(
            [loss_term.float() for loss_term in self.body(_convert_to_image_list(pixels), targets).values()]
        ).sum()


def _convert_to_image_list(pixels: Tensor) -> list[Tensor]:
    return list(pixels.permute(0, 3, 1, 2).float())
