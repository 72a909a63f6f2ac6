import json
from dataclasses import replace

import pytest
from filelock import FileLock

from benchmarks.papers import __main__ as command
from benchmarks.papers import runner
from benchmarks.papers.results import ResultStore, RunResult, compute_run_key
from wiltwatch_models.core.model_card import Metrics, PixelMetrics
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.training import loop as training_loop


@pytest.fixture
def cli_arguments(voc_dataset_factory, tmp_path):
    root = voc_dataset_factory()
    (root / "ImageSets/Main/test.txt").write_text("b")
    return [str(root), "--output", str(tmp_path / "run"), "--no-bfloat16"]


def build_plan(arguments):
    return command._build_plan(command._build_parser().parse_args(arguments))


def test_plan_uses_equal_steps_and_deduplicates_runs(cli_arguments):
    runs = build_plan(cli_arguments).list_runs()
    assert len({compute_run_key(run) for run in runs}) == len(runs) == 5 * 3 + 9 * 2 + 4 * 3
    assert len({(run.part, run.recipe.steps) for run in runs}) == 2


def test_main_skips_completed_and_locked_runs_and_saves_results(cli_arguments, tmp_path, monkeypatch, capsys):
    def record_training(datasets, checkpoint_directory, config, on_step):
        trained_configs.append(config)
        return original_train_networks(
            datasets, checkpoint_directory, replace(config, imagenet=False), on_step
        )

    original_train_networks, trained_configs = training_loop.train_networks, []
    monkeypatch.setattr(training_loop, "train_networks", record_training)
    monkeypatch.setattr(runner.torch, "set_num_threads", lambda _: None)
    cli_arguments += ["--paper", "first", "--seeds", "1", "--detector-steps", "2", "--detector-px", "64"]
    cli_arguments += ["--detector-backbone", "test_resnet", "--detector-width", "8"]
    runs = build_plan(cli_arguments).list_runs()
    with (
        FileLock(tmp_path / "run/locks" / compute_run_key(runs[0])),
        pytest.raises(SystemExit, match="1 of 5 runs"),
    ):
        command.main(cli_arguments)
    assert "| all | no | not run (83.1) |" in capsys.readouterr().out
    command.main(cli_arguments)
    assert trained_configs == [run.recipe for run in (*runs[1:], runs[0])]
    assert "not run" not in capsys.readouterr().out
    assert len(json.loads((tmp_path / "run/results.json").read_text())) == 5
    with pytest.raises(SystemExit, match="5 of 5 runs"):
        command.main([*cli_arguments, "--detector-steps", "3", "--print"])


def test_main_prints_results_with_published_values(cli_arguments, tmp_path, capsys):
    def add_result(run, metrics):
        results.add_result(
            RunResult(name="", key=compute_run_key(run), metrics=metrics, steps=1, cpu_s_per_step=1, cpu_s=1)
        )

    plan, results = build_plan(cli_arguments), ResultStore(tmp_path / "run")
    common_metrics = {
        "images": 1,
        "crowns": 1,
        "threshold": 0.5,
        "recall": 0,
        "precision": 0,
        "false_alarms_per_ha": 0,
    }
    for run, ap50 in zip(plan.build_detector_runs("circle", True), (0.4, 0.5, 0.6), strict=True):
        add_result(run, Metrics(ap50=ap50, recall_at_half=0.25, **common_metrics))
    add_result(
        plan.build_segmenter_run("ocnet", "focal"),
        PixelMetrics(iou=0.1, f1=0.2, pixel_precision=0.3, pixel_recall=0.4),
    )
    with pytest.raises(SystemExit):
        command.main([*cli_arguments, "--print"])
    stdout = capsys.readouterr().out
    assert "| circle | yes | 25.0 ± 0.0 (86.6) | 50.0 ± 10.0 (79.8) | 3 |" in stdout
    assert stdout.count("| 0.100 (0.708) | 0.200 (0.825) | 0.300 (0.838) | 0.400 (0.813) |") == 2
    # The means that the paper prints, which check the figures that were copied from it.
    assert "| Mean | not run (0.656) | not run (0.786) | not run (0.778) | not run (0.795) |" in stdout
    assert "| Mean | not run (0.701) | not run (0.818) | not run (0.829) | not run (0.807) |" in stdout


def test_random_forest_segments_red_disc(cli_arguments):
    assert runner.evaluate_random_forest(Dataset(build_plan(cli_arguments).masks), "test").iou > 0.9
