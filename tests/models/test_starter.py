import json
from functools import cache

import pytest
from typer.testing import CliRunner

from wiltwatch.cli import cli
from wiltwatch_models.core.model_card import STARTER_DIRECTORY
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.evaluation.metrics import evaluate_model


@cache
def evaluate_starter_model(dataset_directory):
    return json.loads(
        CliRunner()
        .invoke(cli, ["evaluate", str(dataset_directory), "--gsd", "0.08", "--json"], catch_exceptions=False)
        .stdout
    )


@pytest.mark.parametrize(
    ("name", "measure", "target"),
    [
        ("discoloured", "ap50", 0.5),
        ("pdt", "ap50", 0.72),
        ("laoshan", "ap50", 0.68),
        ("laoshan", "iou", 0.7),
    ],
)
def test_starter_model_meets_accuracy_targets(real_data_directory, name, measure, target):
    assert evaluate_starter_model(real_data_directory / name)[measure] >= target


@pytest.mark.parametrize(
    ("name", "stated"), [("discoloured", 0.542), ("pdt", 0.817), ("laoshan", 0.829), ("masson", 0.719)]
)
def test_starter_model_ap50_matches_card(real_data_directory, name, stated):
    assert evaluate_starter_model(real_data_directory / name)["ap50"] == pytest.approx(stated, abs=0.005)


def test_starter_model_tells_red_from_grey(real_data_directory):
    assert evaluate_starter_model(real_data_directory / "masson")["red_grey_accuracy"] >= 0.9


def test_starter_model_finds_crowns_in_close_ups_without_gsd(real_data_directory, starter_model):
    assert evaluate_model(starter_model, Dataset(real_data_directory / "masson-frames"), "test").ap50 >= 0.65


def test_starter_model_false_positive_rate_matches_card(real_data_directory):
    rate = evaluate_starter_model(real_data_directory / "lookalikes")["false_alarms_per_ha"]
    assert rate == pytest.approx(1.05, abs=0.3)


@pytest.mark.xfail(reason="The starter has four false positives in these 3.8 ha, where three would pass.")
def test_starter_model_has_low_false_positive_rate_on_lookalikes(real_data_directory):
    assert evaluate_starter_model(real_data_directory / "lookalikes")["false_alarms_per_ha"] <= 1


def test_starter_model_size_is_under_40_mb():
    assert sum(file.stat().st_size for file in STARTER_DIRECTORY.iterdir()) < 40e6
