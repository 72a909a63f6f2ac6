"""Compact encoding of embeddings, and of candidates: the detections below a model's serving threshold.

Candidates are NumPy records of about 200 bytes each, so that a whole survey's are scored in one pass.
"""

import io
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import make_box_array, suppress_duplicate_boxes
from wiltwatch_models.core.detection import STAGES, Box, Detection, Outline, Stage

# Candidates are kept down to this fraction of the serving threshold.
MIN_SCORE_RATIO = 0.1
MAX_CANDIDATES_PER_BLOCK = 500
MAX_CANDIDATES_PER_IMAGE = 20_000

_OUTLINE_VERTEX_COUNT = 24
_STAGES_BY_CODE: tuple[Stage | None, ...] = (None, *STAGES)

Candidates = NDArray[np.void]
"""Records with the fields `box`, `score`, `stage`, `outline` and `embedding`, by descending score."""


def quantize_embedding(embedding: NDArray[np.float32]) -> NDArray[np.int8]:
    """Scale `embedding` to the int8 range. Only its direction is preserved."""
    finite_values = np.nan_to_num(embedding, posinf=0, neginf=0)
    return np.asarray(np.rint(127 * finite_values / (np.abs(finite_values).max() or 1)), np.int8)


def normalize_embeddings(embeddings: NDArray[np.number]) -> NDArray[np.float32]:
    """Return the rows of the (N, D) `embeddings` as unit vectors. A zero row stays zero."""
    values = embeddings.astype(np.float32)
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-6))


def encode_candidates(detections: Sequence[Detection]) -> bytes | None:
    """Encode the `MAX_CANDIDATES_PER_BLOCK` highest-scoring `detections`. Return None if there are none."""
    if not detections:
        return None
    top_detections = sorted(detections, key=lambda detection: -detection.score)[:MAX_CANDIDATES_PER_BLOCK]
    dimension = 0 if top_detections[0].embedding is None else len(top_detections[0].embedding)
    fields = [
        ("box", "<f4", (4,)),
        ("score", "<f4"),
        ("stage", "u1"),
        ("outline", "u1", (_OUTLINE_VERTEX_COUNT, 2)),
        ("embedding", "i1", (dimension,)),
    ]
    records = [
        (
            detection.box,
            detection.score,
            _STAGES_BY_CODE.index(detection.stage),
            _encode_outline(detection.mask, detection.box),
            () if detection.embedding is None else quantize_embedding(detection.embedding),
        )
        for detection in top_detections
    ]
    return _serialize_records(np.array(records, fields))


def decode_candidates(content: bytes) -> Candidates:
    candidates: Candidates = np.load(io.BytesIO(content))
    return candidates


def merge_candidates(blocks: Sequence[bytes]) -> bytes | None:
    """Merge the encoded candidates of an image's `blocks`, without duplicates at block boundaries."""
    if not blocks:
        return None
    candidates = np.concatenate([decode_candidates(block) for block in blocks])
    candidates = candidates[np.argsort(-candidates["score"], kind="stable")[:MAX_CANDIDATES_PER_IMAGE]]
    kept_indices = suppress_duplicate_boxes(make_box_array(candidates["box"]), candidates["score"])
    return _serialize_records(candidates[np.sort(kept_indices)])


def decode_detection(record: np.void) -> Detection:
    """Return the candidate `record` as a detection. Its outline is approximate."""
    x0, y0, x1, y1 = record["box"].astype(float).round(2).tolist()
    vertices = record["outline"] / 255 * (x1 - x0, y1 - y0) + (x0, y0)
    outline = shapely.make_valid(shapely.Polygon(vertices.round(2)), method="structure", keep_collapsed=False)
    return Detection(
        (x0, y0, x1, y1),
        float(record["score"]),
        outline if outline.area else None,
        stage=_STAGES_BY_CODE[record["stage"]],
        embedding=normalize_embeddings(record["embedding"][None])[0] if record["embedding"].size else None,
    )


def _encode_outline(outline: Outline | None, box: Box) -> NDArray[np.uint8]:
    """Return equally spaced vertices of the largest part of `outline`, from 0 to 255 across `box`."""
    if not outline:
        return np.zeros((_OUTLINE_VERTEX_COUNT, 2), np.uint8)
    ring = max(shapely.get_parts(outline), key=shapely.area).exterior
    fractions = np.arange(_OUTLINE_VERTEX_COUNT) / _OUTLINE_VERTEX_COUNT
    vertices = shapely.get_coordinates(shapely.line_interpolate_point(ring, fractions, normalized=True))
    relative_vertices = (vertices - box[:2]) / np.subtract(box[2:], box[:2])
    return np.asarray(np.rint(255 * relative_vertices.clip(0, 1)), np.uint8)


def _serialize_records(candidates: Candidates) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, candidates)
    return buffer.getvalue()
