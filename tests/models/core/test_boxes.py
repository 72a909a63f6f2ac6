import numpy as np
import torch
from torchvision.ops import nms

from wiltwatch_models.core.boxes import SAME_CROWN_IOU, apply_box_voting, apply_nms, suppress_duplicate_boxes


def make_overlapping_boxes(count=400):
    rng = np.random.default_rng(1)
    corners = rng.uniform(0, 300, (count, 2))
    return np.hstack([corners, corners + rng.uniform(10, 60, (count, 2))]), rng.random(count)


def test_apply_nms_matches_torchvision():
    boxes, scores = make_overlapping_boxes()
    expected = nms(torch.tensor(boxes), torch.tensor(scores), SAME_CROWN_IOU).tolist()
    assert apply_nms(boxes, scores).tolist() == expected


def test_suppress_duplicate_boxes_is_order_independent_on_ties():
    boxes, scores = make_overlapping_boxes()
    scores = scores.round(1)
    assert np.array_equal(
        boxes[suppress_duplicate_boxes(boxes, scores)],
        boxes[::-1][suppress_duplicate_boxes(boxes[::-1], scores[::-1])],
    )


def test_suppress_duplicate_boxes_drops_nested_and_keeps_adjacent_box():
    boxes = [(0, 0, 100, 100), (10, 10, 30, 30), (85, 0, 185, 100)]
    assert suppress_duplicate_boxes(boxes, [0.9, 0.8, 0.7]).tolist() == [0, 2]


def test_suppress_duplicate_boxes_accepts_empty_input():
    assert suppress_duplicate_boxes([], []).tolist() == []


def test_apply_box_voting_averages_only_high_iou_boxes():
    boxes = np.array([(0.0, 0, 100, 100), (10, 0, 110, 100), (60, 0, 160, 100)])
    means, support = apply_box_voting(boxes[:1], boxes, np.array([1, 0.5, 1]))
    assert means.tolist() == [[2, 0, 102, 100]]
    assert support.tolist() == [1.25]
