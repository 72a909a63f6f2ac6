import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from torchvision.ops import box_iou
from typer.testing import CliRunner

from wiltwatch.cli import cli
from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import DETECTOR_FILE, STARTER_DIRECTORY, read_card
from wiltwatch_models.core.source import ArraySource
from wiltwatch_models.core.variants import Variant
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.inference.model import Model
from wiltwatch_models.networks.detector import Detector
from wiltwatch_models.networks.two_stage import TwoStageNetwork, load_networks
from wiltwatch_models.training import export, paper_segmenter_trainer
from wiltwatch_models.training import loop as training_loop
from wiltwatch_models.training.base_trainer import TrainingBudget
from wiltwatch_models.training.paper_detector_trainer import DetectorTrainer
from wiltwatch_models.training.paper_samplers import RotatedCropSampler, WholeImageSampler
from wiltwatch_models.training.sample import Instance, TrainingSample
from wiltwatch_models.training.tiles import load_tile

PAPER_ARCHITECTURE = PRESETS["paper"]
SMALL_ARCHITECTURE = Variant(backbone="test_resnet", width=16, crop_px=64).build_architecture(
    PAPER_ARCHITECTURE
)
SMALL_OPTIONS = ["--backbone", "test_resnet", "--width", "16", "--no-imagenet", "--batch", "2"]


def run_cli(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False).stdout


def has_equal_weights(network_a, network_b):
    return all(
        map(torch.equal, network_a.state_dict().values(), network_b.state_dict().values(), strict=True)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sampling all", "--sampling needs"),
        ("--detector faster-rcnn --sampling all", "--sampling needs"),
        ("--detector retinanet --gmca", "fcos and faster-rcnn"),
        ("--segmenter unet --no-gmca", "need --detector"),
        ("--preset compact --loss dice", "need --segmenter"),
        ("--preset compact --segmenter unet", "Leave out --preset"),
        ("--segmenter segnet --backbone resnet34", "VGG-16"),
        ("--segmenter unet --crop 100", "multiple of 32"),
        ("--segmenter unet --backbone no_such_network", "timm has no"),
        ("--steps 5 --epochs 1", "not both"),
    ],
)
def test_train_command_rejects_invalid_option_combinations(voc_dataset_factory, tmp_path, options, message):
    with pytest.raises(ModelError, match=message):
        run_cli("train", voc_dataset_factory(), "--output", tmp_path / "model", *options.split())


def test_train_command_requires_masks_for_new_segmenter(voc_dataset_factory, tmp_path):
    root = voc_dataset_factory()
    for mask in (root / "SegmentationClass").iterdir():
        mask.unlink()
    with pytest.raises(ModelError, match="learns from masks"):
        run_cli("train", root, "--output", tmp_path / "model", "--segmenter", "unet")


