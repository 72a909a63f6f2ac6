"""Random generation of augmented training samples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise, product

import numpy as np
from numpy.random import Generator

from wiltwatch_models.core.source import Window, resample_image
from wiltwatch_models.training.color_augmentation import (
    apply_photometric_jitter,
    compute_color_statistics,
    fade_crowns,
    recolor_crowns,
    transfer_colors,
)
from wiltwatch_models.training.copy_paste import paste_crown_group, paste_hard_negative
from wiltwatch_models.training.geometric_augmentation import sample_random_view, sample_scale, shrink_tile
from wiltwatch_models.training.sample import VOID, TrainingSample
from wiltwatch_models.training.sprites import Sprite, extract_sprite, find_sprite_crowns, generate_sprite

_PROCEDURAL_SPRITE_COUNT = 100
_MIN_WINDOW_PX, _MIN_SHRUNK_TILE_PX = 48, 224


class _Site:
    """One data set's tiles, indexed for sampling. It holds no pixels."""

    def __init__(self, tiles: Sequence[TrainingSample]) -> None:
        self._tiles = tiles
        tile_weights = np.sqrt([tile.regions.size for tile in tiles])
        self._cumulative_probabilities = tile_weights.cumsum() / tile_weights.sum()
        self.sprite_indices = [
            (row, index) for row, tile in enumerate(tiles) for index in find_sprite_crowns(tile)
        ]
        self.has_crowns = any(tile.get_crown_indices() for tile in tiles)
        # Void ground is unlabelled, and may show crowns.
        self.is_background = not self.has_crowns and not any(VOID in tile.regions for tile in tiles)
        # Site diversity matters more than tile count, so a small data set is sampled nearly as often as a
        # large one. Outlines teach the segmenter most, so data sets that have them are sampled more often.
        has_outlines = any(instance.has_outline for tile in tiles for instance in tile.instances)
        self.weight: float = len(tiles) ** 0.25 * (1.3 if has_outlines else 1)

    def sample_tile(self, rng: Generator) -> TrainingSample:
        return self._tiles[int(self._cumulative_probabilities[:-1].searchsorted(rng.random()))]

    def sample_sprite(self, rng: Generator) -> Sprite:
        row, index = self.sprite_indices[rng.integers(len(self.sprite_indices))]
        return extract_sprite(self._tiles[row], index)


class AugmentedSampler:
    """Generates square mosaics of tile views, with pasted crowns and photometric jitter."""

    def __init__(
        self, tiles_by_dataset: Sequence[Sequence[TrainingSample]], side_px: int, gsd_m: float
    ) -> None:
        self._sites, self._side_px, self._gsd_m = [_Site(tiles) for tiles in tiles_by_dataset], side_px, gsd_m

    def generate_sample(self, rng: Generator, synthetic: float = 1) -> TrainingSample:
        """`synthetic` scales the probabilities of the mosaic, paste, rescale and recolor augmentations."""
        side_px = self._side_px
        sample = TrainingSample(
            np.zeros((side_px, side_px, 3), np.uint8), np.zeros((side_px, side_px), np.uint16)
        )
        for (x0, x1), (y0, y1) in product(*(self._sample_intervals(rng, synthetic) for _ in range(2))):
            self._fill_window(sample, Window(x0, y0, x1, y1), _sample_site(self._sites, rng), rng, synthetic)
        sprite_sites = [site for site in self._sites if site.sprite_indices]
        uses_real_sprites = sprite_sites and rng.random() < 0.8
        sample_sprite = partial(
            _sample_site(sprite_sites, rng).sample_sprite if uses_real_sprites else _sample_procedural_sprite,
            rng,
        )
        if rng.random() < 0.35 * synthetic:
            paste_crown_group(sample, sample_sprite, self._gsd_m, rng)
        background_sites = [site for site in self._sites if site.is_background]
        if background_sites and rng.random() < 0.25 * synthetic:
            tile, size = _sample_site(background_sites, rng).sample_tile(rng), (side_px, side_px)
            background = resample_image(sample_random_view(tile, size, sample_scale(rng), rng).pixels, size)
            paste_hard_negative(sample, sample_sprite(), background, self._gsd_m, rng)
        sample.pixels = apply_photometric_jitter(sample.pixels, rng)
        return sample

    def _sample_intervals(self, rng: Generator, synthetic: float) -> list[tuple[int, int]]:
        split_points = (
            [round(self._side_px * rng.uniform(0.3, 0.7))] if rng.random() < 0.35 * synthetic else []
        )
        return list(pairwise([0, *split_points, self._side_px]))

    def _fill_window(
        self, sample: TrainingSample, window: Window, site: _Site, rng: Generator, synthetic: float
    ) -> None:
        """Place a view in the top left of `window`. Most of what it leaves free gets further views."""
        view = self._sample_view(site, (window.width, window.height), rng, synthetic)
        height, width = view.regions.shape
        x0, y0, x1, y1 = filled = Window(window.x0, window.y0, window.x0 + width, window.y0 + height)
        view.regions[(view.regions > 0) & (view.regions != VOID)] += len(sample.instances)
        sample.pixels[filled.slices], sample.regions[filled.slices] = view.pixels, view.regions
        sample.instances += [
            replace(instance, box=instance.box + (x0, y0) * 2) for instance in view.instances
        ]
        for remainder in (Window(x1, y0, window.x1, y1), Window(x0, y1, window.x1, window.y1)):
            # What stays black resembles the padding of an image in inference.
            if min(remainder.width, remainder.height) >= _MIN_WINDOW_PX and rng.random() < 0.7:
                self._fill_window(sample, remainder, site, rng, synthetic)

    def _sample_view(
        self, site: _Site, max_size: tuple[int, int], rng: Generator, synthetic: float
    ) -> TrainingSample:
        tile, scale = site.sample_tile(rng), sample_scale(rng, preserve_scale=rng.random() > 2.5 * synthetic)
        if (
            max_factor := min(tile.regions.shape) // _MIN_SHRUNK_TILE_PX
        ) >= 2 and rng.random() < 0.25 * synthetic:
            tile = shrink_tile(tile, int(rng.integers(2, max_factor + 1)))
        view = sample_random_view(tile, max_size, scale, rng)
        if rng.random() < min(0.75 * synthetic, 0.4):
            forest_sites = [other for other in self._sites if other.has_crowns] or self._sites
            other_tile = _sample_site(forest_sites, rng).sample_tile(rng)
            statistics = compute_color_statistics(tile.pixels), compute_color_statistics(other_tile.pixels)
            view.pixels = transfer_colors(view.pixels, *statistics, rng.uniform(0.5, 1))
        if rng.random() < 0.2 * synthetic:
            recolor_crowns(view, rng)
        elif rng.random() < 0.3 * synthetic:
            fade_crowns(view, rng)
        return view


def _sample_site(sites: Sequence[_Site], rng: Generator) -> _Site:
    cumulative_weights = np.cumsum([site.weight for site in sites])
    return sites[int(cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1]))]


def _sample_procedural_sprite(rng: Generator) -> Sprite:
    return _get_procedural_sprite(int(rng.integers(_PROCEDURAL_SPRITE_COUNT)))


@lru_cache(maxsize=_PROCEDURAL_SPRITE_COUNT)
def _get_procedural_sprite(seed: int) -> Sprite:
    return generate_sprite(np.random.default_rng(seed))
