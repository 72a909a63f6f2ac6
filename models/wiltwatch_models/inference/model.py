"""Tiled inference: one box and one outline per crown, for an image of any size."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import (
    Floats,
    apply_box_voting,
    apply_nms,
    compute_box_sizes,
    get_enclosing_window,
    make_box_array,
    suppress_duplicate_boxes,
)
from wiltwatch_models.core.detection import STAGES, Box, Detection, Outline, Stage
from wiltwatch_models.core.device import DeviceError, log_cpu_fallback
from wiltwatch_models.core.engine import Array, Engine, TilePipeline
from wiltwatch_models.core.model_card import STARTER_DIRECTORY, ModelCard, read_card
from wiltwatch_models.core.preprocessing import CONTEXT_SCALE
from wiltwatch_models.core.scoring import EVIDENCE_WEIGHT, compute_prior_log_odds, compute_probabilities
from wiltwatch_models.core.source import Source, Window
from wiltwatch_models.inference.crops import compute_crop_frames
from wiltwatch_models.inference.engines.factory import open_cpu_engine, open_gpu_pipeline
from wiltwatch_models.inference.engines.host_pipeline import HostPipeline
from wiltwatch_models.inference.outlines import trace_outlines
from wiltwatch_models.inference.tiling import Tile, split_into_tiles

_MIN_BOX_PX = 2
# The detector's grid is too coarse for a crown truncated by the image edge, so its box comes from its
# outline.
_MAX_TRUNCATED_BOX_PX, _EDGE_TOLERANCE_PX = 16, 1.5


@dataclass(frozen=True)
class _Patch:
    """A window of the image at the model's resolution."""

    window: Window
    pixels: Array

    def convert_to_image_coordinates(self, boxes: Floats) -> Floats:
        return np.asarray(boxes * self._pixel_size + self.window[:2] * 2)

    def convert_to_patch_coordinates(self, boxes: Floats) -> Floats:
        return np.asarray((boxes - self.window[:2] * 2) / self._pixel_size)

    def clip_boxes(self, boxes: Floats) -> Floats:
        return boxes.clip(0, self.pixels.shape[1::-1] * 2)

    def find_truncated_boxes(self, boxes: Floats) -> NDArray[np.bool_]:
        """Return a mask of `boxes` that touch an edge and extend under `_MAX_TRUNCATED_BOX_PX` from it."""
        gaps = np.minimum(boxes[:, :2], self.pixels.shape[1::-1] - boxes[:, 2:])
        return np.asarray(
            ((gaps < _EDGE_TOLERANCE_PX) & (compute_box_sizes(boxes) < _MAX_TRUNCATED_BOX_PX)).any(axis=1)
        )

    @property
    def _pixel_size(self) -> Floats:
        return np.tile(np.divide((self.window.width, self.window.height), self.pixels.shape[1::-1]), 2)


