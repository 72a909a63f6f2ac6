"""Comparison of two models on the fully checked areas of the test split that neither was trained on.

Most ground-truth boxes are an earlier model's detections that a reviewer confirmed. A strict IoU threshold
would favour that model, so detections are matched by the rule that the service uses for crowns.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from shapely.geometry import shape
from sqlalchemy import select

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.corrections import Correction
from wiltwatch_app.db.models import StoredModel
from wiltwatch_app.imagery.inference import detect_in_window, merge_block_results
from wiltwatch_app.labels.exports.annotations import ReviewedImage
from wiltwatch_app.labels.exports.crowns import LABEL_BY_CLASS, AnnotationClass, Crown, CrownIndex
from wiltwatch_app.labels.exports.tiling import plan_tiles
from wiltwatch_app.labels.splits import Split
from wiltwatch_app.registry import service as registry
from wiltwatch_app.tiles.derived_files import open_original
from wiltwatch_app.training.dataset import iter_non_sample_images
from wiltwatch_models.core.boxes import match_boxes
from wiltwatch_models.core.detection import Box, Outline
from wiltwatch_models.core.source import Source, Window
from wiltwatch_models.inference.model import Model

# A tree's position differs by metres between photos, so areas this close to another split may be training
# data.
SPLIT_BUFFER_M = 10
MAX_EXAMPLES_PER_CHANGE = 12


class Change(StrEnum):
    """What the candidate does differently."""

    TREE_GAINED = "tree_gained"
    TREE_LOST = "tree_lost"
    ALARM_DROPPED = "alarm_dropped"
    ALARM_ADDED = "alarm_added"


class Difference(BaseModel):
    change: Change
    image_id: int
    box: Box


class Score(BaseModel):
    """At the model's own threshold. A measure that the ground cannot give is null."""

    version: str
    found: int
    recall: float | None
    false_alarms: int
    false_alarms_per_km2: float | None
    outline_iou: float | None = Field(description="The mean, over the outlines that people drew.")


class Comparison(BaseModel):
    compared_at: datetime
    area_km2: float | None = Field(
        description="0 where no area of the test split is marked as fully checked. "
        "Null where an image of unknown resolution is among them."
    )
    trees: int = Field(description="The confirmed trees in it.")
    drawn_outlines: int
    undecided: int = Field(description="Trees in it that are neither confirmed nor rejected, and not scored.")
    base: Score
    candidate: Score
    changes: dict[Change, int]
    differences: list[Difference] = Field(description=f"Up to {MAX_EXAMPLES_PER_CHANGE} of each change.")


@dataclass(frozen=True)
class _EvaluationRegion:
    """The part of one image that is scored, and the windows that cover it."""

    reviewed_image: ReviewedImage
    geometry: shapely.Geometry
    windows: list[Window]

    @property
    def gsd_m(self) -> float:
        return self.reviewed_image.image.effective_gsd_m

    def contains_box_center(self, box: Box) -> bool:
        return bool(shapely.intersects_xy(self.geometry, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2))


@dataclass
class _ModelMetrics:
    model: Model
    true_positive_count: int = 0
    false_positive_count: int = 0
    outline_ious: list[float] = field(default_factory=list)

    def compute_score(self, tree_count: int, area_km2: float | None) -> Score:
        return Score(
            version=self.model.card.version,
            found=self.true_positive_count,
            recall=self.true_positive_count / tree_count if tree_count else None,
            false_alarms=self.false_positive_count,
            false_alarms_per_km2=self.false_positive_count / area_km2 if area_km2 else None,
            outline_iou=float(np.mean(self.outline_ious)) if self.outline_ious else None,
        )


