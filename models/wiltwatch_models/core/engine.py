"""The protocols of inference: an engine runs the networks, and a pipeline adds their preprocessing."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.device import DeviceArray
from wiltwatch_models.core.source import Pixels, Source, Window

OutputArray = NDArray[np.float32]
type Array = NDArray[Any] | DeviceArray


class Engine(Protocol):
    # The number of concurrent calls that suits the engine.
    threads: int

    def detect_boxes(self, tiles: Pixels) -> tuple[OutputArray, OutputArray]:
        """Scores (N, P) and boxes (N, P, 4) for (N, H, W, 3) tiles."""
        ...

    def segment_crops(self, crops: Pixels) -> list[OutputArray]:
        """Mask logits (N, S, S) and evidence (N,) for (N, S, S, 4) crops.

        A compact segmenter of format 2 adds embeddings (N, E) and, if it predicts the
        stage, stage logits (N, 3).
        """
        ...


class TilePipeline(Protocol):
    """The operations on a tile's pixels, which stay where `read_pixels` puts them."""

    def read_pixels(self, source: Source, window: Window, size: tuple[int, int]) -> Array | None:
        """The result of `Source.read`, in this pipeline's memory."""
        ...

    def find_candidates(self, pixels: Array, min_score: float) -> tuple[OutputArray, OutputArray]:
        """Scores (K,) of at least `min_score`, and their boxes (K, 4) in the detector's pixels."""
        ...

    def segment_boxes(self, pixels: Array, boxes: Floats) -> tuple[Array, list[OutputArray]]:
        """The mask logits, and the other outputs of `Engine.segment_crops`, for `boxes` (N, 4)."""
        ...
