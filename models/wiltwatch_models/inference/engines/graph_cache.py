"""CUDA graphs for inference, one for each input shape.

A compact network is hundreds of short kernels. Launching them from Python takes longer than running them,
and each launch waits for the GIL while other threads trace outlines. A graph is one launch.
"""

import threading
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

type TensorFunction = Callable[..., list[Tensor]]

_MAX_GRAPH_COUNT = 256
# Graphs share their input buffers and their memory pool, and a capture excludes any other capture or replay.
_GRAPH_LOCK = threading.Lock()
# Held by a capture, and by calls that may synchronize the whole device, which would invalidate a capture.
CAPTURE_LOCK = threading.Lock()


class GraphCache:
    def __init__(self) -> None:
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._buffers: dict[tuple[int, torch.dtype, int], Tensor] = {}
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def run_function(self, function: TensorFunction, *inputs: Tensor, variant: Hashable) -> list[Tensor]:
        """Return `function(*inputs)`. `function` must not synchronize with the host.

        `variant` identifies any other state that `function` reads. Each value gets a graph of its own.
        """
        # A bound method in the key would be a reference cycle, which keeps a dropped model's GPU memory.
        key = function.__name__, variant, *(tensor.shape for tensor in inputs)
        with _GRAPH_LOCK:
            buffers = [self._get_buffer(index, tensor).copy_(tensor) for index, tensor in enumerate(inputs)]
            # Reinsertion keeps the dictionary in order of last use.
            graph, outputs = (
                self._graphs.pop(key) if key in self._graphs else self._capture_graph(function, buffers)
            )
            self._graphs[key] = graph, outputs
            if len(self._graphs) > _MAX_GRAPH_COUNT:
                del self._graphs[next(iter(self._graphs))]
            graph.replay()
            return [output.clone() for output in outputs]

    def _get_buffer(self, index: int, tensor: Tensor) -> Tensor:
        """Return the static tensor for argument `index`. Shapes of similar size share their memory."""
        capacity = 1 << tensor.numel().bit_length()
        if (key := (index, tensor.dtype, capacity)) not in self._buffers:
            self._buffers[key] = tensor.new_empty(capacity)
        return self._buffers[key][: tensor.numel()].view(tensor.shape)

    def _capture_graph(
        self, function: TensorFunction, inputs: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.current_stream().synchronize()
        with torch.cuda.stream(self._stream):
            # cuDNN builds its plans on the first call, which cannot be captured.
            function(*inputs)
            self._stream.synchronize()
            # `torch.cuda.graph` would also empty the allocator's cache on every capture.
            with CAPTURE_LOCK:
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    outputs = function(*inputs)
                finally:
                    graph.capture_end()
        return graph, outputs