class Model:
    """Two-stage model: the detector proposes boxes; the segmenter verifies and segments each on a crop."""

    def __init__(
        self, card: ModelCard, engine: Engine, open_gpu: Callable[[], TilePipeline | None] | None = None
    ) -> None:
        """`open_gpu` is called on the first detection. Its pipeline replaces `engine` until it fails."""
        self.card = card
        self._engine = engine
        self._host_pipeline = HostPipeline(engine, card.architecture)
        self._open_gpu, self._gpu_lock = open_gpu, threading.Lock()
        self._gpu_pipeline: TilePipeline | None = None
        # Shared by all images in progress, so that the cores stay busy while one image is decoded.
        self._pool = ThreadPoolExecutor(engine.threads, "model")

    @classmethod
    def load(cls, model_directory: Path | None = None) -> Model:
        """Load `model_directory` (default: the starter model). `choose_device` says where it runs."""
        card, directory = read_card(model_directory), model_directory or STARTER_DIRECTORY
        engine = open_cpu_engine(directory, int8=card.tuning.int8)
        return cls(card, engine, partial(open_gpu_pipeline, directory, card.architecture))

    @property
    def uses_gpu(self) -> bool:
        return self._get_gpu_pipeline() is not None

    def detect(
        self, source: Source, gsd_m: float, block: Window | None = None, min_score: float | None = None
    ) -> list[Detection]:
        """Return the detections in `source`, or in one `block` of it, by descending score.

        A crown on the border of two blocks may be returned for both. `suppress_duplicate_boxes` keeps one.
        """
        min_score = self.card.threshold if min_score is None else min_score
        block = block or Window(0, 0, source.width, source.height)
        tiles = split_into_tiles(block, source.width, source.height, gsd_m, self.card)
        if gpu_pipeline := self._get_gpu_pipeline():
            try:
                return self._detect_in_tiles(gpu_pipeline, source, gsd_m, tiles, min_score)
            except DeviceError as error:
                self._disable_gpu(error)
        return self._detect_in_tiles(self._host_pipeline, source, gsd_m, tiles, min_score)

    def _get_gpu_pipeline(self) -> TilePipeline | None:
        with self._gpu_lock:
            if self._open_gpu:
                self._gpu_pipeline, self._open_gpu = self._open_gpu(), None
            return self._gpu_pipeline

    def _disable_gpu(self, error: DeviceError) -> None:
        with self._gpu_lock:
            if self._gpu_pipeline:
                log_cpu_fallback(error)
            self._gpu_pipeline = None

    def _detect_in_tiles(
        self, pipeline: TilePipeline, source: Source, gsd_m: float, tiles: list[Tile], min_score: float
    ) -> list[Detection]:
        detections: list[Detection] = []
        pending_futures: deque[Future[list[Detection]]] = deque()
        # Readers are not thread-safe, so only this thread reads, with bounded read-ahead.
        for tile in tiles:
            if (patch := self._read_patch(pipeline, source, gsd_m, tile.window)) is None:
                continue
            pending_futures.append(self._pool.submit(self._detect_in_tile, pipeline, tile, patch, min_score))
            if len(pending_futures) > self._engine.threads + 2:
                detections += pending_futures.popleft().result()
        for future in pending_futures:
            detections += future.result()
        return [
            detections[i]
            for i in suppress_duplicate_boxes(
                [detection.box for detection in detections], [detection.score for detection in detections]
            )
        ]

    def segment_box(self, source: Source, gsd_m: float, box: Box) -> Outline | None:
        """Return the outline of the crown in a user-drawn `box`, or None if there is none."""
        boxes = make_box_array(box).clip(0, (source.width, source.height) * 2)
        longest_side = float(compute_box_sizes(boxes).max())
        if compute_box_sizes(boxes).min() <= 0:
            return None
        # The crop has a fixed size, so a large box is read only at the resolution that the crop needs.
        architecture = self.card.architecture
        gsd_m = min(gsd_m, 4 * architecture.segmenter.crop_px * architecture.gsd_m / longest_side)
        margin = max(longest_side * CONTEXT_SCALE, architecture.min_frame_px * architecture.gsd_m / gsd_m) / 2
        patch = self._read_patch(
            self._host_pipeline,
            source,
            gsd_m,
            get_enclosing_window(boxes[0]).add_margin(int(margin) + 1, source.width, source.height),
        )
        if patch is None:
            return None
        patch_boxes = patch.convert_to_patch_coordinates(boxes)
        masks, _ = self._host_pipeline.segment_boxes(patch.pixels, patch_boxes)
        frames = patch.convert_to_image_coordinates(compute_crop_frames(patch_boxes, architecture))
        return trace_outlines(np.asarray(masks), frames, boxes)[0]

    def _read_patch(
        self, pipeline: TilePipeline, source: Source, gsd_m: float, window: Window
    ) -> _Patch | None:
        scale = gsd_m / self.card.architecture.gsd_m
        pixels = pipeline.read_pixels(
            source, window, (max(round(window.width * scale), 1), max(round(window.height * scale), 1))
        )
        return None if pixels is None else _Patch(window, pixels)

    def _detect_in_tile(
        self, pipeline: TilePipeline, tile: Tile, patch: _Patch, min_score: float
    ) -> list[Detection]:
        scores, boxes = pipeline.find_candidates(patch.pixels, self.card.candidate_threshold)
        candidates = patch.clip_boxes(make_box_array(boxes) * self.card.architecture.reduction)
        candidate_scores = scores.astype(float)
        # Nested boxes are kept until the segmenter has scored them.
        kept_indices = apply_nms(candidates, candidate_scores)
        kept_indices = kept_indices[
            tile.contains_box_centers(patch.convert_to_image_coordinates(candidates[kept_indices]))
        ]
        kept_indices = kept_indices[compute_box_sizes(candidates[kept_indices]).min(axis=1) >= _MIN_BOX_PX]
        voted_boxes, support = apply_box_voting(candidates[kept_indices], candidates, candidate_scores)
        prior = compute_prior_log_odds(candidate_scores[kept_indices], support)
        # A box that cannot be served is worth its crop only if the detector alone gives it `min_score`.
        best_scores, prior_scores = (
            self._combine_scores(prior, np.full(len(prior), limit)) for limit in (np.inf, 0)
        )
        is_cropped = np.where(best_scores >= self.card.threshold, best_scores, prior_scores) >= min_score
        if not is_cropped.any():
            return []
        return self._verify_candidates(pipeline, patch, voted_boxes[is_cropped], prior[is_cropped], min_score)

    def _combine_scores(self, prior: Floats, evidence: NDArray[np.floating]) -> Floats:
        """Combine the log odds `prior` (detector) and `evidence` (segmenter) into probabilities."""

        def compute_posterior(evidence: NDArray[np.floating] | float) -> Floats:
            return compute_probabilities(prior + EVIDENCE_WEIGHT * evidence, self.card.calibration)

        if (max_evidence := self.card.tuning.most_evidence) is None:
            return compute_posterior(evidence)
        # The cap applies only to boxes that stay below the threshold, so it changes no served score.
        return compute_posterior(
            np.where(
                compute_posterior(max_evidence) < self.card.threshold,
                np.minimum(evidence, max_evidence),
                evidence,
            )
        )

    def _verify_candidates(
        self, pipeline: TilePipeline, patch: _Patch, boxes: Floats, prior: Floats, min_score: float
    ) -> list[Detection]:
        masks, (evidence, *optional_outputs) = pipeline.segment_boxes(patch.pixels, boxes)
        scores = self._combine_scores(prior, evidence)
        frames = patch.convert_to_image_coordinates(compute_crop_frames(boxes, self.card.architecture))
        embeddings: list[NDArray[np.float32] | None] = [None] * len(boxes)
        stages: list[Stage | None] = [None] * len(boxes)
        # Torch gives these outputs for a model of any format, and must agree with that model's ONNX graph.
        if self.card.format >= 2 and optional_outputs:
            raw_embeddings, *stage_logits = optional_outputs
            embeddings = list(raw_embeddings / np.linalg.norm(raw_embeddings, axis=1, keepdims=True))
            if stage_logits:
                stages = [STAGES[index] for index in stage_logits[0].argmax(axis=1)]
        is_truncated, boxes = (
            patch.find_truncated_boxes(boxes),
            patch.convert_to_image_coordinates(boxes).round(2),
        )
        detections = []
        accepted = np.flatnonzero(scores >= min_score)
        outlines = trace_outlines(np.asarray(masks[accepted]), frames[accepted], boxes[accepted])
        for i, outline in zip(accepted, outlines, strict=True):
            box = outline.bounds if outline and is_truncated[i] else tuple(boxes[i].tolist())
            detections.append(
                Detection(box, float(scores[i]), outline, stage=stages[i], embedding=embeddings[i])
            )
        return detections
