"""Block-wise inference on an image, shared by the worker and `wiltwatch detect`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json
from shapely.geometry import mapping, shape

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery.candidates import (
    MIN_SCORE_RATIO,
    encode_candidates,
    merge_candidates,
    quantize_embedding,
)
from wiltwatch_app.imagery.nodata import ValidDataTracker
from wiltwatch_app.imagery.photo import PhotoReader
from wiltwatch_app.imagery.readers import ImageReader
from wiltwatch_models.core.boxes import suppress_duplicate_boxes
from wiltwatch_models.core.detection import Box, Outline, Stage
from wiltwatch_models.core.model_card import ModelCard
from wiltwatch_models.core.source import Source, Window
from wiltwatch_models.inference.model import Model
from wiltwatch_models.inference.multiscale import detect_at_unknown_resolution
from wiltwatch_models.inference.tiling import split_into_blocks

GeoJson = dict[str, Any]

_MAX_UNSPLIT_PHOTO_BLOCKS = 4
_BASE64_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class SerializedDetection(BaseModel):
    """A detection in the form in which it is stored and sent."""

    label: str
    score: float
    predicted_stage: Stage | None = None
    box: Box
    mask: GeoJson | None


class EmbeddedDetection(SerializedDetection):
    model_config = _BASE64_BYTES

    embedding: bytes | None = None


class InferenceResult(BaseModel):
    model_config = _BASE64_BYTES

    detections: list[EmbeddedDetection]
    candidates: bytes | None = None
    """The encoded detections below the serving threshold."""
    searched: GeoJson
    """The valid-data region, in pixels."""


def detect_in_window(
    model: Model,
    source: Source,
    gsd_m: float,
    block: Window,
    min_score: float | None = None,
    *,
    gsd_source: str | None,
    with_candidates: bool = False,
) -> InferenceResult:
    """Return the detections in `block` from `min_score`, by default the model's threshold.

    With `with_candidates`, those from `MIN_SCORE_RATIO` times that score are encoded as `candidates`.
    """
    min_score = model.card.threshold if min_score is None else min_score
    detect = partial(detect_at_unknown_resolution, model) if gsd_source == "assumed" else model.detect
    tracking_source = ValidDataTracker(source)
    raw_detections = detect(
        tracking_source, gsd_m, block, min_score * MIN_SCORE_RATIO if with_candidates else min_score
    )
    detections = [
        EmbeddedDetection(
            label=detection.label,
            score=detection.score,
            predicted_stage=detection.stage,
            box=detection.box,
            mask=_convert_to_geojson(detection.mask),
            embedding=None
            if detection.embedding is None
            else quantize_embedding(detection.embedding).tobytes(),
        )
        for detection in raw_detections
        if detection.score >= min_score
    ]
    valid_region = shapely.union_all(tracking_source.valid_regions).intersection(shapely.box(*block))
    candidates = encode_candidates([detection for detection in raw_detections if detection.score < min_score])
    return InferenceResult(
        detections=detections, candidates=candidates, searched=mapping(_extract_polygons(valid_region))
    )


def _convert_to_geojson(outline: Outline | None) -> GeoJson | None:
    """Convert `outline` through JSON text, which takes a third of the time of shapely's `mapping`."""
    return from_json(shapely.to_geojson(outline)) if outline else None


def merge_block_results(block_results: Sequence[InferenceResult]) -> InferenceResult:
    """Merge the `block_results` of one image, suppressing duplicate detections at block boundaries."""
    if len(block_results) == 1:
        return block_results[0]
    detections = [detection for block in block_results for detection in block.detections]
    if detections:
        kept_indices = suppress_duplicate_boxes(
            np.array([candidate.box for candidate in detections]),
            np.array([candidate.score for candidate in detections]),
        )
        detections = [detections[index] for index in sorted(kept_indices)]
    valid_region = shapely.union_all([shape(block.searched) for block in block_results])
    candidates = merge_candidates([block.candidates for block in block_results if block.candidates])
    return InferenceResult(
        detections=detections, candidates=candidates, searched=mapping(_extract_polygons(valid_region))
    )


def _extract_polygons(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    return shapely.MultiPolygon([part for part in shapely.get_parts(geometry) if part.area > 0])


def require_valid_data(result: InferenceResult, name: str) -> None:
    """Raise `InvalidInputError` if `result` has no valid pixels: a blank export must not read as healthy."""
    if not result.searched["coordinates"]:
        raise InvalidInputError(
            "image_no_valid_pixels",
            t"{name} has no valid pixels: it is all blank, grey or marked as no data.",
        )


def plan_blocks(reader: ImageReader, gsd_m: float, card: ModelCard) -> list[Window]:
    """Return the inference windows. Each block of a photo decodes the whole file, so a photo is split only if
    it has more than `_MAX_UNSPLIT_PHOTO_BLOCKS` blocks.
    """
    windows = split_into_blocks(reader.width, reader.height, gsd_m, card)
    is_whole = isinstance(reader, PhotoReader) and len(windows) <= _MAX_UNSPLIT_PHOTO_BLOCKS
    return [Window(0, 0, reader.width, reader.height)] if is_whole else windows
