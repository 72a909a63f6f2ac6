import pickle
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image

from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.inference.crops import make_segmenter_input
from wiltwatch_models.networks.crop_sampling import sample_segmenter_input
from wiltwatch_models.training.batch import VOID_REGION, collate_samples
from wiltwatch_models.training.config import TrainingConfig
from wiltwatch_models.training.geometric_augmentation import shrink_tile
from wiltwatch_models.training.loader import iter_batches
from wiltwatch_models.training.sample import VOID, Instance, TrainingSample
from wiltwatch_models.training.stages import AugmentedBatchSampler, TrainingRun
from wiltwatch_models.training.tile_store import TileStore
from wiltwatch_models.training.tiles import load_tile

COMPACT = PRESETS["compact"]


def edit_annotation(root, difficult, stage):
    path = root / "Annotations/a.xml"
    elements = f"<difficult>{difficult}</difficult><stage>{stage}</stage>"
    path.write_text(path.read_text().replace("<difficult>0</difficult>", elements))


def test_tile_store_returns_tiles_and_pickles_no_pixels(voc_dataset_factory, tmp_path):
    dataset = Dataset(voc_dataset_factory(), gsd_m=0.0605)
    store = TileStore(dataset, ["a", "b"], 0.08, tmp_path / "tiles")
    expected = load_tile(dataset.read_example("b"), 0.08)
    assert expected.pixels.size % 2 == 1
    assert np.array_equal(store[1].pixels, expected.pixels)
    assert len(serialized := pickle.dumps(store)) < 2000
    assert np.array_equal(pickle.loads(serialized)[1].regions, expected.regions)


def test_iter_batches_gives_same_batches_in_worker_process_after_resume(voc_dataset_factory, tmp_path):
    store = TileStore(Dataset(voc_dataset_factory()), ["a"], 0.08, tmp_path / "tiles")
    run = TrainingRun(TrainingConfig(COMPACT, batch=2, scene_px=64), [], [store], networks=None)
    iterate = partial(iter_batches, AugmentedBatchSampler(run, None), 7)
    first, *expected = (batch.pixels for batch in islice(iterate(first_step=0, worker_count=0), 3))
    resumed = [batch.pixels for batch in islice(iterate(first_step=1, worker_count=1), 2)]
    assert torch.equal(torch.stack(resumed), torch.stack(expected))
    assert not torch.equal(first, expected[0])


@pytest.mark.parametrize(
    ("difficult", "stage", "expected"), [(0, "Red", ["red"]), (1, "early", ["yellowing"]), (1, "", [])]
)
def test_load_tile_trains_on_difficult_crown_only_with_stage(voc_dataset_factory, difficult, stage, expected):
    edit_annotation(root := voc_dataset_factory(), difficult, stage)
    tile = load_tile(Dataset(root).read_example("a"), 0.08)
    assert [instance.stage for instance in tile.instances] == expected
    assert (tile.regions[70, 90] == VOID) == (not expected)


def test_dataset_rejects_unknown_stage(voc_dataset_factory):
    edit_annotation(root := voc_dataset_factory(), 0, "purple")
    with pytest.raises(ModelError, match=r"a.xml, object 1: <stage> must be .* 'purple'"):
        Dataset(root)


def test_model_labelled_mask_is_used_for_training_and_not_for_scoring(voc_dataset_factory):
    root = voc_dataset_factory(names=["a"])
    (root / "SegmentationClass").rename(root / "ModelLabelledMasks")
    ids = np.zeros((160, 200), np.uint8)
    ids[40:100, 60:100], ids[40:100, 100:150] = 3, 1
    Image.fromarray(ids).save(root / "ModelLabelledMasks/a.png")
    example = Dataset(root).read_example("a")
    tile = load_tile(example, 0.08)
    assert (example.mask, tile.instances[0].mask_source) == (None, "model")
    assert np.array_equal(tile.regions == 1, ids == 3)


def make_two_crown_sample():
    sample = TrainingSample(np.zeros((128, 128, 3), np.uint8), np.zeros((128, 128), np.uint16))
    sample.regions[:64, :64] = sample.add_instance(Instance(np.array([0.0, 0, 64, 64])))
    sample.regions[96:112, 96:112] = sample.add_instance(Instance(np.array([96.0, 96, 112, 112])))
    return sample


def test_collate_samples_voids_instances_past_fixed_count():
    batch = collate_samples([make_two_crown_sample()], COMPACT, instance_count=1)
    assert batch.boxes.tolist() == [[[0, 0, 64, 64]]]
    assert batch.regions[0, [0, 80, 100], [0, 80, 100]].tolist() == [1, 0, VOID_REGION]


def test_shrink_tile_scales_boxes_and_voids_tiny_crowns():
    tile = shrink_tile(make_two_crown_sample(), 4)
    assert tile.get_boxes().tolist() == [[0, 0, 16, 16]]
    assert tile.regions[[0, 20, 25], [0, 20, 25]].tolist() == [1, 0, VOID]


def test_sample_segmenter_input_matches_numpy_crops(forest_image):
    images = np.stack([forest_image.pixels[::-1], forest_image.pixels])
    boxes = np.array([[0.0, 0, 30, 9], [300, 200, 350, 260], [560, 380, 700, 500]])
    crops = sample_segmenter_input(
        torch.tensor(images), torch.tensor([1] * 3), torch.tensor(boxes).float(), COMPACT
    )
    errors = np.abs(crops.numpy() - make_segmenter_input(forest_image.pixels, boxes, COMPACT))
    assert errors.mean(axis=(1, 2)).max() < 3
