"""A tile's array operations in torch. Only candidate boxes and the masks of accepted boxes reach the host."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.device import DeviceArray, DeviceSource
from wiltwatch_models.core.engine import Array, OutputArray
from wiltwatch_models.core.source import Source, Window
from wiltwatch_models.inference.engines.graph_cache import GraphCache, TensorFunction
from wiltwatch_models.inference.engines.torch_jpeg import TorchJpegDecoder
from wiltwatch_models.inference.engines.torch_pixels import (
    TorchArray,
    convert_torch_errors,
    make_detector_tensor,
)
from wiltwatch_models.networks.crop_sampling import sample_segmenter_input
from wiltwatch_models.networks.two_stage import ServedDetector, ServedSegmenter, load_networks

log = logging.getLogger(__name__)

# Each input shape costs cuDNN plans and a graph, so the segmenter's inputs are padded to a few shapes.
_CANVAS_MULTIPLE_PX = 1280
_CROP_PIXELS_PER_BATCH = (2**16, 2**18, 2**20)


class TorchPipeline:
    """Implements `TilePipeline`. Any failure of the device raises `DeviceError`."""

    def __init__(self, model_directory: Path, architecture: Architecture, device: str) -> None:
        networks = load_networks(model_directory, architecture).requires_grad_(False)
        with convert_torch_errors():
            networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._graphs = GraphCache() if device == "cuda" else None
            self._decoder = TorchJpegDecoder(device)
        self._detector, self._segmenter = ServedDetector(networks), ServedSegmenter(networks)
        self._architecture, self._device = architecture, device
        self._batch_sizes = [max(n // architecture.segmenter.crop_px**2, 1) for n in _CROP_PIXELS_PER_BATCH]
        self.uses_float16 = device == "cuda"

    def read_pixels(self, source: Source, window: Window, size: tuple[int, int]) -> DeviceArray | None:
        if isinstance(source, DeviceSource) and (
            pixels := source.read_on_device(self._decoder, window, size)
        ):
            return pixels
        if (host_pixels := source.read(window, size)) is None:
            return None
        with convert_torch_errors():
            return TorchArray(torch.tensor(np.ascontiguousarray(host_pixels), device=self._device))

    def find_candidates(self, pixels: Array, min_score: float) -> tuple[OutputArray, OutputArray]:
        used_float16 = self.uses_float16
        with convert_torch_errors():
            (rows,) = self._run_function(
                self._run_detector, _pad_pixels(pixels, self._architecture.multiple_px)
            )
            # The negation keeps the rows whose score is NaN.
            candidates = rows[~(rows[:, 0] < min_score)].cpu().numpy()
        if used_float16 and not np.isfinite(candidates).all():
            self._switch_to_float32()
            return self.find_candidates(pixels, min_score)
        return candidates[:, 0], candidates[:, 1:]

    def segment_boxes(self, pixels: Array, boxes: Floats) -> tuple[Array, list[OutputArray]]:
        used_float16 = self.uses_float16
        batch_size = next((size for size in self._batch_sizes if size >= len(boxes)), self._batch_sizes[-1])
        padded_boxes = np.pad(boxes.astype(np.float32), ((0, -len(boxes) % batch_size), (0, 0)), "edge")
        with convert_torch_errors():
            canvas = _pad_pixels(pixels, _CANVAS_MULTIPLE_PX)
            image_size = torch.tensor(pixels.shape[1::-1], device=self._device)
            batch_outputs = [
                self._run_function(self._run_segmenter, canvas, batch, image_size)
                for batch in torch.from_numpy(padded_boxes).to(self._device).split(batch_size)
            ]
            masks, *tensors = (torch.cat(parts) for parts in zip(*batch_outputs, strict=True))
            outputs = [tensor.cpu().numpy()[: len(boxes)] for tensor in tensors]
        if used_float16 and not all(np.isfinite(output).all() for output in outputs):
            self._switch_to_float32()
            return self.segment_boxes(pixels, boxes)
        return TorchArray(masks[: len(boxes)]), outputs

    def _run_function(self, function: TensorFunction, *inputs: Tensor) -> list[Tensor]:
        if self._graphs is None:
            return function(*inputs)
        return self._graphs.run_function(function, *inputs, variant=self.uses_float16)

    def _run_detector(self, pixels: Tensor) -> list[Tensor]:
        """Return (P, 5) rows of score and box."""
        detector_input = make_detector_tensor(pixels, self._architecture)
        with self._make_autocast():
            scores, boxes = self._detector(detector_input)
        return [torch.cat([scores[0, :, None], boxes[0]], dim=1)]

    def _run_segmenter(self, pixels: Tensor, boxes: Tensor, image_size: Tensor) -> list[Tensor]:
        image_indices = boxes.new_zeros(len(boxes), dtype=torch.long)
        crops = sample_segmenter_input(pixels[None], image_indices, boxes, self._architecture, image_size)
        with self._make_autocast():
            masks, evidence, *optional_outputs = self._segmenter(crops)
        # The masks stay on the device, so an overflow in them is reported through `evidence`.
        return [masks, evidence.masked_fill(~masks.sum(dim=(1, 2)).isfinite(), torch.nan), *optional_outputs]

    def _make_autocast(self) -> torch.autocast:
        # The networks cast their outputs back to float32 before computing coordinates.
        return torch.autocast(self._device, torch.float16, enabled=self.uses_float16, cache_enabled=False)

    def _switch_to_float32(self) -> None:
        log.warning("The model's activations overflow float16. Using float32, which is slower.")
        self.uses_float16 = False


def _pad_pixels(pixels: Array, multiple_px: int) -> Tensor:
    """Pad (H, W, 3) `pixels` with black at the right and the bottom, to multiples of `multiple_px`."""
    assert isinstance(pixels, TorchArray)
    height, width = pixels.shape[:2]
    return pad(pixels.tensor, (0, 0, 0, -width % multiple_px, 0, -height % multiple_px))
