"""FCOS's loss, with three strategies for sampling positive points."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import sigmoid_focal_loss

from wiltwatch_models.core.architecture import DetectorConfig, Sampling
from wiltwatch_models.networks.detector import DetectorOutput
from wiltwatch_models.training.batch import NO_CLASS, VOID_REGION, Batch
from wiltwatch_models.training.box_ops import (
    compute_areas,
    compute_centers,
    compute_giou_loss,
    compute_iou,
    compute_sizes,
    gather_boxes,
)

# P2 (stride 4) takes boxes up to 32 px, P3 up to 64 px, and so on.
_MAX_BOX_SIZE_STRIDES = 8
# A box near the boundary of two levels is assigned to both, since neither can tell on which side it falls.
_LEVEL_TOLERANCE = 1.2
_TYPICAL_POINT_COUNT = 16
_CENTER_RADIUS_STRIDES = 1.5


def compute_circle_mask(points: Tensor, boxes: Tensor) -> Tensor:
    """Return a (..., P, B) mask of which `points` (P, 2) lie in the incircle of `boxes` (..., B, 4)."""
    return (
        torch.hypot(*_compute_offsets(points, boxes)) <= compute_sizes(boxes).amin(dim=-1)[..., None, :] / 2
    )


def compute_sampling_mask(points: Tensor, strides: Tensor, boxes: Tensor, sampling: Sampling) -> Tensor:
    """Return a (..., P, B) mask of which `points` (P, 2) may be positives of `boxes` (..., B, 4)."""
    if sampling == "circle":
        return compute_circle_mask(points, boxes)
    radii = compute_sizes(boxes)[..., None, :, :] / 2
    if sampling == "center":
        radii = torch.minimum(radii, _CENTER_RADIUS_STRIDES * strides[:, None, None])
    return (torch.stack(_compute_offsets(points, boxes), dim=-1).abs() < radii).all(dim=-1)


def _compute_offsets(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (..., P, B) x and y offsets of `points` from the centers of `boxes`."""
    x, y = compute_centers(boxes)[..., None, :, :].unbind(-1)
    return points[:, :1] - x, points[:, 1:] - y


def assign_targets(
    points: Tensor, strides: Tensor, boxes: Tensor, is_valid: Tensor, config: DetectorConfig
) -> Tensor:
    """Return (N, P) indices of the box that each point must predict, or -1.

    `boxes` is (N, B, 4), and `is_valid` (N, B) is false for padding.
    """
    tolerance = _LEVEL_TOLERANCE if config.light else 1
    sizes, point_strides = compute_areas(boxes).sqrt()[:, None], strides[:, None]
    max_sizes = point_strides * _MAX_BOX_SIZE_STRIDES
    is_small_enough = (sizes <= max_sizes * tolerance) | (point_strides == max(config.strides))
    is_large_enough = (sizes > max_sizes / 2 / tolerance) | (point_strides == min(config.strides))
    is_on_level = is_small_enough & is_large_enough
    is_positive = compute_sampling_mask(points, strides, boxes, config.sampling) & is_on_level
    # The circle of a thin box may hold no point, so every box also gets the point nearest to its center.
    distances = torch.hypot(*_compute_offsets(points, boxes)).masked_fill(~is_on_level, torch.inf)
    is_positive = is_positive.scatter(1, distances.argmin(dim=1, keepdim=True), True) & is_valid[:, None]
    smallest_sizes, indices = sizes.expand_as(distances).masked_fill(~is_positive, torch.inf).min(dim=2)
    return indices.masked_fill(smallest_sizes.isinf(), -1)


def compute_centerness(points: Tensor, boxes: Tensor) -> Tensor:
    """Return 1 for a point at the center of its box, and 0 at or beyond its edge."""
    near_offsets, far_offsets = points - boxes[..., :2], boxes[..., 2:] - points
    ratios = torch.minimum(near_offsets, far_offsets).clamp(min=0) / torch.maximum(near_offsets, far_offsets)
    return (ratios[..., 0] * ratios[..., 1]).sqrt()


def compute_detector_loss(
    output: DetectorOutput,
    batch: Batch,
    config: DetectorConfig,
    update_normalizer: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Return the sum of the class, box and quality losses.

    The published detector has FCOS's own terms. The light one balances boxes against each other, and its
    quality output predicts IoU in place of centerness.

    Args:
        output: The detector's output for `batch.detector_input`.
        update_normalizer: Maps the batch's count of positive points to the divisor of the sums over points.
    """
    reduction = batch.pixels.shape[1] // batch.detector_input.shape[1]
    true_boxes = batch.boxes / reduction
    indices = assign_targets(output.points, output.strides, true_boxes, batch.labels != NO_CLASS, config)
    is_positive, indices = indices >= 0, indices.clamp(min=0)
    target_boxes = gather_boxes(true_boxes, indices)

    box_weights = batch.weights
    if config.light:
        # Otherwise a box would count by its number of points, and small crowns hardly at all.
        point_counts = torch.zeros_like(box_weights).scatter_add(1, indices, is_positive.float())
        box_weights = box_weights * (_TYPICAL_POINT_COUNT / point_counts.clamp(min=1)).sqrt()
    positive_weights = box_weights.gather(1, indices) * is_positive
    x, y = (output.points * reduction).long().unbind(1)
    weights = torch.where(is_positive, positive_weights, batch.regions[:, y, x] != VOID_REGION)
    normalizer = positive_weights.sum().clamp(min=len(weights))
    if update_normalizer:
        normalizer = update_normalizer(normalizer)

    class_indices = torch.arange(output.classes.shape[2], device=indices.device)
    target_classes = (batch.labels.gather(1, indices)[..., None] == class_indices) & is_positive[..., None]
    class_losses = sigmoid_focal_loss(output.classes, target_classes.float())
    class_loss = (class_losses * weights[..., None]).sum() / normalizer

    centerness = quality = compute_centerness(output.points, target_boxes)
    if config.light:
        # The floor keeps a thin box's only point, which may lie on its edge, in the loss.
        centerness, class_loss = centerness.clamp(min=0.2), 2 * class_loss
        quality = compute_iou(output.boxes.detach(), target_boxes)
    regression_weights = centerness * positive_weights
    box_loss = (compute_giou_loss(output.boxes, target_boxes) * regression_weights).sum()
    box_loss = box_loss / regression_weights.sum().clamp(min=1 if config.light else 1e-6)
    quality_losses = binary_cross_entropy_with_logits(output.centerness, quality, reduction="none")
    total_loss: Tensor = class_loss + box_loss + (quality_losses * positive_weights).sum() / normalizer
    return total_loss
