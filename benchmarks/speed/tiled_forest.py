"""Generates forest images of any size from the real tiles of the laoshan dataset."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from wiltwatch_models.core.boxes import compute_intersection_area, make_box_array
from wiltwatch_models.core.source import Pixels
from wiltwatch_models.datasets.dataset import Dataset, Example

GSD_M = 0.08
TILE_PX = 256
_PATCH_PX = 128
_CLEARANCE_PX = 16
_MAX_BLACK_FRACTION = 0.001


@dataclass(frozen=True)
class ForestGenerator:
    """Source imagery: `tiles` that each contain a diseased crown, and `patches` of them that contain none."""

    tiles: list[Example]
    patches: list[Pixels]

    @classmethod
    def from_dataset(cls, dataset: Dataset, *splits: str) -> ForestGenerator:
        examples = (dataset.read_example(name) for split in splits for name in dataset.list_names(split))
        tiles = [
            example for example in examples if (example.pixels.max(axis=2) == 0).mean() < _MAX_BLACK_FRACTION
        ]
        patches = []
        for tile, (x, y) in product(tiles, product(range(0, TILE_PX - _PATCH_PX + 1, 64), repeat=2)):
            padded_box = (
                np.array([x, y, x + _PATCH_PX, y + _PATCH_PX]) + np.repeat([-1, 1], 2) * _CLEARANCE_PX
            )
            if not compute_intersection_area(
                padded_box, make_box_array([annotation.box for annotation in tile.objects])
            ).any():
                patches.append(tile.pixels[y : y + _PATCH_PX, x : x + _PATCH_PX])
        return cls([tile for tile in tiles if tile.objects], patches)

    def render_healthy_forest(self, width: int, height: int, rng: np.random.Generator) -> Pixels:
        patch_indices = rng.integers(
            len(self.patches), size=(-(-height // _PATCH_PX), -(-width // _PATCH_PX))
        )
        return np.vstack([np.hstack([self.patches[i] for i in row]) for row in patch_indices])[
            :height, :width
        ]

    def render_forest(
        self, width: int, height: int, diseased_fraction: float, rng: np.random.Generator
    ) -> Pixels:
        """Return a (height, width, 3) image with `diseased_fraction` of its area from tiles with a crown."""
        pixels = self.render_healthy_forest(width, height, rng)
        for y, x in product(range(0, height, TILE_PX), range(0, width, TILE_PX)):
            if rng.random() < diseased_fraction:
                tile = self.tiles[rng.integers(len(self.tiles))]
                pixels[y : y + TILE_PX, x : x + TILE_PX] = tile.pixels[: height - y, : width - x]
        return pixels
