"""Pixels in device memory: the torch forms of `resample_image` and `make_detector_input`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, interpolate

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.device import DeviceError
from wiltwatch_models.core.preprocessing import (
    CELL_PX,
    GREY_LEVEL,
    NEIGHBORHOOD_PX,
    NEIGHBORHOOD_SAMPLE_STEP_PX,
)
from wiltwatch_models.core.source import iter_resampling_sizes
from wiltwatch_models.networks.crop_sampling import subtract_local_mean


@contextmanager
def convert_torch_errors() -> Iterator[None]:
    """Raise `DeviceError` for an error from torch, such as out of memory."""
    try:
        yield
    except RuntimeError as error:
        # The lines after the first are debugging advice.
        cause = str(error).strip().partition("\n")[0]
        raise DeviceError("gpu_failed", t"{cause}") from error


@dataclass(frozen=True)
class TorchArray:
    """Implements `DeviceArray`."""

    tensor: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def __getitem__(self, index: Any, /) -> TorchArray:
        with convert_torch_errors():
            return TorchArray(self.tensor[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        with convert_torch_errors():
            return self.tensor.contiguous().cpu().numpy()

    def resample(self, size: tuple[int, int]) -> TorchArray:
        if self.shape[1::-1] == size:
            return self
        with convert_torch_errors():
            image = _resample_image(self.tensor.permute(2, 0, 1)[None].float(), size)
            return TorchArray(image[0].permute(1, 2, 0).byte())


def make_detector_tensor(pixels: Tensor, architecture: Architecture) -> Tensor:
    """Return the (1, h, w, 3) detector input for `pixels` (H, W, 3), which are already padded."""
    reduction = architecture.reduction
    size = pixels.shape[1] // reduction, pixels.shape[0] // reduction
    image = _resample_image(pixels.permute(2, 0, 1)[None].float(), size)
    if architecture.balanced and architecture.detector.light:
        image = _normalize_colors(image, CELL_PX // reduction)
    return image.permute(0, 2, 3, 1).contiguous()


def round_half_up(values: Tensor) -> Tensor:
    """Round in place as OpenCV's and libjpeg's integer arithmetic does."""
    return values.add_(0.5).floor_()


def _resample_image(image: Tensor, size: tuple[int, int]) -> Tensor:
    for width, height in iter_resampling_sizes((image.shape[3], image.shape[2]), size):
        image = round_half_up(interpolate(image, (height, width), mode="bilinear"))
    return image


def _normalize_colors(image: Tensor, cell_px: int) -> Tensor:
    """Apply `normalize_colors` to `image` (1, 3, H, W)."""
    height, width = image.shape[2:]
    step, span = cell_px * NEIGHBORHOOD_SAMPLE_STEP_PX // CELL_PX, NEIGHBORHOOD_PX // CELL_PX
    samples = interpolate(image, (max(height // step, 1), max(width // step, 1)))
    samples = torch.cat([samples, 255 * samples.amax(dim=1, keepdim=True).sign()], dim=1)
    cells = adaptive_avg_pool2d(samples, (max(height // cell_px, 1), max(width // cell_px, 1)))
    sums = avg_pool2d(cells, span, stride=1, padding=span // 2)
    means = ((255 * sums[:, :3] + GREY_LEVEL) / (sums[:, 3:] + 1)).round()
    coarse = round_half_up(interpolate(means, samples.shape[2:], mode="bilinear"))
    return subtract_local_mean(image, interpolate(coarse, (height, width)))
