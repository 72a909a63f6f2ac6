"""The compact segmenter's loss: mask, box refinement, verification and stage."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, cross_entropy, smooth_l1_loss

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.detection import DISEASED, LABELS
from wiltwatch_models.networks.crop_sampling import compute_frames, normalize_to_frames, sample_frames
from wiltwatch_models.networks.segmenter import SegmenterOutput
from wiltwatch_models.training.batch import NO_CLASS, VOID_REGION, Batch
from wiltwatch_models.training.box_ops import compute_iou
from wiltwatch_models.training.proposals import Proposals

_MIN_MATCH_IOU = 0.3
_TEACHER_TARGET_WEIGHT = 0.4


def compute_match_quality(ious: Tensor) -> Tensor:
    """Return the verification target: a ramp around the IoU of 0.5 at which a box counts as correct."""
    return ((ious - 0.3) / 0.3).clamp(0, 1)


def compute_segmenter_loss(
    output: SegmenterOutput,
    proposals: Proposals,
    batch: Batch,
    architecture: Architecture,
    teacher_targets: Tensor | None = None,
) -> Tensor:
    """`teacher_targets` (K,) soften the verification targets, and replace them on unlabelled ground."""
    rows = proposals.image_indices
    is_crown = batch.labels[rows] == LABELS.index(DISEASED)
    ious, columns = (compute_iou(proposals.boxes[:, None], batch.boxes[rows]) * is_crown).max(dim=1)
    is_matched = ious >= _MIN_MATCH_IOU
    frames = compute_frames(proposals.boxes, architecture)

    regions = sample_frames(
        batch.regions[:, None].float(), rows, frames, 2 * output.masks.shape[1], "nearest"
    )
    masks, void_fractions = (
        avg_pool2d((regions == value).float(), 2)[:, 0]
        for value in (columns[:, None, None, None] + 1, VOID_REGION)
    )
    mask_losses = _compute_mask_losses(output.masks, masks, 1 - void_fractions)
    mask_loss = _compute_weighted_mean(mask_losses, batch.mask_weights[rows, columns] * is_matched)

    boxes = normalize_to_frames(proposals.boxes, frames)
    true_boxes = normalize_to_frames(batch.boxes[rows, columns], frames)
    box_losses = smooth_l1_loss(output.box_deltas, true_boxes - boxes, beta=0.02, reduction="none").sum(dim=1)
    box_loss = _compute_weighted_mean(box_losses, is_matched.float())

    refined_ious = compute_iou(boxes + output.box_deltas.detach() / 2, true_boxes)
    targets = compute_match_quality(refined_ious) * is_matched
    weights = proposals.is_detected * torch.where(is_matched, batch.weights[rows, columns], 1)
    if teacher_targets is None:
        weights = weights * ~proposals.is_void
    else:
        targets = targets.lerp(teacher_targets, torch.where(proposals.is_void, 1, _TEACHER_TARGET_WEIGHT))
    log_odds = output.evidence + proposals.log_odds
    verification_loss = binary_cross_entropy_with_logits(log_odds, targets, weight=weights)

    total_loss = mask_loss + 3 * box_loss + 2 * verification_loss
    if output.stages is not None:
        stages = batch.stages[rows, columns]
        stage_losses = cross_entropy(
            output.stages, stages.clamp(min=0), reduction="none", label_smoothing=0.05
        )
        total_loss += 0.3 * _compute_weighted_mean(stage_losses, (is_matched & (stages != NO_CLASS)).float())
    return total_loss


def _compute_mask_losses(logits: Tensor, masks: Tensor, weights: Tensor) -> Tensor:
    """Return the (K,) sum of cross-entropy and Dice loss of each crop. All arguments are (K, S, S)."""
    cross_entropies = binary_cross_entropy_with_logits(logits, masks, weight=weights, reduction="none")
    probabilities = logits.sigmoid() * weights
    overlaps = (probabilities * masks).sum(dim=(1, 2))
    dice = (2 * overlaps + 1) / ((probabilities + masks * weights).sum(dim=(1, 2)) + 1)
    losses: Tensor = 2 * cross_entropies.mean(dim=(1, 2)) + 1 - dice
    return losses


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
