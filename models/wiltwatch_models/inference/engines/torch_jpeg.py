"""JPEG decoding on the device, with nvJPEG on a GPU. Concurrent calls are decoded as one batch."""

import logging
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.io import ImageReadMode, decode_jpeg

from wiltwatch_models.inference.engines.graph_cache import CAPTURE_LOCK
from wiltwatch_models.inference.engines.torch_pixels import TorchArray, convert_torch_errors, round_half_up

log = logging.getLogger(__name__)

# torchvision refers to TorchCodec, which Wiltwatch does not depend on.
warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision")


class TorchJpegDecoder:
    """Implements `JpegDecoder`."""

    def __init__(self, device: str) -> None:
        self._device = device
        # nvJPEG does not wait for the caller's stream, so it must not reuse memory freed on a busy stream.
        self._stream = torch.cuda.Stream() if device == "cuda" else None
        self._requests: SimpleQueue[tuple[Tensor, Future[Tensor]]] = SimpleQueue()
        self._executor = ThreadPoolExecutor(1, "jpeg")

    def decode_jpeg(
        self, data: bytes, reduction: int, orientation: tuple[bool, bool, bool]
    ) -> TorchArray | None:
        future: Future[Tensor] = Future()
        self._requests.put((torch.from_numpy(np.frombuffer(data, np.uint8).copy()), future))
        self._executor.submit(self._decode_pending_requests)
        if error := future.exception():
            log.info("Decoding a JPEG on the CPU, because the GPU's decoder failed: %s", error)
            return None
        image, (is_swapped, is_x_flipped, is_y_flipped) = future.result(), orientation
        with convert_torch_errors():
            if self._stream:
                image.record_stream(torch.cuda.current_stream())
            if reduction > 1:
                image = round_half_up(avg_pool2d(image.half(), reduction, ceil_mode=True)).byte()
            if is_x_flipped or is_y_flipped:
                image = image.flip([2] * is_x_flipped + [1] * is_y_flipped)
            return TorchArray(image.permute((2, 1, 0) if is_swapped else (1, 2, 0)))

    def _decode_pending_requests(self) -> None:
        requests = [self._requests.get() for _ in range(self._requests.qsize())]
        if not requests:
            return
        try:
            with CAPTURE_LOCK, torch.cuda.stream(self._stream) if self._stream else nullcontext():
                images = decode_jpeg([data for data, _ in requests], ImageReadMode.RGB, self._device)
                if self._stream:
                    self._stream.synchronize()
        except Exception as error:
            for _, future in requests:
                future.set_exception(error)
        else:
            for (_, future), image in zip(requests, images, strict=True):
                future.set_result(image)
