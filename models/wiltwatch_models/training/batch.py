"""Training samples collated into tensors, so that a training step needs no work on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wiltwatch_models.core.architecture import Architecture
from wiltwatch_models.core.detection import LABELS, STAGES
from wiltwatch_models.inference.crops import make_detector_input
from wiltwatch_models.training.sample import VOID, TrainingSample

# `VOID` after the region map has been reinterpreted as int16.
VOID_REGION = -1
NO_CLASS = -1
_MASK_WEIGHTS = {"labelled": 1.0, "model": 0.4, "estimated": 0.1}
_DIFFICULT_WEIGHT = 0.5


class Batch(NamedTuple):
    """N samples, each padded to K instances."""

    pixels: Tensor  # (N, H, W, 3) uint8
    detector_input: Tensor  # (N, H / reduction, W / reduction, 3) uint8
    regions: Tensor  # (N, H, W) int16: 0 for background, k + 1 for instance k, or `VOID_REGION`
    boxes: Tensor  # (N, K, 4) in the coordinates of `pixels`
    labels: Tensor  # (N, K) index into `LABELS`; `NO_CLASS` for padding
    stages: Tensor  # (N, K) index into `STAGES`; `NO_CLASS` if unknown
    weights: Tensor  # (N, K) weight in the detector loss
    mask_weights: Tensor  # (N, K) weight in the mask loss

    def move_to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


def collate_samples(
    samples: Sequence[TrainingSample], architecture: Architecture, instance_count: int | None = None
) -> Batch:
    """Stack `samples`. A fixed `instance_count` gives constant shapes, and makes further instances void."""
    instance_count = instance_count or max(1, *(len(sample.instances) for sample in samples))
    shape = len(samples), instance_count
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (*shape, 1))
    labels, stages = np.full((2, *shape), NO_CLASS)
    weights, mask_weights = np.zeros((2, *shape), np.float32)
    regions = np.stack([sample.regions for sample in samples])
    for row, sample in enumerate(samples):
        if len(sample.instances) > instance_count:
            regions[row][sample.regions > instance_count] = VOID
        for column, instance in enumerate(sample.instances[:instance_count]):
            boxes[row, column], labels[row, column] = instance.box, LABELS.index(instance.label)
            stages[row, column] = STAGES.index(instance.stage) if instance.stage else NO_CLASS
            weights[row, column] = _DIFFICULT_WEIGHT if instance.is_difficult else 1
            mask_weights[row, column] = _MASK_WEIGHTS[instance.mask_source]
    pixels = np.stack([sample.pixels for sample in samples])
    detector_input = np.stack([make_detector_input(sample.pixels, architecture) for sample in samples])
    arrays = pixels, detector_input, regions.view(np.int16), boxes, labels, stages, weights, mask_weights
    return Batch(*map(torch.from_numpy, arrays))
