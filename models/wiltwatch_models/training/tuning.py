"""Inference optimizations, each enabled only if its accuracy loss on the val splits is negligible."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.model_card import (
    DETECTOR_FILE,
    INT8_DETECTOR_FILE,
    Metrics,
    ModelCard,
    Tuning,
    write_card,
)
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.evaluation.metrics import MatchResult, compute_metrics, evaluate_image
from wiltwatch_models.inference.crops import make_detector_input
from wiltwatch_models.inference.engines.onnx_engine import OnnxEngine
from wiltwatch_models.inference.model import Model
from wiltwatch_models.training.quantization import quantize_detector
from wiltwatch_models.training.sampler import AugmentedSampler
from wiltwatch_models.training.tiles import load_tile

# The maximum drop in AP50 and in recall, for all optimizations combined.
MAX_ACCURACY_DROP = 0.008
_MAX_CAP_ACCURACY_DROP = 0.003
MIN_CROWNS = 20
_EVIDENCE_CAPS = (0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0)
_SAMPLE_TILES, _SAMPLE_BATCHES, _SAMPLES_PER_BATCH, _SAMPLE_PX = 48, 16, 8, 320


def tune_model(card: ModelCard, model_directory: Path, datasets: list[Dataset]) -> ModelCard:
    """Rewrite the card with the accuracy-preserving optimizations and their validation metrics."""
    datasets = list(dict.fromkeys(datasets))
    validation_datasets = [dataset for dataset in datasets if dataset.list_names("val")]

    @cache
    def evaluate_datasets(int8: bool, cap: float | None) -> list[list[MatchResult]]:
        tuned_card = card.model_copy(update={"tuning": Tuning(int8=int8, most_evidence=cap)})
        model = Model(tuned_card, OnnxEngine(model_directory, int8=int8))
        return [
            [evaluate_image(model, dataset.read_example(name)) for name in dataset.list_names("val")]
            for dataset in validation_datasets
        ]

    def compute_tuning_metrics(int8: bool, cap: float | None) -> list[Metrics]:
        """Pooled, and then for each data set."""
        dataset_results = evaluate_datasets(int8, cap)
        pooled = [result for match_results in dataset_results for result in match_results]
        return [
            compute_metrics(match_results, card.threshold, include_masks=False)
            for match_results in (pooled, *dataset_results)
        ]

    def is_accuracy_preserved(int8: bool, cap: float | None) -> bool:
        return (
            compute_accuracy_drop(
                compute_tuning_metrics(False, None)[0], compute_tuning_metrics(int8, cap)[0]
            )
            <= MAX_ACCURACY_DROP
        )

    def is_cap_acceptable(cap: float) -> bool:
        # The cap is checked per data set: a small one may be the only one whose crowns need the segmenter's
        # evidence.
        max_drop = max(
            map(
                compute_accuracy_drop,
                compute_tuning_metrics(int8, None),
                compute_tuning_metrics(int8, cap),
                strict=True,
            )
        )
        return max_drop <= _MAX_CAP_ACCURACY_DROP and is_accuracy_preserved(int8, cap)

    if (
        not card.architecture.detector.light
        or not validation_datasets
        or compute_tuning_metrics(False, None)[0].crowns < MIN_CROWNS
    ):
        return card
    quantize_detector(
        model_directory / DETECTOR_FILE,
        _generate_calibration_batches(datasets, card.architecture),
        model_directory / INT8_DETECTOR_FILE,
    )
    if not (int8 := is_accuracy_preserved(True, None)):
        (model_directory / INT8_DETECTOR_FILE).unlink()
    cap = (*_EVIDENCE_CAPS, None)[bisect_left(_EVIDENCE_CAPS, True, key=is_cap_acceptable)]
    card.tuning = Tuning(int8=int8, most_evidence=cap)
    card.validation = {
        dataset.name: compute_metrics(match_results, card.threshold)
        for dataset, match_results in zip(validation_datasets, evaluate_datasets(int8, cap), strict=True)
    }
    write_card(card, model_directory)
    return card


def compute_accuracy_drop(before: Metrics, after: Metrics) -> float:
    """Return the larger of the drops in AP50 and in recall from `before` to `after`."""
    return max((before.ap50 or 0) - (after.ap50 or 0), (before.recall or 0) - (after.recall or 0))


def _generate_calibration_batches(datasets: list[Dataset], architecture: Architecture) -> Iterator[Pixels]:
    """Yield batches of augmented samples, whose illumination and colors vary more than any flight's."""
    rng = np.random.default_rng(0)
    tiles_by_dataset = [
        [
            load_tile(dataset.read_example(name), architecture.gsd_m)
            for name in rng.permutation(names)[:_SAMPLE_TILES]
        ]
        for dataset in datasets
        if (names := dataset.list_names("train") or dataset.list_names("val"))
    ]
    sampler = AugmentedSampler(tiles_by_dataset, _SAMPLE_PX, architecture.gsd_m)
    for _ in range(_SAMPLE_BATCHES):
        yield np.stack(
            [
                make_detector_input(sampler.generate_sample(rng).pixels, architecture)
                for _ in range(_SAMPLES_PER_BATCH)
            ]
        )
