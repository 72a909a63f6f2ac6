"""The encoder of FCN-8s and SegNet."""

import timm
import torch
from torch import nn

from wiltwatch_models.networks.layers import make_conv_block


def build_vgg_stages(name: str, *, pretrained: bool) -> tuple[nn.ModuleList, list[int]]:
    """Return a VGG's five convolutional stages, without their pooling layers, and their channel counts.

    A batch norm is added after each convolution, as in SegNet.
    """
    # Without pretrained weights only the shapes are needed, and the classifier alone would allocate 500 MB.
    with torch.device("cpu" if pretrained else "meta"):
        layers = timm.create_model(name, pretrained=pretrained).get_submodule("features")
    stages, channels, stage = nn.ModuleList(), [], nn.Sequential()
    for layer in layers.children():
        if isinstance(layer, nn.Conv2d):
            stage.append(make_conv_block(layer.in_channels, width := layer.out_channels))
            if pretrained:
                stage[-1].get_submodule("0").load_state_dict({"weight": layer.weight})
        elif isinstance(layer, nn.MaxPool2d):
            stages.append(stage)
            channels.append(width)
            stage = nn.Sequential()
    return stages, channels
