"""The trainers of the compact model and of its teacher."""

import torch
from torch import Tensor, nn

from wiltwatch_models.core.architecture import Architecture, SegmenterConfig
from wiltwatch_models.networks.crop_sampling import sample_segmenter_input
from wiltwatch_models.networks.detector import DetectorOutput
from wiltwatch_models.networks.teacher import Teacher, TeacherOutput
from wiltwatch_models.networks.two_stage import TwoStageNetwork
from wiltwatch_models.training.base_trainer import TrainingBudget
from wiltwatch_models.training.batch import Batch
from wiltwatch_models.training.cosine_trainer import CosineTrainer, ModuleSchedule
from wiltwatch_models.training.detector_loss import compute_detector_loss
from wiltwatch_models.training.distillation import DistillationLoss, compute_verification_targets
from wiltwatch_models.training.proposals import sample_proposals, select_candidates
from wiltwatch_models.training.segmenter_loss import compute_segmenter_loss

# Three crops for each sample of 256 px.
_PIXELS_PER_CROP = 256**2 / 3
_TEACHER_LEARNING_RATE, _ENCODER_LEARNING_RATE = 1.5e-3, 4e-5


class TeacherTrainer(CosineTrainer):
    def __init__(
        self, teacher: Teacher, architecture: Architecture, budget: TrainingBudget, *, bfloat16: bool = False
    ) -> None:
        self._teacher, self._config = teacher, architecture.detector
        head = nn.ModuleList(module for module in teacher.children() if module is not teacher.encoder)
        schedules = [
            ModuleSchedule(head, _TEACHER_LEARNING_RATE),
            ModuleSchedule(teacher.encoder, _ENCODER_LEARNING_RATE, uses_muon=False),
        ]
        super().__init__(teacher, schedules, budget, bfloat16=bfloat16)

    def compute_loss(self, batch: Batch) -> Tensor:
        with self._autocast():
            output = self._teacher(batch.pixels, batch.detector_input)
        return compute_detector_loss(output.detections, batch, self._config)


class CompactTrainer(CosineTrainer):
    """Trains the detector and the segmenter on the same samples."""

    def __init__(
        self,
        network: TwoStageNetwork,
        architecture: Architecture,
        learning_rate: float,
        budget: TrainingBudget,
        segmenter_start: float = 0,
        *,
        teacher: Teacher | None = None,
        bfloat16: bool = False,
    ) -> None:
        """The segmenter starts after the fraction `segmenter_start` of the run. `teacher` must be trained."""
        self._student, self._architecture, self._segmenter_start = network, architecture, segmenter_start
        self._teacher, self._distillation = (
            teacher and teacher.eval(),
            DistillationLoss(architecture.detector.width),
        )
        schedules = [
            ModuleSchedule(network.detector, learning_rate),
            ModuleSchedule(network.segmenter, learning_rate / 2, segmenter_start),
            ModuleSchedule(self._distillation, learning_rate, uses_muon=False),
        ]
        super().__init__(nn.ModuleList([network, self._distillation]), schedules, budget, bfloat16=bfloat16)

    def compute_loss(self, batch: Batch) -> Tensor:
        with self._autocast():
            output = self._student.detector(batch.detector_input)
            with torch.no_grad():
                teacher_output = self._teacher(batch.pixels, batch.detector_input) if self._teacher else None
        loss = compute_detector_loss(output, batch, self._architecture.detector)
        if teacher_output:
            loss = loss + self._distillation.compute_detector_loss(output, teacher_output)
        if self.progress >= self._segmenter_start and isinstance(
            self._architecture.segmenter, SegmenterConfig
        ):
            loss = loss + self._compute_crop_loss(output, teacher_output, batch)
        return loss

    def _compute_crop_loss(
        self, detections: DetectorOutput, teacher_output: TeacherOutput | None, batch: Batch
    ) -> Tensor:
        crop_count = max(round(batch.regions.numel() / _PIXELS_PER_CROP), 8)
        proposals = sample_proposals(select_candidates(detections, batch), batch, crop_count)
        crops = sample_segmenter_input(
            batch.pixels, proposals.image_indices, proposals.boxes, self._architecture
        )
        with self._autocast():
            output = self._student.segmenter(crops)
        if teacher_output is None:
            return compute_segmenter_loss(output, proposals, batch, self._architecture)
        targets = compute_verification_targets(proposals, select_candidates(teacher_output.detections, batch))
        embedding_loss = self._distillation.compute_embedding_loss(
            output.embeddings, proposals, teacher_output.tokens
        )
        return compute_segmenter_loss(output, proposals, batch, self._architecture, targets) + embedding_loss
