"""Batches built ahead of the trainer in worker processes. Each depends only on the seed and its step."""

import itertools
import os
from collections.abc import Callable, Generator

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

_MAX_WORKER_COUNT = 16

type BatchSampler[BatchType] = Callable[[int, np.random.Generator], BatchType]


class _BatchesByStep[BatchType](Dataset[BatchType]):
    def __init__(self, sample_batch: BatchSampler[BatchType], seed: int) -> None:
        self._sample_batch, self._seed = sample_batch, seed

    def __getitem__(self, step: int) -> BatchType:
        return self._sample_batch(step, np.random.default_rng([self._seed, step + 1]))


def get_default_worker_count() -> int:
    """Leave one core to feed a GPU. On a CPU the networks take most of the time, and most of the cores."""
    core_count = os.process_cpu_count() or 1
    return min(core_count - 1 if torch.cuda.is_available() else core_count // 4, _MAX_WORKER_COUNT)


def iter_batches[BatchType](
    sample_batch: BatchSampler[BatchType], seed: int, first_step: int, worker_count: int
) -> Generator[BatchType]:
    """Yield the batches from `first_step` on, without end. With no workers, this process builds them."""
    yield from DataLoader(
        _BatchesByStep(sample_batch, seed),
        batch_size=None,
        sampler=itertools.count(first_step),
        num_workers=worker_count,
        pin_memory=torch.cuda.is_available(),
        worker_init_fn=_disable_opencv_threads,
        multiprocessing_context="spawn" if worker_count else None,
    )


def _disable_opencv_threads(_worker_id: int) -> None:
    cv2.setNumThreads(0)
