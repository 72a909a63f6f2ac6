"""`wiltwatch check-gpu`, with the torch pipeline on the CPU in place of a GPU."""

import re

import pytest
import torch
from typer.testing import CliRunner

from wiltwatch.cli import cli
from wiltwatch.commands import check_gpu
from wiltwatch_models.core.model_card import STARTER_DIRECTORY, read_card
from wiltwatch_models.inference.engines.torch_pipeline import TorchPipeline

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding capabilities")


@pytest.fixture
def pipeline(monkeypatch):
    pipeline = TorchPipeline(STARTER_DIRECTORY, read_card().architecture, "cpu")
    monkeypatch.setattr("wiltwatch_models.inference.engines.factory.probe_gpu", lambda: "Test GPU")
    monkeypatch.setattr("wiltwatch_models.inference.model.open_gpu_pipeline", lambda *_: pipeline)
    for name, value in {"_PHOTO_WIDTH": 1024, "_PHOTO_HEIGHT": 768, "_TIMED_PHOTO_COUNT": 1}.items():
        monkeypatch.setattr(check_gpu, name, value)
    return pipeline


def test_check_gpu_reports_agreement_and_speed(pipeline):
    result = CliRunner().invoke(cli, ["check-gpu"])
    assert result.exit_code == 0
    assert result.output.startswith("GPU: Test GPU\n")
    assert re.search(r"Crowns: [5-8] found by both, 0 by only one", result.output)
    assert float(re.search(r"Speed: ([\d.]+) photos a second", result.output)[1]) > 0


def test_check_gpu_fails_when_scores_differ(pipeline, monkeypatch):
    find_candidates = pipeline.find_candidates

    def find_lower_scored_candidates(pixels, min_score):
        scores, boxes = find_candidates(pixels, min_score)
        return 0.5 * scores, boxes

    monkeypatch.setattr(pipeline, "find_candidates", find_lower_scored_candidates)
    assert "disagrees with the CPU" in str(CliRunner().invoke(cli, ["check-gpu"]).exception)


def test_check_gpu_fails_after_fallback_to_cpu(pipeline, monkeypatch):
    def raise_out_of_memory(_pixels):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(pipeline, "_run_detector", raise_out_of_memory)
    assert "failed during the check" in str(CliRunner().invoke(cli, ["check-gpu"]).exception)


def test_check_gpu_reports_unreadable_photo(pipeline, tmp_path):
    (tmp_path / "empty.jpg").touch()
    assert "empty.jpg is empty" in str(CliRunner().invoke(cli, ["check-gpu", str(tmp_path)]).exception)


def test_check_gpu_fails_without_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "finds no NVIDIA GPU" in str(CliRunner().invoke(cli, ["check-gpu"]).exception)