def compare_models(
    context: AppContext, base_version: str, candidate_version: str, on_progress: Callable[[float], None]
) -> Comparison:
    with context.database.open_read_session() as db:
        model_directories = [
            registry.get_model_directory(db, context.storage, version)
            for version in (base_version, candidate_version)
        ]
        training_windows = db.scalars(
            select(StoredModel.learned).where(StoredModel.version.in_((base_version, candidate_version)))
        ).all()
    regions = _build_evaluation_regions(context, training_windows)
    comparator = _ModelComparator(*(_ModelMetrics(Model.load(directory)) for directory in model_directories))
    for done_count, region in enumerate(regions, 1):
        with open_original(context.storage, region.reviewed_image.image) as source:
            comparator.evaluate_region(
                region, source, _load_manually_outlined_boxes(context, region.reviewed_image.image.id)
            )
        on_progress(done_count / len(regions))
    return comparator.build_comparison()


def _build_evaluation_regions(
    context: AppContext, training_windows: Sequence[dict[str, list[Window]]]
) -> list[_EvaluationRegion]:
    covered_by_sha256: defaultdict[str, list[shapely.Geometry]] = defaultdict(list)
    regions = []
    for reviewed_image in iter_non_sample_images(context.database):
        sha256, windows = reviewed_image.image.sha256, _list_test_windows(reviewed_image)
        training_boxes = [
            shapely.box(*window)
            for windows_by_sha256 in training_windows
            for window in windows_by_sha256.get(sha256, ())
        ]
        # The same file may be in several surveys.
        geometry = shapely.union_all([shapely.box(*window) for window in windows]).difference(
            shapely.union_all(training_boxes + covered_by_sha256[sha256])
        )
        if geometry.area:
            covered_by_sha256[sha256].append(geometry)
            regions.append(_EvaluationRegion(reviewed_image, geometry, windows))
    return regions


def _list_test_windows(reviewed_image: ReviewedImage) -> list[Window]:
    image = reviewed_image.image
    corner_offsets = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * SPLIT_BUFFER_M / image.effective_gsd_m

    def get_nearby_splits(pixels: NDArray[np.float64]) -> set[Split]:
        return reviewed_image.get_splits((pixels[:, None] + corner_offsets).reshape(-1, 2))

    tiles = plan_tiles(
        (image.width, image.height), CrownIndex([]), reviewed_image.checked_areas, get_nearby_splits
    )
    return [tile.window for tile in tiles if tile.split is Split.TEST]


def _load_manually_outlined_boxes(context: AppContext, image_id: int) -> set[Box]:
    """Return the boxes whose latest correction has a manually drawn outline."""
    with context.database.open_read_session() as db:
        corrections = db.scalars(select(Correction).filter_by(image_id=image_id).order_by(Correction.id))
        is_drawn_by_box = {correction.box: correction.drawn for correction in corrections}
    return {box for box, is_drawn in is_drawn_by_box.items() if is_drawn}


