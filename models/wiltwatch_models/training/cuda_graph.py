"""A training step replayed as a CUDA graph. The compact networks' kernels are shorter than their launches."""

from collections.abc import Callable

import torch
from torch import Tensor

from wiltwatch_models.training.batch import Batch

# Optimizer state and cuDNN plans are created lazily, and must exist before capture.
_WARMUP_STEP_COUNT = 3


class GraphedStep:
    """Wraps `step`, which must not synchronize with the host, for batches of one shape."""

    def __init__(self, step: Callable[[Batch], Tensor]) -> None:
        self._step, self._call_count = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self._static_tensors: tuple[Batch, Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        self._call_count += 1
        if self._call_count <= _WARMUP_STEP_COUNT:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                loss = self._step(batch)
            torch.cuda.synchronize()
            return loss
        if self._static_tensors is None:
            # The loader's thread pins memory meanwhile, which the default error mode forbids.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._static_tensors = batch, self._step(batch)
        static_batch, static_loss = self._static_tensors
        for static_tensor, tensor in zip(static_batch, batch, strict=True):
            static_tensor.copy_(tensor)
        self._graph.replay()
        return static_loss
