"""The boxes that the segmenter trains on: mostly the detector's own, which mines its false positives."""

from typing import NamedTuple

import torch
from torch import Tensor

from wiltwatch_models.core.boxes import SAME_CROWN_IOU, VOTING_IOU
from wiltwatch_models.core.detection import DISEASED, LABELS
from wiltwatch_models.core.scoring import DETECTOR_WEIGHT, SUPPORT_WEIGHT, TYPICAL_SUPPORT
from wiltwatch_models.networks.crop_sampling import sample_frames
from wiltwatch_models.networks.detector import DetectorOutput
from wiltwatch_models.training.batch import VOID_REGION, Batch
from wiltwatch_models.training.box_ops import compute_iou, compute_sizes, gather_boxes

_TOP_POINT_COUNT = 192
_MIN_SUPPORT_SCORE = 0.25
_GROUND_TRUTH_FRACTION = 0.2
_MAX_VOID_FRACTION = 0.3
_MIN_SIDE_PX = 2


class Candidates(NamedTuple):
    """The T best points of each of N images, after box voting."""

    boxes: Tensor  # (N, T, 4) in the coordinates of `Batch.pixels`
    scores: Tensor  # (N, T); 0 if the box is suppressed
    log_odds: Tensor  # (N, T) prior, to which the segmenter adds its evidence


class Proposals(NamedTuple):
    image_indices: Tensor  # (K,)
    boxes: Tensor  # (K, 4)
    log_odds: Tensor  # (K,) as in `Candidates`
    is_detected: Tensor  # (K,) false for a jittered ground-truth box, and for padding
    is_void: Tensor  # (K,) whether the box lies on unlabelled ground


@torch.no_grad()
def select_candidates(output: DetectorOutput, batch: Batch) -> Candidates:
    """Apply the suppression and voting of inference, as Fast NMS, whose shapes do not depend on the data."""
    all_scores, side_px = output.compute_scores(), batch.pixels.shape[1]
    scores, indices = all_scores.topk(min(_TOP_POINT_COUNT, all_scores.shape[1]))
    reduction = side_px // batch.detector_input.shape[1]
    boxes = (gather_boxes(output.boxes, indices) * reduction).clamp(0, side_px)
    ious = compute_iou(boxes[:, :, None], boxes[:, None])
    is_kept = (ious.triu(1).amax(dim=1) <= SAME_CROWN_IOU) & (
        compute_sizes(boxes).amin(dim=2) >= _MIN_SIDE_PX
    )
    is_voter = (scores[:, None] >= _MIN_SUPPORT_SCORE) | (scores[:, None] >= scores[..., None])
    votes = ((ious > VOTING_IOU) & is_voter) * scores[:, None] ** 2
    support = votes.sum(dim=2).clamp(min=1e-9)
    log_odds = DETECTOR_WEIGHT * scores.logit(1e-4) + SUPPORT_WEIGHT * (support / TYPICAL_SUPPORT).log()
    return Candidates(votes @ boxes / support[..., None], scores * is_kept, log_odds)


@torch.no_grad()
def sample_proposals(candidates: Candidates, batch: Batch, count: int) -> Proposals:
    """Draw `count` boxes from the whole batch: candidates by score, and some jittered ground-truth boxes."""
    ground_truth_count = round(_GROUND_TRUTH_FRACTION * count)
    candidate_weights = candidates.scores.clamp(max=0.5) ** 4
    detected = _draw_indices(candidate_weights, count - ground_truth_count)
    labelled = _draw_indices(
        batch.mask_weights * (batch.labels == LABELS.index(DISEASED)), ground_truth_count
    )
    true_boxes = batch.boxes[labelled]
    jitter = 0.1 * torch.randn_like(true_boxes) * (compute_sizes(true_boxes) + 4).repeat(1, 2)
    boxes = torch.cat([candidates.boxes[detected], (true_boxes + jitter).clamp(0, batch.pixels.shape[1])])
    image_indices = torch.cat([detected[0], labelled[0]])
    is_void = sample_frames(
        (batch.regions == VOID_REGION)[:, None].float(), image_indices, boxes, 6, "nearest"
    )
    padding = true_boxes.new_zeros(len(true_boxes))
    return Proposals(
        image_indices,
        boxes,
        log_odds=torch.cat([candidates.log_odds[detected], padding]),
        is_detected=torch.cat([candidate_weights[detected], padding]) > 0,
        is_void=is_void.mean(dim=(1, 2, 3)) >= _MAX_VOID_FRACTION,
    )


def _draw_indices(weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the rows and columns of a weighted sample without replacement from `weights` (N, M)."""
    keys = weights / torch.empty_like(weights).exponential_()
    indices = keys.flatten().topk(min(count, keys.numel())).indices
    return indices // weights.shape[1], indices % weights.shape[1]
