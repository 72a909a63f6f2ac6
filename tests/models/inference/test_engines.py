import pytest
import torch

from wiltwatch_models.core.model_card import STARTER_DIRECTORY
from wiltwatch_models.inference.engines.onnx_engine import OnnxEngine
from wiltwatch_models.inference.engines.torch_engine import TorchEngine
from wiltwatch_models.inference.model import Model


@pytest.mark.parametrize("device", ["cuda" if torch.cuda.is_available() else "cpu"])
def test_torch_engine_matches_onnx_engine(starter_model, forest_image, device):
    engines = (
        OnnxEngine(STARTER_DIRECTORY),
        TorchEngine(STARTER_DIRECTORY, starter_model.card.architecture, device),
    )
    onnx_detections, torch_detections = (
        Model(starter_model.card, engine).detect(forest_image, 0.08) for engine in engines
    )
    assert len(onnx_detections) >= 3
    # A GPU computes in half precision.
    tolerance_factor = 5 if device == "cuda" else 1
    for expected, actual in zip(onnx_detections, torch_detections, strict=True):
        assert actual.box == pytest.approx(expected.box, abs=0.2 * tolerance_factor)
        assert actual.score == pytest.approx(expected.score, abs=2e-3 * tolerance_factor)
        assert (
            actual.mask.symmetric_difference(expected.mask).area
            < 0.02 * tolerance_factor * expected.mask.area
        )
