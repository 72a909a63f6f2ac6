"""The papers' equations and samplers, checked against analytically derived values."""

import math

import numpy as np
import pytest
import torch

from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.networks.detector import DetectorOutput
from wiltwatch_models.networks.semantic.attention import apply_attention
from wiltwatch_models.networks.semantic.danet import ChannelAttention
from wiltwatch_models.training.batch import collate_samples
from wiltwatch_models.training.detector_loss import (
    assign_targets,
    compute_detector_loss,
    compute_sampling_mask,
)
from wiltwatch_models.training.paper_detector_trainer import compute_lr_factor
from wiltwatch_models.training.paper_samplers import RotatedCropSampler, WholeImageSampler
from wiltwatch_models.training.paper_segmenter_trainer import LOSSES
from wiltwatch_models.training.sample import Instance, TrainingSample
from wiltwatch_models.training.tiles import load_tile

FCOS = PRESETS["paper"].detector


def make_point_grid(stride, side):
    centres = torch.arange(stride / 2, side, stride)
    points = torch.cartesian_prod(centres, centres)
    return points, torch.full((len(points),), float(stride))


# The box has 8 x 6 points, at 2, 6, 10 and 14 px from its centre. The square reaches 6 px, exclusive. The
# circle's radius is 12, which takes all but (10, 10) of each quadrant's 3 x 3 nearest.
@pytest.mark.parametrize(("sampling", "count"), [("all", 48), ("center", 4), ("circle", 32)])
def test_compute_sampling_mask_selects_expected_point_count(sampling, count):
    assert (
        compute_sampling_mask(*make_point_grid(4, 64), torch.tensor([[8.0, 8, 40, 32]]), sampling).sum()
        == count
    )


@pytest.mark.parametrize(
    ("side", "stride"), [(32, 4), (33, 8), (64, 8), (65, 16), (128, 16), (129, 32), (300, 32)]
)
def test_assign_targets_splits_levels_at_32_64_and_128_px(side, stride):
    points, strides = map(torch.cat, zip(*(make_point_grid(s, 320) for s in FCOS.strides), strict=True))
    index = assign_targets(
        points, strides, torch.tensor([[[0.0, 0, side, side]]]), torch.tensor([[True]]), FCOS
    )[0]
    assert strides[index == 0].unique().tolist() == [stride]


def test_compute_detector_loss_sums_focal_giou_and_centerness():
    """Two points predict 0.5 for every output. One is in a look-alike's box, and predicts half of it."""
    sample = TrainingSample(np.zeros((32, 32, 3), np.uint8), np.zeros((32, 32), np.uint16))
    sample.add_instance(Instance(np.array([0.0, 0, 10, 10]), "lookalike"))
    classes = torch.zeros(1, 2, 2, requires_grad=True)
    boxes, points = torch.tensor([[[0.0, 0, 10, 5]] * 2]), torch.tensor([[2.0, 5], [30, 30]])
    loss = compute_detector_loss(
        DetectorOutput(classes, torch.zeros(1, 2), boxes, points, torch.full((2,), 4.0)),
        collate_samples([sample], PRESETS["paper"]),
        FCOS,
    )
    focal = (0.25 + 3 * 0.75) * 0.5**2 * math.log(2)
    assert loss.item() == pytest.approx(focal + (1 - 0.5) + math.log(2), rel=1e-5)
    loss.backward()
    assert (classes.grad[0] < 0).tolist() == [[False, True], [False, False]]


def test_compute_scores_returns_geometric_mean_of_class_and_centerness():
    output = DetectorOutput(torch.tensor([[[0.9, 0.3]]]).logit(), torch.tensor([[0.4]]).logit(), *[None] * 3)
    assert output.compute_scores().item() == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dice", 1 - 2 * (0.8 + 0.4) / (0.8 + 0.4 + 0.1 + 2)),
        ("focal", -(0.25 * (0.04 * math.log(0.8) + 0.36 * math.log(0.4)) + 0.75 * 0.01 * math.log(0.9)) / 3),
    ],
)
def test_segmenter_losses_ignore_void_pixels(name, expected):
    logits = torch.tensor([[[[0.8, 0.4, 0.1, 0.99]]]]).logit()
    target = torch.tensor([[[1, 1, 0, 255]]], dtype=torch.uint8)
    assert LOSSES[name](logits, target).item() == pytest.approx(expected, rel=1e-5)


def test_apply_attention_weights_values_by_softmax():
    queries, keys, values = (torch.tensor([[[row]]]) for row in ([0.0, 1], [0, math.log(3)], [4.0, 8]))
    assert apply_attention(queries, keys, values).flatten().tolist() == pytest.approx([6, 7])


def test_channel_attention_weights_channels_by_softmax():
    attention = ChannelAttention().requires_grad_(False)
    attention.gain += 1
    first, second = 1 / (1 + math.e), 1 / (1 + math.e**2)
    mixed = attention(torch.tensor([1.0, 2]).reshape(1, 2, 1, 1))
    assert mixed.flatten().tolist() == pytest.approx([1 + 2 - first, 2 + 2 - second])


def test_compute_lr_factor_warms_up_and_decays_after_epochs_16_and_22():
    assert [compute_lr_factor(epoch / 24) for epoch in (0.6, 16, 17, 23)] == pytest.approx(
        [0.5, 1, 0.1, 0.01]
    )


def test_whole_image_sampler_yields_each_image_once_with_random_flip(voc_dataset_factory):
    example = Dataset(voc_dataset_factory()).read_example("a")
    tiles = [load_tile(example, 0.08) for _ in range(8)]
    for n, tile in enumerate(tiles):
        tile.pixels = np.full_like(tile.pixels, n + 1)
    sampler, rng = WholeImageSampler(tiles, 1024, batch_size=4, seed=0), np.random.default_rng(0)
    samples = [
        sample for step in range(sampler.steps_per_epoch) for sample in sampler.sample_batch(step, rng)
    ]
    assert sorted(int(sample.pixels.sum()) / (200 * 160 * 3) for sample in samples) == list(range(1, 9))
    # The disc spans columns 61 to 119 of 200.
    assert {tuple(sample.get_boxes()[0]) for sample in samples} == {(61, 41, 120, 100), (80, 41, 139, 100)}


def test_rotated_crop_sampler_yields_positive_crops_at_four_angles(voc_dataset_factory):
    tile = load_tile(Dataset(voc_dataset_factory()).read_example("a"), 0.08)
    tile.pixels = tile.pixels.copy()
    tile.pixels[..., 2] = 50 + np.arange(200)
    sampler, rng = RotatedCropSampler([tile], 32, batch_size=8, seed=0), np.random.default_rng(0)
    samples = [
        sample for step in range(sampler.steps_per_epoch) for sample in sampler.sample_batch(step, rng)
    ]
    angles = []
    for sample in samples:
        assert sample.regions.any()
        assert ((sample.pixels[..., 0] > 130) != (sample.regions > 0)).mean() < 0.05
        gradient_y, gradient_x = np.gradient(sample.pixels[..., 2].astype(float))
        angles.append(5 * round(math.degrees(math.atan2(-gradient_y.mean(), gradient_x.mean())) / 5))
    # 32 crops of 32 px would cover the image.
    assert np.array(np.unique(angles, return_counts=True)).tolist() == [[0, 5, 10, 15], [32] * 4]
