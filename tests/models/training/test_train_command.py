import shutil

import pytest
from typer.testing import CliRunner

from wiltwatch.cli import cli
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import read_card
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.evaluation.metrics import evaluate_model
from wiltwatch_models.inference.model import Model


def run_cli(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def test_train_command_requires_preset_for_width(tmp_path):
    with pytest.raises(ModelError, match="need --preset"):
        run_cli("train", tmp_path, "--output", tmp_path / "model", "--width", "32")


def test_train_command_writes_servable_model_from_zip(voc_dataset_factory, tmp_path):
    root = voc_dataset_factory(root_name="export/VOCdevkit/VOC2007")
    (root / "ImageSets/Main/val.txt").write_text("b")
    archive = shutil.make_archive(tmp_path / "labels", "zip", tmp_path / "export")
    output = run_cli("train", archive, "--output", tmp_path / "model", "--steps", "4", "--batch", "4").stdout

    model = Model.load(tmp_path / "model")
    assert model.card.version in output
    assert model.card.provenance.started_from == read_card().version != model.card.version
    assert model.card.validation["labels.zip"] == evaluate_model(model, Dataset(root), "val")
    files = sorted((tmp_path / "model").iterdir())
    assert [file.suffix for file in files] == [".onnx", ".json", ".onnx", ".safetensors"]
    assert not any(b"site-packages" in file.read_bytes() for file in files)