def test_train_networks_resumes_deterministically_and_depends_on_seed(
    voc_dataset_factory, tmp_path, monkeypatch
):
    def raise_interrupt(step, loss, progress):
        if step in (2, 6):
            raise KeyboardInterrupt

    def run_training(directory_name, on_step=None, **changes):
        return training_loop.train_networks(
            datasets, tmp_path / directory_name, replace(config, **changes), on_step
        )[0]

    monkeypatch.setattr(training_loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    datasets, config = (
        [Dataset(voc_dataset_factory())],
        training_loop.TrainingConfig(SMALL_ARCHITECTURE, 4, batch=2, scene_px=64, imagenet=False),
    )
    progress_values = []
    uninterrupted = run_training("unbroken", lambda step, loss, progress: progress_values.append(progress))
    assert progress_values == [n / 8 for n in range(1, 9)]
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_training("broken", raise_interrupt)
    with pytest.raises(ModelError, match="another seed"):
        run_training("broken", seed=1)
    assert has_equal_weights(run_training("broken", raise_interrupt), uninterrupted)
    assert not has_equal_weights(run_training("other", seed=1), uninterrupted)


def test_segmenter_trainer_keeps_weights_with_best_validation_f1(voc_dataset_factory, monkeypatch):
    example, network, rng = (
        Dataset(voc_dataset_factory()).read_example("a"),
        TwoStageNetwork(SMALL_ARCHITECTURE).segmenter,
        np.random.default_rng(0),
    )
    # Only the second of the four predictions is correct.
    predictions = iter([0 * example.mask, example.mask, 1 - example.mask, np.ones_like(example.mask)])
    monkeypatch.setattr(
        paper_segmenter_trainer, "run_segmenter_only", lambda *_: next(predictions).astype(float)
    )
    segmenter_trainer = paper_segmenter_trainer.SegmenterTrainer(
        network,
        SMALL_ARCHITECTURE,
        1e-3,
        TrainingBudget(4),
        validation=[example],
        steps_per_epoch=1,
        bfloat16=False,
    )
    sampler, weights = RotatedCropSampler([load_tile(example, 0.08)], 64, batch_size=2, seed=0), []
    for step in range(4):
        segmenter_trainer.train_step(sampler.sample_batch(step, rng))
        weights.append(next(network.parameters()).clone())
    segmenter_trainer.finalize_weights()
    assert [torch.equal(next(network.parameters()), step_weights) for step_weights in weights] == [
        False,
        True,
        False,
        False,
    ]


def test_train_command_combines_new_segmenter_with_starter_detector(
    voc_dataset_factory, tmp_path, monkeypatch
):
    root, model_directory = voc_dataset_factory(), tmp_path / "model"
    # Exporting the starter's detector again would take most of the time.
    monkeypatch.setattr(
        export, "write_detector", lambda *_: shutil.copy(STARTER_DIRECTORY / DETECTOR_FILE, model_directory)
    )
    options = ["--segmenter", "unet", "--loss", "dice", "--crop", 128, "--steps", 40, "--learning-rate", 0.02]
    run_cli("train", root, "--output", model_directory, *options, *SMALL_OPTIONS)

    model = Model.load(model_directory)
    starter_networks = load_networks(STARTER_DIRECTORY, read_card().architecture)
    assert has_equal_weights(
        load_networks(model_directory, model.card.architecture).detector, starter_networks.detector
    )
    outline = model.segment_box(ArraySource(Dataset(root).read_example("a").pixels), 0.08, (60, 40, 120, 100))
    disc = shapely.Point(90.5, 70.5).buffer(29)
    # The box itself would give 0.73.
    assert (outline & disc).area / (outline | disc).area > 0.8
    evaluate_options = [
        "--model",
        model_directory,
        "--split",
        "train",
        "--alone",
        "segmenter",
        "--report",
        tmp_path / "r.html",
    ]
    assert json.loads(run_cli("evaluate", root, *evaluate_options, "--json"))["iou"] > 0.8
    assert "Diseased pixels" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("options", ["faster-rcnn --gmca", "retinanet"])
def test_baseline_trains_and_evaluates_but_model_load_rejects_it(voc_dataset_factory, tmp_path, options):
    root, model_directory = voc_dataset_factory(), tmp_path / "model"
    run_cli(
        "train",
        root,
        "--output",
        model_directory,
        "--epochs",
        2,
        "--detector",
        *options.split(),
        *SMALL_OPTIONS,
    )
    assert read_card(model_directory, allow_baselines=True).provenance.steps == 2
    metrics = json.loads(run_cli("evaluate", root, "--model", model_directory, "--split", "train", "--json"))
    assert (metrics["crowns"], metrics["misses_by_size"]["medium"]["crowns"]) == (2, 2)
    with pytest.raises(ModelError, match="only for `wiltwatch evaluate`"):
        Model.load(model_directory)


def test_detector_trainer_overfits_small_real_batch(real_data_directory):
    """From random weights, at ten times the paper's rate, so that it takes seconds."""
    dataset, rng = Dataset(real_data_directory / "pdt"), np.random.default_rng(0)
    tiles = [load_tile(dataset.read_example(name), 0.08) for name in dataset.list_names("train")[:4]]
    samples = WholeImageSampler(tiles, 64, batch_size=4, seed=0).sample_batch(0, rng)
    torch.manual_seed(0)
    detector = Detector(PAPER_ARCHITECTURE.detector)
    network_trainer = DetectorTrainer(detector, PAPER_ARCHITECTURE, 0.01, TrainingBudget(30), bfloat16=False)
    losses = [network_trainer.train_step(samples) for _ in range(30)]
    assert losses[-1] < 0.5 * losses[0]
    output = detector(torch.from_numpy(np.stack([sample.pixels for sample in samples])))
    for sample, scores, boxes in zip(samples, output.compute_scores(), output.boxes, strict=True):
        assert box_iou(boxes[scores.argmax()][None], torch.from_numpy(sample.get_boxes())).max() > 0.5


def test_detector_trainer_downweights_empty_batch_before_and_after_resume(tmp_path):
    rng = np.random.default_rng(0)
    empty_sample = TrainingSample(
        rng.integers(256, size=(128, 128, 3), dtype=np.uint8), np.zeros((128, 128), np.uint16)
    )
    dense_sample = replace(
        empty_sample, instances=[Instance(np.array([x, 0, x + 30, 30.0])) for x in (0, 40, 80)]
    )
    detector = Detector(SMALL_ARCHITECTURE.detector)
    new_trainer, warmed_up_trainer, resumed_trainer = (
        DetectorTrainer(detector, SMALL_ARCHITECTURE, 0, TrainingBudget(9), bfloat16=False) for _ in range(3)
    )
    warmed_up_trainer.train_step([dense_sample])
    warmed_up_trainer.save_checkpoint(tmp_path / "checkpoint", run_id=0)
    resumed_trainer.load_checkpoint(tmp_path / "checkpoint", run_id=0)
    loss = warmed_up_trainer.train_step([empty_sample])
    assert 0 < loss < new_trainer.train_step([empty_sample]) / 50
    assert resumed_trainer.train_step([empty_sample]) == pytest.approx(loss)
