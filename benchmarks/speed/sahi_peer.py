"""Times SAHI with an Ultralytics model on request. Runs in a separate environment, without Wiltwatch.

Each line on stdin is a JSON request, and each line on stdout is its response. Models are stored in the
working directory. They are untrained and detect nothing, so SAHI spends no time on masks or on merging.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

# Disable telemetry, network access and automatic installs. OpenVINO sends nothing if it cannot import its
# telemetry module.
os.environ.update(
    YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(Path.cwd()), ORT_DISABLE_TELEMETRY="1"
)
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
# The libraries print to stdout, so redirect it to stderr and reserve the original for responses.
RESPONSE_STREAM = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import rasterio  # noqa: E402
from sahi import AutoDetectionModel  # noqa: E402
from sahi.predict import get_sliced_prediction  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.nn.tasks import SegmentationModel  # noqa: E402

_STRIDE = 32
_COMMAND_LINE_SLICE_PX = 512
_WINDOW_PX = 8192
_IMREAD_REDUCTION_FLAGS = {1: 0, 2: 16, 4: 32, 8: 64}


@cache
def load_model(name: str, engine: str, size: tuple[int, int] | None = None) -> Any:
    """Load the model, exporting it for one slice `size` if needed, since a fixed shape runs fastest."""
    weights_path = Path(f"{name}-{size[0]}x{size[1]}.pt" if size else f"{name}.pt")
    if not weights_path.exists():
        model = YOLO(f"{name}.yaml")
        model.model = SegmentationModel(f"{name}.yaml", nc=1, verbose=False)
        model.model.task, model.model.args = "segment", {"task": "segment"}
        model.save(weights_path)
    path = weights_path.stem + {"torch": ".pt", "onnx": ".onnx", "openvino": "_openvino_model"}[engine]
    if not Path(path).exists():
        YOLO(weights_path).export(format=engine, imgsz=size)
    detection_model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=path, task="segment", device="cpu"
    )
    assert detection_model.has_mask
    detection_model.image_size = size
    detection_model.perform_inference(np.zeros((*(size or (640, 640)), 3), np.uint8))
    return detection_model


def build_default_predictor(request: dict[str, Any]) -> Callable[[str], int]:
    """Use the `sahi predict` defaults: full resolution, 512 px slices, 20% overlap, a full-image pass."""
    model, side = load_model(request["model"], "torch"), _COMMAND_LINE_SLICE_PX
    return lambda file: len(get_sliced_prediction(file, model, side, side, verbose=0).object_prediction_list)


def build_tuned_predictor(request: dict[str, Any]) -> Callable[[str], int]:
    """Use Wiltwatch's resolution and overlap, with equal slices of the smallest sufficient size."""
    scale, overlap = request["scale"], request["overlap_px"]
    shape = request["height"], request["width"]
    is_mosaic = request["files"][0].endswith(".tif")
    window = (
        tuple(_compute_slice_size(side, _WINDOW_PX, overlap / scale) for side in shape)
        if is_mosaic
        else shape
    )
    rows, columns = (round(side * scale) for side in window)
    slice_height, slice_width = (
        _compute_slice_size(side, request["slice_px"], overlap) for side in (rows, columns)
    )
    model = load_model(request["model"], request["engine"], (slice_height, slice_width))

    def predict_file(file: str) -> int:
        detection_count = 0
        for pixels in (
            _read_windows(file, window, overlap / scale) if is_mosaic else [_read_photo(file, scale)]
        ):
            ratios = min(overlap / slice_height, 0.5), min(overlap / slice_width, 0.5)
            result = get_sliced_prediction(
                _downscale_image(pixels, columns, rows),
                model,
                slice_height,
                slice_width,
                *ratios,
                perform_standard_pred=False,
                verbose=0,
            )
            detection_count += len(result.object_prediction_list)
        return detection_count

    return predict_file


def _compute_slice_size(length: int, max_size: int, overlap: float) -> int:
    """Return the size, a multiple of `_STRIDE`, of the fewest overlapping slices that cover `length`."""
    slice_count = max(math.ceil((length - overlap) / (max_size - overlap)), 1)
    return math.ceil((length + (slice_count - 1) * overlap) / slice_count / _STRIDE) * _STRIDE


def _read_photo(file: str, scale: float) -> np.ndarray:
    return np.asarray(
        cv2.imread(file, cv2.IMREAD_COLOR_RGB | _IMREAD_REDUCTION_FLAGS[2 ** int(math.log2(1 / scale))])
    )


def _read_windows(file: str, shape: tuple[int, ...], overlap: float) -> Iterator[np.ndarray]:
    """Yield the mosaic in windows, because SAHI loads its whole input into memory."""
    with rasterio.open(file, NUM_THREADS="ALL_CPUS") as mosaic:
        starts = (
            np.linspace(0, length - side, math.ceil((length - overlap) / (side - overlap)), dtype=int)
            for length, side in zip(mosaic.shape, shape, strict=True)
        )
        for y, x in product(*starts):
            yield np.asarray(cv2.merge(list(mosaic.read(window=((y, y + shape[0]), (x, x + shape[1]))))))


def _downscale_image(pixels: np.ndarray, columns: int, rows: int) -> np.ndarray:
    while (current_shape := pixels.shape[:2]) != (rows, columns):
        pixels = cv2.resize(
            pixels, (max(columns, (current_shape[1] + 1) // 2), max(rows, (current_shape[0] + 1) // 2))
        )
    return pixels


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        predict_file = (build_default_predictor if request["engine"] == "torch" else build_tuned_predictor)(
            request
        )
        clock = getattr(time, request["clock"])
        start_time = clock()
        detection_count = sum(map(predict_file, request["files"]))
        print(
            json.dumps({"seconds": clock() - start_time, "found": detection_count}),
            file=RESPONSE_STREAM,
            flush=True,
        )


if __name__ == "__main__":
    main()
