import numpy as np
import pytest
import torch

from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.core.boxes import get_enclosing_window
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import STARTER_DIRECTORY
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.datasets.voc import MANIFEST_NAME, Manifest, TileOrigin
from wiltwatch_models.networks.detector import Detector
from wiltwatch_models.networks.two_stage import TwoStageNetwork
from wiltwatch_models.training.base_trainer import TrainingBudget
from wiltwatch_models.training.batch import collate_samples
from wiltwatch_models.training.compact_trainer import CompactTrainer
from wiltwatch_models.training.detector_loss import (
    assign_targets,
    compute_centerness,
    compute_circle_mask,
    compute_detector_loss,
)
from wiltwatch_models.training.geometric_augmentation import sample_random_view, sample_scale
from wiltwatch_models.training.loop import TrainingConfig, train_model
from wiltwatch_models.training.muon import orthogonalize_matrix
from wiltwatch_models.training.sample import VOID, TrainingSample
from wiltwatch_models.training.sampler import AugmentedSampler
from wiltwatch_models.training.tiles import load_tile

COMPACT = PRESETS["compact"]


def test_compute_circle_mask_uses_half_short_side_as_radius():
    points = torch.tensor([[20.0, 10], [30, 10], [31, 10], [28, 18]])
    assert compute_circle_mask(points, torch.tensor([[0.0, 0, 40, 20]]))[:, 0].tolist() == [
        True,
        True,
        False,
        False,
    ]


def test_compute_centerness_matches_fcos_formula():
    assert compute_centerness(torch.tensor([[10.0, 5]]), torch.tensor([[0.0, 0, 50, 10]])).item() == 0.5


def test_assign_targets_selects_level_by_size_and_covers_thin_box():
    output = Detector(COMPACT.detector)(torch.zeros(1, 256, 256, 3, dtype=torch.uint8))
    boxes = torch.tensor([[0.0, 0, 20, 20], [30, 30, 78, 78], [100, 100, 220, 220], [40, 255, 70, 256]])
    index = assign_targets(
        output.points, output.strides, boxes[None], torch.ones(1, 4, dtype=bool), COMPACT.detector
    )[0]
    assert [output.strides[index == i].unique().tolist() for i in range(4)] == [[4], [8], [16], [4]]


def test_compute_detector_loss_has_zero_gradient_in_void():
    sample = TrainingSample(np.zeros((128, 128, 3), np.uint8), np.zeros((128, 128), np.uint16))
    sample.regions[:, :64] = VOID
    batch = collate_samples([sample], COMPACT)
    output = Detector(COMPACT.detector)(batch.detector_input)
    (gradient,) = torch.autograd.grad(compute_detector_loss(output, batch, COMPACT.detector), output.classes)
    assert torch.equal(gradient[0, :, 0] == 0, output.points[:, 0] < 32)


def test_load_tile_resamples_by_manifest_gsd(voc_dataset_factory):
    root = voc_dataset_factory()
    origin = TileOrigin(source="photo.jpg", gsd_m=0.04, window=(0, 0, 200, 160))
    (root / MANIFEST_NAME).write_text(Manifest(tiles={"a": origin}).model_dump_json())
    tile = load_tile(Dataset(root).read_example("a"), 0.08)
    assert (tile.pixels.shape, tile.get_boxes().tolist()) == ((80, 100, 3), [[30, 20, 60, 50]])


def test_load_tile_estimates_region_without_mask(voc_dataset_factory):
    root = voc_dataset_factory()
    disc = Dataset(root).read_example("a").mask == 1
    (root / "SegmentationClass/a.png").unlink()
    tile = load_tile(Dataset(root).read_example("a"), 0.08)
    assert not tile.instances[0].has_outline
    assert ((tile.regions == 1) & disc).sum() / ((tile.regions == 1) | disc).sum() > 0.9


def test_sample_random_view_keeps_labels_aligned_with_pixels(voc_dataset_factory):
    tile, rng = load_tile(Dataset(voc_dataset_factory()).read_example("a"), 0.08), np.random.default_rng(0)
    views = [
        view
        for _ in range(40)
        if (view := sample_random_view(tile, (160, 128), sample_scale(rng), rng)).instances
    ]
    assert len(views) > 30
    for view in views:
        red, region = view.pixels[..., 0] > 130, view.regions == 1
        assert (red ^ region).sum() < 0.1 * red.sum() + 60
        assert region[get_enclosing_window(view.instances[0].box).slices].sum() == region.sum()


def test_compact_trainer_resumes_deterministically_and_reduces_loss(voc_dataset_factory, tmp_path):
    tiles = [load_tile(Dataset(voc_dataset_factory()).read_example("a"), 0.08)]
    sampler = AugmentedSampler([tiles], 128, 0.08)
    batch = collate_samples([sampler.generate_sample(np.random.default_rng(n)) for n in range(4)], COMPACT)

    def run_steps(trainer, steps):
        torch.manual_seed(trainer.step)
        return [trainer.train_step(batch) for _ in range(steps)]

    torch.manual_seed(0)
    uninterrupted, resumed = (
        CompactTrainer(TwoStageNetwork(COMPACT), COMPACT, 3e-3, TrainingBudget(40), 0.25) for _ in range(2)
    )
    first_losses = run_steps(uninterrupted, 20)
    uninterrupted.save_checkpoint(tmp_path / "checkpoint", run_id=0)
    resumed.load_checkpoint(tmp_path / "checkpoint", run_id=0)
    last_losses = run_steps(uninterrupted, 5)
    assert run_steps(resumed, 5) == pytest.approx(last_losses, rel=1e-3)
    # The segmenter's loss is part of the total from the eleventh step on.
    assert min(last_losses) < 0.6 * first_losses[10]


@pytest.mark.parametrize("shape", [(24, 96), (96, 24)])
def test_orthogonalize_matrix_keeps_singular_vectors_and_equalizes_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    singular_values = left.T @ orthogonalize_matrix(left @ torch.logspace(0, -2, 24).diag() @ right) @ right.T
    assert torch.allclose(singular_values, torch.eye(24), atol=0.35)


def test_trainer_progress_follows_step_or_time_budget():
    def compute_progress(budget, seconds):
        trainer = CompactTrainer(networks, COMPACT, 1e-3, budget)
        trainer.step, trainer.seconds = 50, seconds
        return trainer.progress

    networks = TwoStageNetwork(COMPACT)
    assert compute_progress(TrainingBudget(200), 9000) == 0.25
    assert [compute_progress(TrainingBudget(None, 120), seconds) for seconds in (60, 121)] == [0.5, 1]


def test_train_model_rejects_existing_output_model(voc_dataset_factory):
    with pytest.raises(ModelError, match="already holds a model"):
        train_model(
            [Dataset(voc_dataset_factory())],
            STARTER_DIRECTORY,
            TrainingConfig(COMPACT, steps=1, start=STARTER_DIRECTORY),
        )
