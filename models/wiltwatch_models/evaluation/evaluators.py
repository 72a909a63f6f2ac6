"""Evaluators for a served model, or for one of its networks by itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from wiltwatch_models.core.architecture import Architecture, SemanticConfig
from wiltwatch_models.core.boxes import Floats
from wiltwatch_models.core.detection import Detection
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import STARTER_DIRECTORY, ModelCard, PixelMetrics, read_card
from wiltwatch_models.core.variants import NetworkRole
from wiltwatch_models.datasets.dataset import Dataset, Example
from wiltwatch_models.evaluation import metrics as evaluation_metrics
from wiltwatch_models.evaluation.metrics import PAPER_SCORE_THRESHOLD, MatchResult
from wiltwatch_models.evaluation.single_network import Network, run_detector_only, run_segmenter_only
from wiltwatch_models.inference.engines.factory import open_engine
from wiltwatch_models.inference.model import Model


@dataclass(frozen=True)
class Evaluator(ABC):
    title: str
    threshold: float

    @abstractmethod
    def evaluate_example(self, example: Example) -> MatchResult: ...

    @abstractmethod
    def predict_score_map(self, example: Example) -> Floats:
        """Return the (H, W) score of each pixel of `example`."""

    @abstractmethod
    def aggregate_metrics(self, match_results: list[MatchResult]) -> PixelMetrics: ...

    def evaluate_split(self, dataset: Dataset, split: str) -> list[MatchResult]:
        return [
            self.evaluate_example(dataset.read_example(name))
            for name in evaluation_metrics.require_split_names(dataset, split)
        ]


@dataclass(frozen=True)
class DetectionEvaluator(Evaluator):
    predictor: Callable[[Example], list[Detection]]
    has_outlines: bool

    def evaluate_example(self, example: Example) -> MatchResult:
        return evaluation_metrics.match_detections(
            self.predictor(example), example if self.has_outlines else replace(example, mask=None)
        )

    def predict_score_map(self, example: Example) -> Floats:
        return evaluation_metrics.rasterize_scores(self.predictor(example), example)

    def aggregate_metrics(self, match_results: list[MatchResult]) -> PixelMetrics:
        return evaluation_metrics.compute_metrics(match_results, self.threshold)


@dataclass(frozen=True)
class SegmentationEvaluator(Evaluator):
    segmenter: Network
    architecture: Architecture

    def evaluate_example(self, example: Example) -> MatchResult:
        scores = (
            None
            if example.mask is None
            else evaluation_metrics.partition_pixel_scores(self.predict_score_map(example), example.mask)
        )
        return MatchResult(
            0,
            evaluation_metrics.compute_area_ha(example),
            np.zeros(0),
            np.zeros(0, bool),
            scores,
            example.name,
        )

    def predict_score_map(self, example: Example) -> Floats:
        return run_segmenter_only(self.segmenter, self.architecture, example)

    def aggregate_metrics(self, match_results: list[MatchResult]) -> PixelMetrics:
        metrics = evaluation_metrics.compute_pixel_metrics(
            [result.pixel_scores for result in match_results if result.pixel_scores], self.threshold
        )
        if metrics.iou is None:
            raise ModelError(
                "A segmenter is scored on the masks in SegmentationClass, and none shows disease."
            )
        return metrics


def create_network_evaluator(
    part: NetworkRole, network: Network, card: ModelCard, threshold: float = PAPER_SCORE_THRESHOLD
) -> Evaluator:
    title = f"The {part} of model {card.version}"
    if part == "detector":
        return DetectionEvaluator(
            title, threshold, partial(run_detector_only, network, card), has_outlines=False
        )
    if not isinstance(card.architecture.segmenter, SemanticConfig):
        raise ModelError("The compact segmenter outlines only the boxes that it is given. Leave out --alone.")
    return SegmentationEvaluator(title, threshold, network, card.architecture)


def load_evaluator(
    model_directory: Path | None, single_network: NetworkRole | None = None, threshold: float | None = None
) -> Evaluator:
    """Load an evaluator. `threshold` defaults to the serving threshold, or to 0.5 with `single_network`."""
    card = read_card(model_directory, allow_baselines=True)
    engine = open_engine(model_directory or STARTER_DIRECTORY, card.architecture, int8=card.tuning.int8)
    if threshold is None:
        threshold = PAPER_SCORE_THRESHOLD if single_network else card.threshold
    if single_network:
        return create_network_evaluator(
            single_network,
            engine.detect_boxes if single_network == "detector" else engine.segment_crops,
            card,
            threshold,
        )
    predictor = partial(evaluation_metrics.predict_detections, Model(card, engine))
    return DetectionEvaluator(f"Model {card.version}", threshold, predictor, has_outlines=True)
