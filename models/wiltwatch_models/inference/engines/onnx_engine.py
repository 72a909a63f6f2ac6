"""The CPU engine."""

import os
from pathlib import Path

from wiltwatch_models.core.engine import OutputArray
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import DETECTOR_FILE, INT8_DETECTOR_FILE, SEGMENTER_FILE
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.core.threads import get_thread_count

# ONNX Runtime reads this variable on import, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

__all__ = ["OnnxEngine", "onnxruntime"]


class OnnxEngine:
    """Runs each call on one thread: parallel tiles use the cores better than intra-op parallelism."""

    def __init__(self, model_directory: Path, *, int8: bool = False) -> None:
        self.threads = get_thread_count()
        self._detector = _create_session(model_directory / (INT8_DETECTOR_FILE if int8 else DETECTOR_FILE))
        self._segmenter = _create_session(model_directory / SEGMENTER_FILE)

    def detect_boxes(self, tiles: Pixels) -> tuple[OutputArray, OutputArray]:
        scores, boxes = self._detector.run(None, {"pixels": tiles})
        return scores, boxes

    def segment_crops(self, crops: Pixels) -> list[OutputArray]:
        return list(self._segmenter.run(None, {"pixels": crops}))


def _create_session(onnx_path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Caching a memory pattern per input shape would make memory grow with every new image size.
    options.enable_mem_pattern = False
    try:
        return onnxruntime.InferenceSession(
            onnx_path.read_bytes(), options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise ModelError("onnx_load_failed", t"{onnx_path} cannot be loaded: {error}") from error
