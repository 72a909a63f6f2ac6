from types import SimpleNamespace

import pytest

from wiltwatch_models.core.detection import Detection
from wiltwatch_models.inference.multiscale import detect_at_unknown_resolution

LARGE_BOX = (100, 100, 300, 300)


def detect_scores_by_box(detections_by_reduction, side=1000, min_score=None):
    def detect(_source, gsd_m, _block, min_score):
        level = detections_by_reduction.get(round(0.08 / gsd_m), [])
        return [Detection(box, score, None) for box, score in level if score >= min_score]

    model = SimpleNamespace(card=SimpleNamespace(threshold=0.4), detect=detect)
    source = SimpleNamespace(width=side, height=side)
    detections = detect_at_unknown_resolution(model, source, 0.08, min_score=min_score)
    return {detection.box: detection.score for detection in detections}


def test_multiscale_detection_replaces_branches_with_their_crown():
    branches = [((120, 120, 160, 160), 0.9), ((200, 220, 250, 260), 0.9)]
    assert detect_scores_by_box({1: branches, 2: [(LARGE_BOX, 0.8)]}) == {LARGE_BOX: 0.8}


def test_multiscale_detection_rejects_box_around_group():
    crowns = {(100, 100, 190, 190): 0.9, (200, 200, 300, 300): 0.9}
    assert detect_scores_by_box({1: crowns.items(), 2: [(LARGE_BOX, 0.92)]}) == crowns


def test_multiscale_detection_finds_crown_that_fills_close_up():
    crown = (100, 200, 1900, 1800)
    assert detect_scores_by_box({8: [(crown, 0.9)]}, side=2048) == {crown: 0.9}


@pytest.mark.parametrize(("box", "side"), [((0, 0, 80, 80), 1000), (LARGE_BOX, 300)])
def test_multiscale_detection_skips_small_boxes_and_small_levels(box, side):
    assert detect_scores_by_box({2: [(box, 0.9)]}, side) == {}


def test_multiscale_detection_lowers_but_keeps_confident_box_of_unusual_size():
    small_box = (700, 700, 720, 720)
    scores = detect_scores_by_box({1: [(small_box, 0.9)], 2: [(LARGE_BOX, 0.95)]})
    assert scores[LARGE_BOX] == 0.95
    assert 0.4 < scores[small_box] < 0.9


def test_multiscale_detection_serves_same_boxes_at_any_min_score():
    levels = {1: [((120, 120, 140, 140), 0.5), ((500, 500, 600, 600), 0.3)], 2: [(LARGE_BOX, 0.39)]}
    all_scores = detect_scores_by_box(levels, min_score=0)
    served_scores = {box: score for box, score in all_scores.items() if score >= 0.4}
    assert served_scores == detect_scores_by_box(levels) == {(120, 120, 140, 140): 0.5}
