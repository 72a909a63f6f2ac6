import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from wiltwatch.cli import cli
from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import STARTER_DIRECTORY, WEIGHTS_FILE, read_card, write_card
from wiltwatch_models.inference.model import Model

BIAS_KEY = "detector.classes.bias"


@pytest.fixture
def second_model_directory(tmp_path):
    return shutil.copytree(STARTER_DIRECTORY, tmp_path / "other")


@pytest.fixture
def average_command(voc_dataset_factory, second_model_directory, tmp_path):
    def run_average(models=(STARTER_DIRECTORY, second_model_directory), output=tmp_path / "mean"):
        arguments = [
            "average",
            voc_dataset_factory(),
            "--output",
            output,
            *(f"--model={model_directory}" for model_directory in models),
        ]
        CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        return output

    return run_average


def modify_weights(model_directory, name, transform):
    weights = load_file(STARTER_DIRECTORY / WEIGHTS_FILE)
    save_file(weights | {name: transform(weights[name]).contiguous()}, model_directory / WEIGHTS_FILE)
    return weights[name]


def test_average_writes_servable_model_with_mean_weights(
    average_command, second_model_directory, forest_image
):
    bias = modify_weights(second_model_directory, BIAS_KEY, lambda bias: bias + 0.2)
    model_directory = average_command()
    assert torch.allclose(load_file(model_directory / WEIGHTS_FILE)[BIAS_KEY], bias + 0.1)
    assert read_card(model_directory).version != read_card().version
    assert len(Model.load(model_directory).detect(forest_image, 0.08)) >= 3


def test_average_rejects_dissimilar_weights(average_command, second_model_directory):
    modify_weights(
        second_model_directory, "detector.pyramid.laterals.0.0.weight", lambda weights: weights.roll(1, 0)
    )
    with pytest.raises(ModelError, match="too unlike"):
        average_command()


def test_average_rejects_different_architectures(average_command, second_model_directory):
    write_card(read_card().model_copy(update={"architecture": PRESETS["paper"]}), second_model_directory)
    with pytest.raises(ModelError, match="other networks"):
        average_command()


def test_average_rejects_existing_output_model(average_command, second_model_directory):
    with pytest.raises(ModelError, match="already holds a model"):
        average_command(output=second_model_directory)


def test_average_requires_two_models(average_command):
    with pytest.raises(ModelError, match="at least twice"):
        average_command(models=[STARTER_DIRECTORY])