class _ModelComparator:
    def __init__(self, base: _ModelMetrics, candidate: _ModelMetrics) -> None:
        self._base, self._candidate = base, candidate
        self._area_km2: float | None = 0.0
        self._tree_ids: set[int | None] = set()
        self._undecided_tree_ids: set[int | None] = set()
        self._differences: list[Difference] = []

    def evaluate_region(self, region: _EvaluationRegion, source: Source, outlined_boxes: set[Box]) -> None:
        region_crowns = [
            crown for crown in region.reviewed_image.crowns.crowns if region.contains_box_center(crown.box)
        ]
        self._undecided_tree_ids |= {
            crown.tree_id for crown in region_crowns if crown.annotation_class is AnnotationClass.UNDECIDED
        }
        # A tree in the checked areas of several photos is one sample, counted in the first photo.
        ground_truth = [
            crown
            for crown in region_crowns
            if crown.annotation_class is AnnotationClass.DISEASED and crown.tree_id not in self._tree_ids
        ]
        self._tree_ids |= {crown.tree_id for crown in ground_truth}

        model_results = []
        for metrics in (self._base, self._candidate):
            inference_result = merge_block_results(
                [
                    detect_in_window(
                        metrics.model,
                        source,
                        region.gsd_m,
                        window,
                        gsd_source=region.reviewed_image.image.gsd_source,
                    )
                    for window in region.windows
                ]
            )
            detected_tree_ids, false_positives = _match_detections(
                [detection.box for detection in inference_result.detections], region
            )
            true_positives = [crown.box for crown in ground_truth if crown.tree_id in detected_tree_ids]
            metrics.true_positive_count += len(true_positives)
            metrics.false_positive_count += len(false_positives)
            metrics.outline_ious += [
                _compute_outline_iou(crown.mask, metrics.model.segment_box(source, region.gsd_m, crown.box))
                for crown in ground_truth
                if crown.mask is not None and crown.box in outlined_boxes
            ]
            model_results.append((true_positives, false_positives))
        if self._area_km2 is None or region.reviewed_image.image.known_gsd_m is None:
            self._area_km2 = None
        else:
            area_px = region.geometry.intersection(shape(inference_result.searched)).area
            self._area_km2 += area_px * region.gsd_m**2 / 1e6

        (base_true_positives, base_false_positives), (candidate_true_positives, candidate_false_positives) = (
            model_results
        )
        self._record_differences(
            region, base_true_positives, candidate_true_positives, Change.TREE_LOST, Change.TREE_GAINED
        )
        self._record_differences(
            region, base_false_positives, candidate_false_positives, Change.ALARM_DROPPED, Change.ALARM_ADDED
        )

    def _record_differences(
        self,
        region: _EvaluationRegion,
        base_boxes: list[Box],
        candidate_boxes: list[Box],
        removed_change: Change,
        added_change: Change,
    ) -> None:
        pairs = match_boxes(base_boxes, candidate_boxes)
        for change, boxes, matched_indices in (
            (removed_change, base_boxes, set(pairs)),
            (added_change, candidate_boxes, set(pairs.values())),
        ):
            self._differences += [
                Difference(change=change, image_id=region.reviewed_image.image.id, box=box)
                for index, box in enumerate(boxes)
                if index not in matched_indices
            ]

    def build_comparison(self) -> Comparison:
        counts = Counter(difference.change for difference in self._differences)
        examples = []
        for change in Change:
            # Sample evenly over the list, and therefore over the images.
            matching_differences = [
                difference for difference in self._differences if difference.change is change
            ]
            examples += matching_differences[:: max(len(matching_differences) // MAX_EXAMPLES_PER_CHANGE, 1)][
                :MAX_EXAMPLES_PER_CHANGE
            ]
        return Comparison(
            compared_at=get_utc_now(),
            area_km2=self._area_km2,
            trees=len(self._tree_ids),
            drawn_outlines=len(self._base.outline_ious),
            undecided=len(self._undecided_tree_ids),
            base=self._base.compute_score(len(self._tree_ids), self._area_km2),
            candidate=self._candidate.compute_score(len(self._tree_ids), self._area_km2),
            changes={change: counts[change] for change in Change},
            differences=examples,
        )


def _match_detections(boxes: list[Box], region: _EvaluationRegion) -> tuple[set[int | None], list[Box]]:
    """Return the ids of the confirmed trees that `boxes` detect, and the false-positive boxes.

    A box that matches an undecided tree counts as neither.
    """

    def match_crowns(crowns: list[Crown], candidate_boxes: list[Box]) -> tuple[list[Crown], list[Box]]:
        pairs = match_boxes(candidate_boxes, [crown.box for crown in crowns])
        return [crowns[i] for i in pairs.values()], [
            box for i, box in enumerate(candidate_boxes) if i not in pairs
        ]

    crowns = region.reviewed_image.crowns.crowns
    detected_crowns, unmatched_boxes = match_crowns(
        [crown for crown in crowns if crown.annotation_class is AnnotationClass.DISEASED], boxes
    )
    _, false_positives = match_crowns(
        [crown for crown in crowns if crown.annotation_class not in LABEL_BY_CLASS], unmatched_boxes
    )
    return {crown.tree_id for crown in detected_crowns}, [
        box for box in false_positives if region.contains_box_center(box)
    ]


def _compute_outline_iou(reference: Outline, predicted: Outline | None) -> float:
    return float((reference & predicted).area / (reference | predicted).area) if predicted else 0.0
