"""Training stages: the trainer and the batch sampler for each network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.random import Generator
from torch.utils.data import ConcatDataset

from wiltwatch_models.core.architecture import SemanticConfig
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.networks.teacher import Teacher
from wiltwatch_models.networks.two_stage import TwoStageNetwork
from wiltwatch_models.training import paper_detector_trainer, paper_segmenter_trainer
from wiltwatch_models.training.base_trainer import BaseTrainer, TrainingBudget, get_training_device
from wiltwatch_models.training.batch import Batch, collate_samples
from wiltwatch_models.training.compact_trainer import CompactTrainer, TeacherTrainer
from wiltwatch_models.training.config import TrainingConfig
from wiltwatch_models.training.loader import BatchSampler
from wiltwatch_models.training.paper_samplers import (
    RotatedCropSampler,
    WholeImageSampler,
    find_outlined_crowns,
)
from wiltwatch_models.training.sample import TrainingSample
from wiltwatch_models.training.sampler import AugmentedSampler

_DEFAULT_BATCH_SIZE, _DEFAULT_SAMPLE_PX = 24, 256
# A CUDA graph needs one shape for all batches. Few samples have more instances.
_CUDA_INSTANCE_COUNT = 64
# A run of known length ends on nearly real samples, which is what inference sees.
_FINAL_PHASE_START, _FINAL_PHASE_SYNTHETIC_FACTOR = 0.85, 0.3


class TrainingStage(NamedTuple):
    trainer: BaseTrainer[Any]
    sample_batch: BatchSampler[Any]


@dataclass
class TrainingRun:
    """What the stages of one run share."""

    config: TrainingConfig
    datasets: list[Dataset]
    # The tiles of each data set's train split.
    tiles_by_dataset: list[Sequence[TrainingSample]]
    networks: TwoStageNetwork
    teacher: Teacher | None = None

    @property
    def tiles(self) -> Sequence[TrainingSample]:
        """All tiles, still loaded on demand."""
        return ConcatDataset(self.tiles_by_dataset)  # type: ignore[arg-type, return-value]


# Builds a stage from the run and a time limit in seconds.
StageFactory = Callable[[TrainingRun, float | None], TrainingStage]


def select_stage_factories(run: TrainingRun) -> dict[str, StageFactory]:
    """Return the stage factories in execution order. The compact networks share one stage."""
    config, architecture, factories = run.config, run.config.architecture, dict[str, StageFactory]()
    if run.teacher:
        factories["teacher"] = _build_teacher_stage
    if "detector" in config.trained_networks:
        factories["detector"] = (
            _build_compact_stage if architecture.detector.light else _build_paper_detector_stage
        )
    if "segmenter" in config.trained_networks and isinstance(architecture.segmenter, SemanticConfig):
        if any(map(find_outlined_crowns, run.tiles)):
            factories["segmenter"] = _build_paper_segmenter_stage
        elif "segmenter" in config.reinitialized_networks:
            network = architecture.segmenter.network
            raise ModelError(
                "training_no_masks",
                t"{network} learns from masks, and SegmentationClass has none for the training images. Add "
                t"a data set with masks, or train only a --detector.",
            )
    return factories


def _build_teacher_stage(run: TrainingRun, time_limit_s: float | None) -> TrainingStage:
    assert run.teacher is not None
    config, budget = run.config, TrainingBudget(run.config.teacher_steps, time_limit_s)
    trainer = TeacherTrainer(run.teacher, config.architecture, budget, bfloat16=config.bfloat16)
    return TrainingStage(trainer, AugmentedBatchSampler(run, step_count=None))


def _build_compact_stage(run: TrainingRun, time_limit_s: float | None) -> TrainingStage:
    config, tile_count = run.config, sum(map(len, run.tiles_by_dataset))
    steps_per_epoch = max(tile_count // (config.batch or _DEFAULT_BATCH_SIZE), 1)
    budget = _compute_budget(config, time_limit_s, min(max(10 * tile_count, 100), 5000), steps_per_epoch)
    is_new = "detector" in config.reinitialized_networks
    trainer = CompactTrainer(
        run.networks,
        config.architecture,
        config.rate or (2e-3 if is_new else 6e-4),
        budget,
        # The segmenter trains on the detector's errors, and a new detector's first ones are uninformative.
        segmenter_start=0.15 if is_new else 0,
        teacher=run.teacher,
        bfloat16=config.bfloat16,
    )
    return TrainingStage(trainer, AugmentedBatchSampler(run, budget.steps))


class AugmentedBatchSampler:
    """A `BatchSampler` that can be pickled for the loader's processes."""

    def __init__(self, run: TrainingRun, step_count: int | None) -> None:
        config = self._config = run.config
        side_px = config.scene_px or _DEFAULT_SAMPLE_PX
        self._sampler = AugmentedSampler(run.tiles_by_dataset, side_px, config.architecture.gsd_m)
        self._final_phase_step = _FINAL_PHASE_START * (step_count or math.inf)
        self._instance_count = _CUDA_INSTANCE_COUNT if get_training_device().type == "cuda" else None

    def __call__(self, step: int, rng: Generator) -> Batch:
        config = self._config
        synthetic = config.synthetic * (
            _FINAL_PHASE_SYNTHETIC_FACTOR if step >= self._final_phase_step else 1
        )
        samples = [
            self._sampler.generate_sample(rng, synthetic) for _ in range(config.batch or _DEFAULT_BATCH_SIZE)
        ]
        return collate_samples(samples, config.architecture, self._instance_count)


