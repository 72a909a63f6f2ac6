"""The second paper's random forest baseline, which classifies each pixel by its colour."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from wiltwatch_models.core.model_card import PixelMetrics
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID
from wiltwatch_models.evaluation.metrics import (
    PAPER_SCORE_THRESHOLD,
    compute_pixel_metrics,
    partition_pixel_scores,
    require_split_names,
)

_TRAINING_PIXELS = 400_000


def evaluate_random_forest(dataset: Dataset, split: str) -> PixelMetrics:
    """Fit a random forest on sampled training pixels, and return its metrics on `split`.

    Only images with diseased pixels are sampled, because all of the networks' training crops contain some.
    """
    rng, names = np.random.default_rng(0), require_split_names(dataset, "train")
    colours, labels = [], []
    for example in map(dataset.read_example, names):
        if example.mask is not None and (example.mask == MASK_DISEASED).any():
            labeled_indices = np.flatnonzero(example.mask != MASK_VOID)
            sampled_indices = rng.permutation(labeled_indices)[: max(_TRAINING_PIXELS // len(names), 100)]
            colours.append(example.pixels.reshape(-1, 3)[sampled_indices])
            labels.append(example.mask.ravel()[sampled_indices] == MASK_DISEASED)
    classifier = RandomForestClassifier(n_estimators=100, max_depth=5, random_state=0)
    classifier.fit(np.concatenate(colours), np.concatenate(labels))
    pixel_scores = [
        partition_pixel_scores(
            classifier.predict(test_example.pixels.reshape(-1, 3))
            .reshape(test_example.mask.shape)
            .astype(float),
            test_example.mask,
        )
        for test_example in map(dataset.read_example, require_split_names(dataset, split))
        if test_example.mask is not None
    ]
    return compute_pixel_metrics(pixel_scores, PAPER_SCORE_THRESHOLD)
