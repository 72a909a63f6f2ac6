"""The entry points of inference in torch. Importing this module takes seconds."""

from pathlib import Path

import torch
from torch import nn

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.device import DeviceError, log_cpu_fallback
from wiltwatch_models.core.engine import OutputArray, TilePipeline
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.inference.engines.torch_pipeline import TorchPipeline
from wiltwatch_models.inference.engines.torch_pixels import convert_torch_errors
from wiltwatch_models.networks.two_stage import ServedDetector, ServedSegmenter, load_networks


def probe_cuda_device() -> str:
    """Run a convolution on the GPU, and return the GPU's name.

    `torch.cuda.is_available` is also true for a GPU for which this build of torch has no kernels.
    """
    if not torch.cuda.is_available():
        raise DeviceError(
            "gpu_not_found", t"torch {torch.__version__} finds no NVIDIA GPU with a driver that it supports."
        )
    with convert_torch_errors():
        ones = torch.ones(1, 1, 3, 3, device="cuda")
        torch.conv2d(ones, ones).item()
        return torch.cuda.get_device_name()


def open_cuda_pipeline(model_directory: Path, architecture: Architecture) -> TilePipeline | None:
    """Return None, with a warning, if the model does not fit on the GPU."""
    try:
        return TorchPipeline(model_directory, architecture, "cuda")
    except DeviceError as error:
        log_cpu_fallback(error)
        return None


class TorchEngine:
    """Runs the networks on inputs from the host: for baselines, calibration and evaluation."""

    # One thread traces outlines while the other feeds the GPU.
    threads = 2

    def __init__(self, model_directory: Path, architecture: Architecture, device: str) -> None:
        networks = load_networks(model_directory, architecture).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device = device
        self._detector, self._segmenter = ServedDetector(networks), ServedSegmenter(networks)

    def detect_boxes(self, tiles: Pixels) -> tuple[OutputArray, OutputArray]:
        scores, boxes = self._run_network(self._detector, tiles)
        return scores, boxes

    def segment_crops(self, crops: Pixels) -> list[OutputArray]:
        return self._run_network(self._segmenter, crops)

    def _run_network(self, network: nn.Module, pixels: Pixels) -> list[OutputArray]:
        batch, on_gpu = torch.from_numpy(pixels), self._device == "cuda"
        if on_gpu:
            batch = batch.pin_memory().to(self._device, non_blocking=True)
        # The networks cast their outputs back to float32 before computing coordinates.
        with torch.inference_mode(), torch.autocast(self._device, torch.float16, enabled=on_gpu):
            return [output.float().cpu().numpy() for output in network(batch)]