def _build_paper_detector_stage(run: TrainingRun, time_limit_s: float | None) -> TrainingStage:
    config = run.config
    side_px, batch_size = (
        config.scene_px or paper_detector_trainer.SIDE_PX,
        config.batch or paper_detector_trainer.BATCH_SIZE,
    )
    sampler = WholeImageSampler(run.tiles, side_px, batch_size, config.seed)
    trainer = paper_detector_trainer.DetectorTrainer(
        run.networks.detector,
        config.architecture,
        config.rate or paper_detector_trainer.LEARNING_RATE,
        _compute_budget(
            config,
            time_limit_s,
            paper_detector_trainer.EPOCHS * sampler.steps_per_epoch,
            sampler.steps_per_epoch,
        ),
        bfloat16=config.bfloat16,
    )
    return TrainingStage(trainer, sampler.sample_batch)


def _build_paper_segmenter_stage(run: TrainingRun, time_limit_s: float | None) -> TrainingStage:
    config = run.config
    side_px, batch_size = (
        config.architecture.segmenter.crop_px,
        config.batch or paper_segmenter_trainer.BATCH_SIZE,
    )
    sampler = RotatedCropSampler(run.tiles, side_px, batch_size, config.seed)
    examples = (dataset.read_example(name) for dataset in run.datasets for name in dataset.list_names("val"))
    trainer = paper_segmenter_trainer.SegmenterTrainer(
        run.networks.segmenter,
        config.architecture,
        config.rate or paper_segmenter_trainer.LEARNING_RATE,
        _compute_budget(
            config,
            time_limit_s,
            paper_segmenter_trainer.EPOCHS * sampler.steps_per_epoch,
            sampler.steps_per_epoch,
        ),
        validation=[example for example in examples if example.mask is not None],
        steps_per_epoch=sampler.steps_per_epoch,
        bfloat16=config.bfloat16,
    )
    return TrainingStage(trainer, sampler.sample_batch)


def _compute_budget(
    config: TrainingConfig, time_limit_s: float | None, default_steps: int, steps_per_epoch: int
) -> TrainingBudget:
    steps = (
        config.steps or (config.epochs or 0) * steps_per_epoch or (None if time_limit_s else default_steps)
    )
    return TrainingBudget(steps, time_limit_s)
