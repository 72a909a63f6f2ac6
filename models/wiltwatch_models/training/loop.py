"""The training loop, from VOC data sets to a model directory."""

import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from wiltwatch_models.core.architecture import Architecture, SegmenterConfig, SemanticConfig
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import ModelCard, Provenance, Tuning, read_card
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.networks.teacher import Teacher
from wiltwatch_models.networks.two_stage import TwoStageNetwork, load_networks
from wiltwatch_models.training.config import TrainingConfig
from wiltwatch_models.training.loader import get_default_worker_count, iter_batches
from wiltwatch_models.training.packaging import require_no_model, write_model
from wiltwatch_models.training.sample import TrainingSample
from wiltwatch_models.training.stages import TrainingRun, TrainingStage, select_stage_factories
from wiltwatch_models.training.tile_store import TileStore

__all__ = ["TrainingConfig", "train_model", "train_networks"]

# Called with the step count, the last step's loss, and the training progress from 0 to 1.
StepCallback = Callable[[int, float, float], None]

_CHECKPOINT = "checkpoint-{}.safetensors"
_TILE_CACHE = "tile-cache"
_SECONDS_BETWEEN_CHECKPOINTS = 30


def train_model(
    datasets: list[Dataset],
    output_directory: Path,
    config: TrainingConfig,
    on_step: StepCallback | None = None,
) -> ModelCard:
    """Train on the train splits, calibrate the threshold on the val splits, and write the model to
    `output_directory`.

    A data set that is listed twice is sampled twice as often.
    """
    require_no_model(output_directory)
    card = write_model(
        *train_networks(datasets, output_directory, config, on_step), output_directory, datasets
    )
    for checkpoint in output_directory.glob(_CHECKPOINT.format("*")):
        checkpoint.unlink()
    return card


def train_networks(
    datasets: list[Dataset],
    checkpoint_directory: Path,
    config: TrainingConfig,
    on_step: StepCallback | None = None,
) -> tuple[TwoStageNetwork, ModelCard]:
    """Return the trained networks and their card, whose version is still empty.

    An interrupted run resumes from `checkpoint_directory`. Each step depends only on the seed and the
    step index, so the result equals that of an uninterrupted run.
    """
    base_card = read_card(config.start) if config.start else None
    with _open_tiles(
        datasets, config.architecture.gsd_m, checkpoint_directory / _TILE_CACHE
    ) as tiles_by_dataset:
        if any(instance.stage for tiles in tiles_by_dataset for tile in tiles for instance in tile.instances):
            config = replace(config, architecture=_add_stage_output(config.architecture))
        networks, teacher = _initialize_networks(config, base_card)
        run = TrainingRun(config, datasets, tiles_by_dataset, networks, teacher)
        stage_factories = select_stage_factories(run)
        stage_time_limit_s, steps = 60 * config.minutes / len(stage_factories) if config.minutes else None, 0
        for stage_index, (name, stage_factory) in enumerate(stage_factories.items()):
            stage = stage_factory(run, stage_time_limit_s)
            for loss in _run_stage(stage, config, checkpoint_directory / _CHECKPOINT.format(name)):
                if on_step:
                    progress = (stage_index + stage.trainer.progress) / len(stage_factories)
                    on_step(steps + stage.trainer.step, loss, progress)
            stage.trainer.finalize_weights()
            steps += stage.trainer.step

    provenance = Provenance(
        training_tiles={dataset.name: len(dataset.list_names("train")) for dataset in datasets},
        steps=steps,
        seed=config.seed,
        started_from=base_card.version if base_card else None,
    )
    card = ModelCard(version="", architecture=config.architecture, provenance=provenance)
    if base_card and "detector" not in config.reinitialized_networks:
        card.threshold, card.calibration = base_card.threshold, base_card.calibration
    if isinstance(config.architecture.segmenter, SemanticConfig):
        # A semantic segmenter adds no evidence, so a box below the threshold need not be cropped.
        card.tuning = Tuning(most_evidence=0)
    return networks.eval(), card


