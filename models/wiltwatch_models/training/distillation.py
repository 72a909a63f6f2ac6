"""Losses that make the compact networks imitate the teacher, on labelled and unlabelled ground alike."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, binary_cross_entropy_with_logits, cosine_similarity

from wiltwatch_models.networks.crop_sampling import sample_frames
from wiltwatch_models.networks.detector import DetectorOutput
from wiltwatch_models.networks.segmenter import EMBEDDING_WIDTH
from wiltwatch_models.networks.teacher import TOKEN_PX, TOKEN_WIDTH, TeacherOutput
from wiltwatch_models.training.box_ops import compute_giou_loss, compute_iou
from wiltwatch_models.training.proposals import Candidates, Proposals
from wiltwatch_models.training.segmenter_loss import compute_match_quality

# The pyramid level that imitates the tokens, from the finest. Finer levels are needed whole for small crowns.
_FEATURE_LEVEL = 2


class DistillationLoss(nn.Module):
    """Holds the projections from the student's features to the teacher's tokens, which are not served."""

    def __init__(self, detector_width: int) -> None:
        super().__init__()
        self.feature_projection = nn.Conv2d(detector_width, TOKEN_WIDTH, 1)
        self.embedding_projection = nn.Linear(EMBEDDING_WIDTH, TOKEN_WIDTH)

    def compute_detector_loss(self, student: DetectorOutput, teacher_output: TeacherOutput) -> Tensor:
        teacher = teacher_output.detections
        probabilities = teacher.classes.sigmoid()
        # Focal loss leaves background at about 0.05, so weights are squared to concentrate on crowns.
        crown_weights = probabilities[..., 0] ** 2
        normalizer = crown_weights.sum().clamp(min=len(crown_weights))
        class_losses = _compute_kl_divergence(student.classes, teacher.classes)
        class_weights = torch.maximum(probabilities, student.classes.detach().sigmoid())
        geometry_losses = compute_giou_loss(student.boxes, teacher.boxes)
        geometry_losses = geometry_losses + _compute_kl_divergence(student.centerness, teacher.centerness)
        geometry_weights = crown_weights * (probabilities[..., 0] > 0.2)
        features = self.feature_projection(student.features[_FEATURE_LEVEL].float())
        tokens = adaptive_avg_pool2d(_center_tokens(teacher_output.tokens), (*features.shape[2:],))
        return (
            2 * (class_losses * class_weights).sum() / normalizer
            + (geometry_losses * geometry_weights).sum() / geometry_weights.sum().clamp(min=1)
            + _compute_cosine_loss(features, tokens)
        )

    def compute_embedding_loss(self, embeddings: Tensor, proposals: Proposals, tokens: Tensor) -> Tensor:
        """Make each crop's embedding predict the mean of the teacher's `tokens` in its box."""
        boxes = proposals.boxes / TOKEN_PX
        box_tokens = sample_frames(_center_tokens(tokens), proposals.image_indices, boxes, 3, "bilinear")
        targets = box_tokens.mean(dim=(2, 3))
        return _compute_cosine_loss(self.embedding_projection(embeddings), targets - targets.mean(dim=0))


def compute_verification_targets(proposals: Proposals, teacher_candidates: Candidates) -> Tensor:
    """Return the (K,) teacher's probability that each proposal is a well-fitted box of a crown."""
    rows = proposals.image_indices
    qualities = compute_match_quality(compute_iou(proposals.boxes[:, None], teacher_candidates.boxes[rows]))
    probabilities = teacher_candidates.log_odds.sigmoid() * (teacher_candidates.scores > 0)
    return (qualities * probabilities[rows]).amax(dim=1)


def _center_tokens(tokens: Tensor) -> Tensor:
    """Subtract the batch mean, which would otherwise dominate the cosine similarity."""
    return tokens.float() - tokens.float().mean(dim=(0, 2, 3), keepdim=True)


def _compute_cosine_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    loss: Tensor = 1 - cosine_similarity(predictions, targets, dim=1).mean()
    return loss


def _compute_kl_divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    targets = target_logits.sigmoid()
    entropies = binary_cross_entropy_with_logits(target_logits, targets, reduction="none")
    return binary_cross_entropy_with_logits(logits, targets, reduction="none") - entropies
