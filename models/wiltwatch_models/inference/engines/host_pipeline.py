"""A tile's array operations in NumPy and OpenCV, around an engine that runs the networks."""

import numpy as np

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.engine import Array, Engine, OutputArray
from wiltwatch_models.core.source import Pixels, Source, Window
from wiltwatch_models.inference.crops import make_detector_input, make_segmenter_input

_CROP_PIXELS_PER_BATCH = 2**16


class HostPipeline:
    """Implements `TilePipeline`."""

    def __init__(self, engine: Engine, architecture: Architecture) -> None:
        self._engine, self._architecture = engine, architecture

    def read_pixels(self, source: Source, window: Window, size: tuple[int, int]) -> Pixels | None:
        return source.read(window, size)

    def find_candidates(self, pixels: Array, min_score: float) -> tuple[OutputArray, OutputArray]:
        detector_input = make_detector_input(np.asarray(pixels), self._architecture)
        (scores,), (boxes,) = self._engine.detect_boxes(np.stack([detector_input]))
        indices = np.flatnonzero(scores >= min_score)
        return scores[indices], boxes[indices]

    def segment_boxes(self, pixels: Array, boxes: Floats) -> tuple[Array, list[OutputArray]]:
        batch_size = max(_CROP_PIXELS_PER_BATCH // self._architecture.segmenter.crop_px**2, 1)
        batch_outputs = [
            self._engine.segment_crops(
                make_segmenter_input(
                    np.asarray(pixels), boxes[start : start + batch_size], self._architecture
                )
            )
            for start in range(0, len(boxes), batch_size)
        ]
        masks, *outputs = (np.concatenate(parts) for parts in zip(*batch_outputs, strict=True))
        return masks, outputs
