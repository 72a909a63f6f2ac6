"""The papers' training samples, in epochs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from wiltwatch_models.core.boxes import compute_box_centers, get_enclosing_window
from wiltwatch_models.training.geometric_augmentation import warp_tile
from wiltwatch_models.training.sample import TrainingSample

ANGLES_DEG = (0, 5, 10, 15)
_MAX_CROPS = 200
_MULTIPLE_PX = 64


class EpochSampler(ABC):
    """Yields each of `count` samples once per epoch, in an order determined by the seed and the epoch."""

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self._count, self._batch_size, self._seed = count, batch_size, seed
        self.steps_per_epoch = math.ceil(count / batch_size)

    def sample_batch(self, step: int, rng: Generator) -> list[TrainingSample]:
        """Return the samples for `step`. The last batch of an epoch wraps around to the first samples."""
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self._seed, 0, epoch]).permutation(self._count)
        return self._build_samples(
            order.take(
                range(batch_index * self._batch_size, (batch_index + 1) * self._batch_size), mode="wrap"
            ).tolist(),
            rng,
        )

    @abstractmethod
    def _build_samples(self, sample_indices: list[int], rng: Generator) -> list[TrainingSample]: ...


class WholeImageSampler(EpochSampler):
    """The detector's sampler: whole images, flipped horizontally with probability 0.5.

    An image larger than `side_px` is cropped to a square that contains the center of one of its boxes.
    """

    def __init__(self, tiles: Sequence[TrainingSample], side_px: int, batch_size: int, seed: int) -> None:
        super().__init__(len(tiles), batch_size, seed)
        self._tiles, self._side_px = tiles, side_px

    def _build_samples(self, sample_indices: list[int], rng: Generator) -> list[TrainingSample]:
        tiles = [self._tiles[i] for i in sample_indices]
        max_side = max(max(tile.regions.shape) for tile in tiles)
        side = math.ceil(min(max_side, self._side_px) / _MULTIPLE_PX) * _MULTIPLE_PX
        return [self._sample_view(tile, side, rng) for tile in tiles]

    def _sample_view(self, tile: TrainingSample, side: int, rng: Generator) -> TrainingSample:
        extent = np.array(tile.regions.shape[::-1])
        anchor_point = (
            compute_box_centers(rng.choice(tile.get_boxes())) if tile.instances else rng.uniform(0, extent)
        )
        x, y = (anchor_point - rng.uniform(0, side, 2)).clip(0, np.maximum(extent - side, 0)).round()
        x_transform = [-1, 0, x + min(side, extent[0])] if rng.random() < 0.5 else [1, 0, -x]
        return warp_tile(tile, np.array([x_transform, [0, 1, -y]], float), (side, side))


class RotatedCropSampler(EpochSampler):
    """The segmenters' sampler: crops that contain a diseased pixel, rotated by 0, 5, 10 and 15 degrees.

    At each angle an image gives as many crops as would cover it, up to the paper's 200.
    """

    def __init__(self, tiles: Sequence[TrainingSample], side_px: int, batch_size: int, seed: int) -> None:
        self._tiles, self._side_px = tiles, side_px
        self._samples = [
            (tile_index, crown_indices, angle)
            for tile_index, tile in enumerate(tiles)
            if (crown_indices := find_outlined_crowns(tile))
            for angle in ANGLES_DEG
            for _ in range(min(math.ceil(tile.regions.size / side_px**2), _MAX_CROPS))
        ]
        super().__init__(len(self._samples), batch_size, seed)

    def _build_samples(self, sample_indices: list[int], rng: Generator) -> list[TrainingSample]:
        return [self._sample_crop(*self._samples[i], rng) for i in sample_indices]

    def _sample_crop(
        self, tile_index: int, crown_indices: list[int], angle_deg: int, rng: Generator
    ) -> TrainingSample:
        tile, side, i = self._tiles[tile_index], self._side_px, rng.choice(crown_indices)
        window = get_enclosing_window(tile.instances[i].box)
        pixel = rng.choice(np.argwhere(tile.regions[window.slices] == i + 1))[::-1] + window[:2] + 0.5
        rotation = cv2.getRotationMatrix2D((0, 0), angle_deg, 1)[:, :2]
        height, width = tile.regions.shape
        corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ rotation.T
        min_corner, max_corner = corners.min(axis=0), corners.max(axis=0)
        origin = (rotation @ pixel - rng.uniform(1, side - 1, 2)).clip(
            min_corner, np.maximum(max_corner - side, min_corner)
        )
        return warp_tile(tile, np.c_[rotation, -origin.round()], (side, side))


def find_outlined_crowns(tile: TrainingSample) -> list[int]:
    """Return the indices of the instances of `tile` that have diseased pixels in a mask."""
    return [
        i
        for i, instance in enumerate(tile.instances)
        if instance.has_outline and (tile.regions[get_enclosing_window(instance.box).slices] == i + 1).any()
    ]
