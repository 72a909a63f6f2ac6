import shutil

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from wiltwatch.cli import cli
from wiltwatch_models.core.model_card import (
    DETECTOR_FILE,
    INT8_DETECTOR_FILE,
    STARTER_DIRECTORY,
    Tuning,
    read_card,
)
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.inference.crops import make_detector_input
from wiltwatch_models.inference.engines.onnx_engine import OnnxEngine
from wiltwatch_models.inference.model import Model
from wiltwatch_models.training import graph_rewrites, tuning
from wiltwatch_models.training.quantization import quantize_detector


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(STARTER_DIRECTORY, tmp_path / "model")


@pytest.fixture
def validation_directory(voc_dataset_factory):
    root = voc_dataset_factory(names=[str(number) for number in range(tuning.MIN_CROWNS)])
    shutil.copy(root / "ImageSets/Main/train.txt", root / "ImageSets/Main/val.txt")
    return root


@pytest.fixture
def detector_batch(forest_image):
    return make_detector_input(forest_image.pixels, read_card().architecture)[None]


def run_quantized_detector(model_directory, detector_batch):
    quantize_detector(model_directory / DETECTOR_FILE, [detector_batch], model_directory / INT8_DETECTOR_FILE)
    return OnnxEngine(model_directory, int8=True).detect_boxes(detector_batch)


def test_quantize_detector_approximates_float_outputs(model_directory, detector_batch):
    (scores, boxes), (float_scores, float_boxes) = (
        run_quantized_detector(model_directory, detector_batch),
        OnnxEngine(model_directory).detect_boxes(detector_batch),
    )
    is_crown = float_scores > 0.5
    assert is_crown.sum() > 10
    assert np.abs(scores - float_scores).mean() < 0.02
    assert np.abs(boxes - float_boxes)[is_crown].mean() < 1


def test_quantize_detector_preserves_mean_candidate_score(model_directory, detector_batch):
    (scores, _), (float_scores, _) = (
        run_quantized_detector(model_directory, detector_batch),
        OnnxEngine(model_directory).detect_boxes(detector_batch),
    )
    is_candidate = scores + float_scores > 0.5
    assert scores[is_candidate].mean() == pytest.approx(float_scores[is_candidate].mean(), abs=3e-4)


def test_graph_edits_preserve_outputs(model_directory, detector_batch, monkeypatch):
    edited, edited_graph = (
        run_quantized_detector(model_directory, detector_batch),
        (model_directory / INT8_DETECTOR_FILE).read_bytes(),
    )
    for edit in ("widen_stem", "replace_resize_with_concat"):
        with monkeypatch.context() as patch:
            patch.setattr(graph_rewrites, edit, lambda *_: None)
            assert all(
                map(
                    np.array_equal,
                    edited,
                    run_quantized_detector(model_directory, detector_batch),
                    strict=True,
                )
            )
            assert (model_directory / INT8_DETECTOR_FILE).read_bytes() != edited_graph


def test_quantize_detector_avoids_int16_overflow_without_vnni(model_directory, detector_batch):
    run_quantized_detector(model_directory, detector_batch)
    graph = onnx.load(model_directory / INT8_DETECTOR_FILE).graph
    constant_values = graph_rewrites.get_constants(graph)
    weights = [constant_values[node.input[3]] for node in graph.node if node.op_type == "QLinearConv"]
    assert 2 * 255 * max(np.abs(kernel.astype(int)).max() for kernel in weights) < 2**15


def test_detect_skips_low_prior_boxes_without_changing_results(starter_model, forest_image):
    class Counting(OnnxEngine):
        crops = 0

        def segment_crops(self, crops):
            self.crops += len(crops)
            return super().segment_crops(crops)

    card = starter_model.card.model_copy(
        update={"tuning": Tuning(most_evidence=1), "candidate_threshold": 0.1}
    )
    unfiltered_engine, filtered_engine = Counting(STARTER_DIRECTORY), Counting(STARTER_DIRECTORY)
    all_detections = Model(card, unfiltered_engine).detect(forest_image, 0.08, min_score=0)
    served_detections = Model(card, filtered_engine).detect(forest_image, 0.08)
    assert len(served_detections) >= 3
    assert [detection.box for detection in served_detections] == [
        detection.box for detection in all_detections if detection.score >= card.threshold
    ]
    assert filtered_engine.crops < unfiltered_engine.crops
    candidate_engine = Counting(STARTER_DIRECTORY)
    Model(card, candidate_engine).detect(forest_image, 0.08, min_score=0.8 * card.threshold)
    assert candidate_engine.crops == filtered_engine.crops


def test_tune_model_rejects_inaccurate_int8_detector(model_directory, validation_directory, monkeypatch):
    def write_zeroed_detector(graph_file, samples, output):
        model = onnx.load(graph_file)
        stem = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
        weights = next(initializer for initializer in model.graph.initializer if initializer.name == stem)
        weights.raw_data = bytes(len(weights.raw_data))
        onnx.save(model, output)

    monkeypatch.setattr(tuning, "quantize_detector", write_zeroed_detector)
    tuning.tune_model(read_card(model_directory), model_directory, [Dataset(validation_directory)])
    assert not read_card(model_directory).tuning.int8
    assert not (model_directory / INT8_DETECTOR_FILE).exists()
    assert read_card(model_directory).validation["voc"].ap50 > 0.9


def test_evidence_cap_preserves_served_scores(starter_model, forest_image):
    def get_scores_by_box(cap):
        card = starter_model.card.model_copy(update={"tuning": Tuning(most_evidence=cap)})
        return {
            detection.box: detection.score
            for detection in Model(card, OnnxEngine(STARTER_DIRECTORY)).detect(forest_image, 0.08)
        }

    capped, uncapped = get_scores_by_box(0), get_scores_by_box(None)
    assert len(capped) >= 2
    assert capped == pytest.approx({box: uncapped[box] for box in capped}, abs=2e-4)


def test_tune_command_retunes_and_keeps_version_and_threshold(model_directory, validation_directory):
    (model_directory / DETECTOR_FILE).unlink()
    CliRunner().invoke(cli, ["tune", str(model_directory), str(validation_directory)], catch_exceptions=False)
    before, after = read_card(), Model.load(model_directory).card
    assert (after.version, after.threshold) == (before.version, before.threshold)
    assert after.validation["voc"].ap50 > 0.9
    assert {file.name for file in model_directory.iterdir()} == {
        file.name for file in STARTER_DIRECTORY.iterdir()
    }