@contextmanager
def _open_tiles(
    datasets: list[Dataset], gsd_m: float, cache_directory: Path
) -> Iterator[list[Sequence[TrainingSample]]]:
    """Yield the train split of each of `datasets`, cached in `cache_directory` until the block ends."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    stores: dict[Dataset, TileStore] = {}
    try:
        for dataset in dict.fromkeys(datasets):
            if not (names := dataset.list_names("train")):
                raise ModelError("training_split_empty", t"{dataset.name} has no images in its train split.")
            stores[dataset] = TileStore(dataset, names, gsd_m, cache_directory / str(len(stores)))
        if not any(tile.get_crown_indices() for store in stores.values() for tile in store):
            raise ModelError(
                "training_no_diseased",
                t"The training images hold no diseased tree. Confirm some trees, and export again.",
            )
        yield [stores[dataset] for dataset in datasets]
    finally:
        for store in stores.values():
            store.close()
        shutil.rmtree(cache_directory, ignore_errors=True)


def _add_stage_output(architecture: Architecture) -> Architecture:
    if not (architecture.detector.light and isinstance(architecture.segmenter, SegmenterConfig)):
        return architecture
    segmenter = architecture.segmenter.model_copy(update={"predicts_stage": True})
    return architecture.model_copy(update={"segmenter": segmenter})


def _initialize_networks(
    config: TrainingConfig, base_card: ModelCard | None
) -> tuple[TwoStageNetwork, Teacher | None]:
    architecture = config.architecture
    if config.teacher_steps and not ("detector" in config.trained_networks and architecture.detector.light):
        raise ModelError(
            "training_teacher_unsupported",
            t"A teacher is only for the compact detector. Leave out --teacher-steps.",
        )
    torch.manual_seed(config.seed)
    try:
        networks = TwoStageNetwork(
            architecture, pretrained=config.reinitialized_networks if config.imagenet else ()
        )
        teacher = Teacher(architecture.detector, pretrained=config.imagenet) if config.teacher_steps else None
    except OSError as error:
        raise ModelError(
            "backbone_download_failed",
            t"The backbones' ImageNet weights could not be fetched from huggingface.co. Connect once, go on "
            t"from a model that you have, or start from random weights.",
        ) from error
    if config.start and base_card:
        for part, network in load_networks(config.start, base_card.architecture).named_children():
            if part not in config.reinitialized_networks:
                # Not strict, since the stage output may be new.
                networks.get_submodule(part).load_state_dict(network.state_dict(), strict=False)
    return networks, teacher


def _run_stage(stage: TrainingStage, config: TrainingConfig, checkpoint: Path) -> Iterator[float]:
    """Run the remaining steps of `stage`, and yield the loss of each."""
    trainer = stage.trainer
    # A resumed run may change its budget, but not its architecture or seed.
    run_id = zlib.crc32(f"{config.architecture.model_dump_json()} {config.seed}".encode())
    if checkpoint.exists():
        trainer.load_checkpoint(checkpoint, run_id)
    worker_count = get_default_worker_count() if config.worker_count is None else config.worker_count
    last_save_time = last_step_time = time.monotonic()
    with closing(iter_batches(stage.sample_batch, config.seed, trainer.step, worker_count)) as batches:
        while trainer.progress < 1:
            batch = next(batches)
            # For dropout, and for the sampling of proposals.
            torch.manual_seed(int(np.random.default_rng([config.seed, 0, 0, trainer.step]).integers(2**63)))
            loss = trainer.train_step(batch)
            if not np.isfinite(loss):
                raise ModelError(
                    "training_loss_not_finite",
                    t"The loss is not finite at step {trainer.step}. Give a lower --learning-rate.",
                )
            now = time.monotonic()
            trainer.seconds, last_step_time = trainer.seconds + now - last_step_time, now
            if now - last_save_time > _SECONDS_BETWEEN_CHECKPOINTS or trainer.progress == 1:
                trainer.save_checkpoint(checkpoint, run_id)
                last_save_time = time.monotonic()
            yield loss
