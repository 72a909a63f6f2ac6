"""The module that holds the detector and the segmenter for training, storage and serving."""

from collections.abc import Collection
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from wiltwatch_models.core.architecture import Architecture, SemanticConfig
from wiltwatch_models.core.engine import OutputArray
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import WEIGHTS_FILE
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.core.variants import NetworkRole
from wiltwatch_models.networks.baselines import Baseline
from wiltwatch_models.networks.detector import Detector
from wiltwatch_models.networks.segmenter import Segmenter, SegmenterOutput
from wiltwatch_models.networks.semantic.segmenter import SemanticSegmenter


class TwoStageNetwork(nn.Module):
    def __init__(self, architecture: Architecture, *, pretrained: Collection[NetworkRole] = ()) -> None:
        """The backbones of the `pretrained` networks start from ImageNet."""
        super().__init__()
        detector, segmenter = architecture.detector, architecture.segmenter
        self.detector: nn.Module = (Detector if detector.network == "fcos" else Baseline)(
            detector, pretrained="detector" in pretrained
        )
        self.segmenter: nn.Module = (
            SemanticSegmenter(segmenter, pretrained="segmenter" in pretrained)
            if isinstance(segmenter, SemanticConfig)
            else Segmenter(segmenter, pretrained="segmenter" in pretrained)
        )


def load_networks(model_directory: Path, architecture: Architecture) -> TwoStageNetwork:
    networks = TwoStageNetwork(architecture)
    try:
        networks.load_state_dict(load_file(model_directory / WEIGHTS_FILE))
    except (OSError, SafetensorError, RuntimeError) as error:
        weights_path = model_directory / WEIGHTS_FILE
        raise ModelError(
            "weights_mismatch", t"{weights_path} does not hold the weights that its card names."
        ) from error
    return networks.eval()


def run_network(network: nn.Module, pixels: Pixels) -> list[OutputArray]:
    """Run `network` on `pixels` on the network's device, and return its outputs as NumPy arrays."""
    with torch.no_grad():
        outputs = network(torch.tensor(pixels, device=next(network.parameters()).device))
    return [output.float().cpu().numpy() for output in outputs]


class ServedDetector(nn.Module):
    """The detector with the outputs of `Engine.detect_boxes`."""

    def __init__(self, networks: TwoStageNetwork) -> None:
        super().__init__()
        self.detector = networks.detector

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        detector_output = self.detector(pixels)
        return detector_output.compute_scores(), detector_output.boxes


class ServedSegmenter(nn.Module):
    """The segmenter with the outputs of `Engine.segment_crops`."""

    def __init__(self, networks: TwoStageNetwork) -> None:
        super().__init__()
        self.segmenter = networks.segmenter

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output = self.segmenter(pixels)
        optional_outputs = (output.embeddings, output.stages) if isinstance(output, SegmenterOutput) else ()
        return output.masks, output.evidence, *(tensor for tensor in optional_outputs if tensor is not None)
