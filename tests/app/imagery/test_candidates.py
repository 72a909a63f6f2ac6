import numpy as np
import pytest

from tests.scripted_survey import PINE, make_detection
from wiltwatch_app.imagery import candidates
from wiltwatch_app.imagery.inference import InferenceResult, merge_block_results
from wiltwatch_models.core.detection import Detection


def test_encode_candidates_keeps_highest_scores_in_about_200_bytes_each():
    detections = [make_detection(index, index / 10_000, PINE, "red") for index in range(600)]
    content = candidates.encode_candidates(detections)
    records = candidates.decode_candidates(content)
    assert len(records) == 500 and len(content) < 500 * 200
    decoded = candidates.decode_detection(records[0])
    assert (decoded.box, decoded.score, decoded.stage) == (detections[-1].box, pytest.approx(0.0599), "red")
    assert decoded.embedding @ detections[-1].embedding > 0.999


def test_candidate_without_mask_stage_or_embedding_decodes_to_none():
    [record] = candidates.decode_candidates(
        candidates.encode_candidates([Detection((1, 2, 3, 4), 0.5, None)])
    )
    decoded = candidates.decode_detection(record)
    assert decoded == Detection((1, 2, 3, 4), 0.5, None) and decoded.embedding is None


def test_merge_block_results_deduplicates_and_bounds_stored_candidates(monkeypatch):
    monkeypatch.setattr(candidates, "MAX_CANDIDATES_PER_IMAGE", 3)
    blocks = []
    for scores_by_cell in ({0: 0.2, 1: 0.05}, {0: 0.25, 2: 0.1}, {}):
        content = candidates.encode_candidates(
            [make_detection(*item, PINE) for item in scores_by_cell.items()]
        )
        block = InferenceResult(
            detections=[], candidates=content, searched={"type": "MultiPolygon", "coordinates": []}
        )
        blocks.append(InferenceResult.model_validate(block.model_dump(mode="json")))
    merged = candidates.decode_candidates(merge_block_results(blocks).candidates)
    assert merged["score"] == pytest.approx([0.25, 0.1])


def test_quantize_embedding_maps_non_finite_values_to_zero():
    assert candidates.quantize_embedding(np.array([np.nan, np.inf, -0.5], np.float32)).tolist() == [
        0,
        0,
        -127,
    ]
