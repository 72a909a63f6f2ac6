"""Export of trained networks to the files of a model directory."""

import hashlib
import logging
import warnings
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.export import Dim

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.model_card import DETECTOR_FILE, SEGMENTER_FILE, WEIGHTS_FILE
from wiltwatch_models.networks.two_stage import ServedDetector, ServedSegmenter, TwoStageNetwork


def export_networks(networks: TwoStageNetwork, architecture: Architecture, model_directory: Path) -> str:
    """Write the weights and, except for a baseline, the two ONNX graphs.

    Returns the model version, a hash of the weights.
    """
    networks = networks.cpu().eval()
    weights = save({name: value.contiguous() for name, value in networks.state_dict().items()})
    (model_directory / WEIGHTS_FILE).write_bytes(weights)
    if architecture.is_servable:
        write_detector(networks, architecture, model_directory)
        write_segmenter(networks, architecture, model_directory)
    return hashlib.sha256(weights).hexdigest()[:12]


def write_detector(networks: TwoStageNetwork, architecture: Architecture, model_directory: Path) -> None:
    stride = max(architecture.detector.strides)
    tiles = torch.zeros(2, 10 * stride, 12 * stride, 3, dtype=torch.uint8)
    dynamic_axes = {0: Dim("images"), 1: stride * Dim("rows"), 2: stride * Dim("columns")}
    _write_onnx(ServedDetector(networks), tiles, dynamic_axes, model_directory / DETECTOR_FILE)


def write_segmenter(networks: TwoStageNetwork, architecture: Architecture, model_directory: Path) -> None:
    crop_px = architecture.segmenter.crop_px
    crops = torch.zeros(2, crop_px, crop_px, 4, dtype=torch.uint8)
    _write_onnx(ServedSegmenter(networks), crops, {0: Dim("crops")}, model_directory / SEGMENTER_FILE)


def _write_onnx(
    network: nn.Module, example_input: Tensor, dynamic_axes: dict[int, Dim], onnx_path: Path
) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (example_input,),
            input_names=["pixels"],
            dynamic_shapes=[dynamic_axes],
            verbose=False,
        )
    assert program is not None
    # The exporter records each node's stack trace, which contains paths on the training machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    program.save(onnx_path, external_data=False)
