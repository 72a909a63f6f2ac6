"""Box arithmetic on tensors, broadcast over leading axes and free of data-dependent shapes."""

import torch
from torch import Tensor


def compute_sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_areas(boxes: Tensor) -> Tensor:
    width, height = compute_sizes(boxes).clamp(min=0).unbind(-1)
    return width * height


def compute_iou(first: Tensor, second: Tensor) -> Tensor:
    intersection, union = _compute_intersection_and_union(first, second)
    return intersection / union


def compute_giou_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return 1 - generalized IoU. torchvision's version indexes by a mask, which a CUDA graph cannot hold."""
    intersection, union = _compute_intersection_and_union(first, second)
    corners = torch.minimum(first[..., :2], second[..., :2]), torch.maximum(first[..., 2:], second[..., 2:])
    hull = compute_areas(torch.cat(corners, dim=-1)).clamp(min=1e-9)
    loss: Tensor = 2 - intersection / union - union / hull
    return loss


def gather_boxes(boxes: Tensor, indices: Tensor) -> Tensor:
    """Select (N, M, 4) from `boxes` (N, K, 4) by `indices` (N, M)."""
    return boxes.gather(1, indices[..., None].expand(-1, -1, 4))


def _compute_intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    width = torch.minimum(first[..., 2], second[..., 2]) - torch.maximum(first[..., 0], second[..., 0])
    height = torch.minimum(first[..., 3], second[..., 3]) - torch.maximum(first[..., 1], second[..., 1])
    intersection = width.clamp(min=0) * height.clamp(min=0)
    return intersection, (compute_areas(first) + compute_areas(second) - intersection).clamp(min=1e-9)
