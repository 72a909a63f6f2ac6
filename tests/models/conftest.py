from itertools import repeat

import cv2
import numpy as np
import pytest
from PIL import Image

from wiltwatch_models.core.source import ArraySource
from wiltwatch_models.datasets.voc import Annotation, VocObject, serialize_annotation
from wiltwatch_models.inference.model import Model
from wiltwatch_models.training.copy_paste import paste_crown_group
from wiltwatch_models.training.sample import TrainingSample
from wiltwatch_models.training.sprites import generate_sprite


@pytest.fixture(scope="session")
def starter_model():
    return Model.load()


@pytest.fixture(scope="session")
def forest_image():
    rng = np.random.default_rng(3)
    pixels = (rng.integers(0, 40, (500, 700, 1)) + np.array([40, 80, 45])).astype(np.uint8)
    sample = TrainingSample(pixels, np.zeros((500, 700), np.uint16))
    for _ in range(4):
        paste_crown_group(sample, repeat(generate_sprite(rng)).__next__, 0.08, rng)
    return ArraySource(sample.pixels)


@pytest.fixture
def voc_dataset_factory(tmp_path):
    """Return a factory for data sets of green 200 x 160 tiles, with a red disc in (60, 40, 120, 100)."""

    def make_voc_dataset(names=("a", "b"), lists=True, root_name="voc"):
        root = tmp_path / root_name
        for subdirectory in ("Annotations", "JPEGImages", "SegmentationClass"):
            (root / subdirectory).mkdir(parents=True)
        mask = cv2.circle(np.zeros((160, 200), np.uint8), (90, 70), 29, 1, -1)
        noise = np.random.default_rng(0).integers(0, 40, (160, 200, 1))
        pixels = (np.where(mask[..., None], (170, 90, 70), (50, 90, 50)) + noise).astype(np.uint8)
        annotation = Annotation(200, 160, [VocObject("diseased", (60, 40, 120, 100))])
        for name in names:
            Image.fromarray(pixels).save(root / "JPEGImages" / f"{name}.jpg")
            Image.fromarray(mask).save(root / "SegmentationClass" / f"{name}.png")
            (root / "Annotations" / f"{name}.xml").write_bytes(
                serialize_annotation(annotation, f"{name}.jpg")
            )
        if lists:
            (root / "ImageSets/Main").mkdir(parents=True)
            (root / "ImageSets/Main/train.txt").write_text("\n".join(names), encoding="utf-8")
        return root

    return make_voc_dataset
