"""The runs that the tables need."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from benchmarks.papers import published
from wiltwatch_models.core.architecture import PRESETS, Loss, Sampling, SegmenterName
from wiltwatch_models.core.variants import VGG_SEGMENTERS, NetworkRole, Variant
from wiltwatch_models.training.config import TrainingConfig


@dataclass(frozen=True)
class Run:
    """The configuration for training one network and evaluating it on `split`."""

    name: str
    part: NetworkRole
    data: Path
    gsd_m: float | None
    split: str
    recipe: TrainingConfig


@dataclass(frozen=True)
class Plan:
    """Settings for all runs. If `boxes` or `masks` is None, that paper is skipped.

    A step count of None selects the paper's number of epochs.
    """

    boxes: Path | None
    masks: Path | None
    gsd_m: float | None
    split: str
    bfloat16: bool
    seeds: int
    detector_steps: int | None
    detector_backbone: str
    detector_width: int
    detector_px: int
    detector_rate: float
    segmenter_steps: int | None
    segmenter_px: int
    depths: list[int]
    depths_from_scratch: bool

    def build_detector_runs(self, sampling: Sampling, gmca: bool) -> list[Run]:
        """Return one detector run per seed."""
        assert self.boxes
        variant = Variant("fcos", sampling, gmca, backbone=self.detector_backbone, width=self.detector_width)
        config = replace(
            self._build_training_config(variant, self.detector_steps),
            scene_px=self.detector_px,
            rate=self.detector_rate,
        )
        name = f"fcos, {sampling}{', GMCA' * gmca}"
        return [
            Run(
                f"{name}, seed {seed}",
                "detector",
                self.boxes,
                self.gsd_m,
                self.split,
                replace(config, seed=seed),
            )
            for seed in range(self.seeds)
        ]

    def build_segmenter_run(self, network: SegmenterName, loss: Loss, depth: int | None = None) -> Run:
        """Return a segmenter run. `depth` is set for the tables that compare ResNet depths."""
        assert self.masks
        backbone = None if network in VGG_SEGMENTERS else f"resnet{depth or 50}.a1_in1k"
        variant = Variant(segmenter=network, loss=loss, crop_px=self.segmenter_px, backbone=backbone)
        use_imagenet = not (depth and self.depths_from_scratch)
        config = replace(self._build_training_config(variant, self.segmenter_steps), imagenet=use_imagenet)
        name = f"{network}, {loss}, {config.architecture.segmenter.backbone.split('.')[0]}"
        name += "" if use_imagenet else " from scratch"
        return Run(name, "segmenter", self.masks, self.gsd_m, self.split, config)

    def list_runs(self) -> list[Run]:
        """Return the unique runs, ordered so that complete tables are available early."""
        runs = []
        if self.masks:
            runs += [
                self.build_segmenter_run(name, loss)
                for loss, rows in published.BY_LOSS.items()
                for name in rows
            ]
        if self.boxes:
            runs_by_row = (self.build_detector_runs(*row) for row in published.ABLATION)
            runs += [run for seed_runs in zip(*runs_by_row, strict=True) for run in seed_runs]
        if self.masks:
            # The longest go first, so that the processes end at nearly the same time.
            depth_cases = product(sorted(self.depths, reverse=True), published.BY_DEPTH)
            runs += [self.build_segmenter_run(name, "focal", depth) for depth, name in depth_cases]
        return list(dict.fromkeys(runs))

    def _build_training_config(self, variant: Variant, steps: int | None) -> TrainingConfig:
        architecture = variant.build_architecture(PRESETS["paper"], variant.specified_networks)
        return TrainingConfig(architecture, steps, new=variant.specified_networks, bfloat16=self.bfloat16)
