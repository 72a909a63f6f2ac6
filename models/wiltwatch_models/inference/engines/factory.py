"""Selection of the device and the inference engine for this machine."""

import os
from pathlib import Path
from shutil import which
from typing import Literal

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.device import DeviceError, log_cpu_fallback
from wiltwatch_models.core.engine import Engine, TilePipeline
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.extras import TORCH_REQUIRED_MESSAGE, can_train

DEVICE_VARIABLE = "WILTWATCH_DEVICE"


def choose_device() -> Literal["cpu", "cuda"]:
    """Return the device that WILTWATCH_DEVICE names. `auto`, the default, is a working GPU, else the CPU."""
    setting = os.environ.get(DEVICE_VARIABLE) or "auto"
    if setting not in ("auto", "cpu", "cuda"):
        raise ModelError(
            "device_setting_invalid", t"{DEVICE_VARIABLE} is {setting!r}. Set it to auto, cpu or cuda."
        )
    # Importing torch takes seconds, so `auto` probes the GPU only if the NVIDIA driver is installed.
    if setting == "cpu" or (setting == "auto" and not (which("nvidia-smi") and can_train())):
        return "cpu"
    try:
        probe_gpu()
    except DeviceError as error:
        if setting == "cuda":
            raise DeviceError(
                "gpu_unusable", t"{DEVICE_VARIABLE} is cuda, but the GPU cannot be used: {error}"
            ) from error
        log_cpu_fallback(error)
        return "cpu"
    return "cuda"


def probe_gpu() -> str:
    """Return the name of the GPU if it works. Otherwise raise `DeviceError` with the cause."""
    if not can_train():
        raise DeviceError(
            "gpu_needs_torch", t"torch is not installed. Run: uv pip install -e '.[torch]' -c constraints.txt"
        )
    from wiltwatch_models.inference.engines.torch_engine import probe_cuda_device

    return probe_cuda_device()


def open_engine(model_directory: Path, architecture: Architecture, *, int8: bool = False) -> Engine:
    if not architecture.is_servable and not can_train():
        raise ModelError(
            "baseline_needs_torch",
            t"A baseline runs only in the torch that trained it. {TORCH_REQUIRED_MESSAGE}",
        )
    if (device := choose_device()) == "cuda" or not architecture.is_servable:
        from wiltwatch_models.inference.engines.torch_engine import TorchEngine

        return TorchEngine(model_directory, architecture, device)
    return open_cpu_engine(model_directory, int8=int8)


def open_cpu_engine(model_directory: Path, *, int8: bool = False) -> Engine:
    # The API's process imports this module too, and seldom runs a model.
    from wiltwatch_models.inference.engines.onnx_engine import OnnxEngine

    return OnnxEngine(model_directory, int8=int8)


def open_gpu_pipeline(model_directory: Path, architecture: Architecture) -> TilePipeline | None:
    """Return None if the chosen device is the CPU."""
    if choose_device() == "cpu":
        return None
    from wiltwatch_models.inference.engines.torch_engine import open_cuda_pipeline

    return open_cuda_pipeline(model_directory, architecture)
