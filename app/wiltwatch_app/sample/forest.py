"""Renders a synthetic pine forest in nadir view. The output is deterministic for a given seed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.detection import Box
from wiltwatch_models.core.source import Pixels

Grid = NDArray[np.float32]

_SPRITE_PX = 192
_SPRITE_COUNT = 12
_SPACING_M = 3.9
# Healthy crowns share one hue, since one that is yellower than its neighbours reads as an early stage.
_PINE_COLOURS = ((66, 96, 54), (70, 101, 57), (62, 91, 52), (72, 104, 59))
_BROADLEAF_COLOURS = ((86, 124, 64), (80, 118, 62))
_WILTED_COLOURS = ((152, 104, 74), (142, 94, 70), (158, 118, 80), (140, 104, 82))
_UNDERGROWTH_COLOUR = (60, 88, 52)
_GRASS_COLOUR = (118, 132, 80)
_TRACK_COLOUR = (158, 154, 140)
_HAZE_COLOUR = np.array((10, 16, 18), np.float32)


@dataclass(frozen=True)
class Forest:
    pixels: Pixels
    gsd_m: float
    crowns: list[Box]
    """The box of each wilted crown."""


class _Tree(NamedTuple):
    x: float
    y: float
    radius_m: float
    height_m: float
    colour: tuple[int, int, int]


def draw_forest(
    width: int = 1024, height: int = 768, *, wilted: int = 6, gsd_m: float = 0.08, seed: int = 0
) -> Forest:
    """Render a forest with up to `wilted` red-brown crowns: none is too close or crosses an edge."""
    rng = np.random.default_rng(seed)
    scene = _Scene(rng, width, height, gsd_m)
    trees = _generate_trees(rng, scene)
    wilted_indices = _select_wilted_trees(rng, trees, scene, wilted)
    pine_sprites = [_generate_sprite(rng, branches=80, tuft=0.034) for _ in range(_SPRITE_COUNT)]
    broadleaf_sprites = [_generate_sprite(rng, branches=50, tuft=0.07) for _ in range(_SPRITE_COUNT // 3)]
    for index, tree in enumerate(trees):
        if index not in wilted_indices:
            sprites = broadleaf_sprites if tree.colour in _BROADLEAF_COLOURS else pine_sprites
            scene.draw_tree(tree, sprites[rng.integers(len(sprites))])
    # Wilted trees are taller than their neighbours, so that their boxes are not occluded.
    wilted_trees = (
        trees[index]._replace(
            radius_m=rng.uniform(2, 3.1), height_m=17.5, colour=_WILTED_COLOURS[rng.integers(4)]
        )
        for index in wilted_indices
    )
    crowns = [scene.draw_tree(tree, pine_sprites[rng.integers(_SPRITE_COUNT)]) for tree in wilted_trees]
    return Forest(scene.render_image(), gsd_m, crowns)


def _generate_noise(rng: np.random.Generator, width: int, height: int, grain_px: float) -> Grid:
    coarse = rng.standard_normal(
        (math.ceil(height / grain_px) + 1, math.ceil(width / grain_px) + 1), np.float32
    )
    return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)


def _generate_sprite(rng: np.random.Generator, branches: int, tuft: float) -> Grid:
    """Render one crown as tufts along whorls of branches. The channels are height, brightness and alpha."""
    angle = rng.uniform(0, 2 * np.pi, (branches, 1))
    length = np.sqrt(rng.uniform(0.03, 1, (branches, 1))) * (
        0.84 + 0.08 * np.sin(3 * angle + rng.uniform(0, 6))
    )
    radial_offset = length * rng.uniform(0.35, 1, (branches, 22))
    lateral_offset = rng.normal(0, 0.03, radial_offset.shape) + rng.normal(0, 0.1, radial_offset.shape) * (
        length - radial_offset
    )
    x, y = (
        radial_offset * np.cos(angle) - lateral_offset * np.sin(angle),
        radial_offset * np.sin(angle) + lateral_offset * np.cos(angle),
    )
    tuft_height = 1 - 0.5 * length - 0.35 * radial_offset + rng.normal(0, 0.035, radial_offset.shape)
    sprite = np.zeros((_SPRITE_PX, _SPRITE_PX, 3), np.float32)
    half = _SPRITE_PX / 2
    for z, east, south, radial_fraction in sorted(
        zip(tuft_height.flat, x.flat, y.flat, (radial_offset / length).flat, strict=True)
    ):
        centre = round(half * (1 + east)), round(half * (1 + south))
        radius = round(half * tuft * rng.uniform(0.5, 1.2))
        brightness = 0.6 + 0.4 * radial_fraction + 0.2 * z + 0.16 * (east + south) + rng.normal(0, 0.13)
        cv2.circle(sprite, centre, radius, (z, brightness, 1), -1)
    return sprite


class _Scene:
    """A colour buffer and a height buffer for the topmost surface at each pixel."""

    def __init__(self, rng: np.random.Generator, width: int, height: int, gsd_m: float) -> None:
        self.rng, self.width, self.height, self.gsd_m = rng, width, height, gsd_m
        self._track_phase = rng.uniform(0, 6)
        self.glades = _generate_noise(rng, width, height, 28 / gsd_m)
        grass = np.clip(self.glades - 0.9, 0, 1) + 0.12 * _generate_noise(rng, width, height, 1.2 / gsd_m)
        self.colour = np.array(_UNDERGROWTH_COLOUR, np.float32) + grass[..., None] * np.subtract(
            _GRASS_COLOUR, _UNDERGROWTH_COLOUR, dtype=np.float32
        )
        self.heights = 0.12 * _generate_noise(rng, width, height, 0.7 / gsd_m)
        rows = np.arange(height, dtype=np.float32)[:, None]
        track_distance_m = (
            np.abs(rows - self.compute_track_y(np.arange(width)).astype(np.float32)) * gsd_m + self.heights
        )
        track_indices = np.nonzero(track_distance_m < 2.4)
        track_alpha = np.clip(1.1 - np.abs(track_distance_m[track_indices] - 0.85) / 1.3, 0, 1)[:, None]
        self.colour[track_indices] += track_alpha * (np.array(_TRACK_COLOUR) - self.colour[track_indices])
        self.heights[track_indices] *= 1 - 0.8 * track_alpha[:, 0]

    def compute_track_y(self, x: NDArray[np.integer] | float) -> NDArray[np.float64]:
        return np.asarray(
            self.height * (0.4 + 0.2 * x / self.width)
            + 9 / self.gsd_m * np.sin(x * self.gsd_m / 27 + self._track_phase)
        )

    def draw_tree(self, tree: _Tree, sprite: Grid) -> Box:
        """Draw `tree` with `sprite`, and return the bounding box of its visible pixels."""
        side = max(round(2 * tree.radius_m / self.gsd_m), 2)
        left, top = round(tree.x - side / 2), round(tree.y - side / 2)
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(left + side, self.width), min(top + side, self.height)
        resized = cv2.resize(sprite, (side, side), interpolation=cv2.INTER_LINEAR)
        relative_height, brightness, alpha = np.moveaxis(
            resized[y0 - top : y1 - top, x0 - left : x1 - left], 2, 0
        )
        surface_height = tree.height_m - 1.8 * tree.radius_m * (1 - relative_height / np.maximum(alpha, 0.01))
        is_visible = (alpha > 0.5) & (surface_height > self.heights[y0:y1, x0:x1])
        self.heights[y0:y1, x0:x1][is_visible] = surface_height[is_visible]
        tint = np.multiply(tree.colour, self.rng.normal(1, 0.06) + self.rng.normal(0, 0.012, 3))
        self.colour[y0:y1, x0:x1][is_visible] = (brightness[is_visible] / alpha[is_visible])[:, None] * tint
        x, y, width, height = cv2.boundingRect(is_visible.astype(np.uint8))
        return x0 + x, y0 + y, x0 + x + width, y0 + y + height

    def _blur_grid(self, grid: Grid, metres: float) -> Grid:
        side = 2 * round(metres / self.gsd_m / 2) + 1
        return np.asarray(cv2.blur(cv2.blur(grid, (side, side)), (side, side)), np.float32)

    def render_image(self) -> Pixels:
        """Shade the scene with a high sun in the south-east and ambient sky light."""
        heights = self.heights
        shadow_depth = np.zeros_like(heights)
        for metres in (0.2, 0.45, 0.9, 1.6, 2.6):
            step = max(round(metres / self.gsd_m), 1)
            occlusion = heights[step:, step:] - heights[:-step, :-step] - np.float32(2.2 * metres)
            np.maximum(shadow_depth[:-step, :-step], occlusion, out=shadow_depth[:-step, :-step])
        sun = self._blur_grid(1 - np.minimum(2.5 * shadow_depth, 1), 0.15)
        sky = np.clip(1 + 0.11 * (heights - self._blur_grid(heights, 1.6)), 0.45, 1.12)
        needle_texture = 1 + 0.085 * _generate_noise(
            self.rng, self.width, self.height, max(0.11 / self.gsd_m, 1)
        )
        light = (0.56 + 0.5 * sun) * sky * needle_texture
        blurred = cv2.GaussianBlur(self.colour * light[..., None] + _HAZE_COLOUR, (3, 3), 0.55)
        return np.asarray(cv2.convertScaleAbs(blurred), np.uint8)


def _generate_trees(rng: np.random.Generator, scene: _Scene) -> list[_Tree]:
    step = _SPACING_M / scene.gsd_m
    trees = []
    for row, y in enumerate(np.arange(0, scene.height + step, step * 0.87)):
        for x in np.arange(row % 2 * step / 2, scene.width + step, step):
            tree_x = float(np.clip(x + rng.normal(0, step / 4.5), 0, scene.width - 1))
            tree_y = float(np.clip(y + rng.normal(0, step / 4.5), 0, scene.height - 1))
            openness = scene.glades[int(tree_y), int(tree_x)] + rng.normal(0, 0.25)
            if openness > 1.45 or abs(tree_y - scene.compute_track_y(tree_x)) * scene.gsd_m < 4.2:
                continue
            colours = _BROADLEAF_COLOURS if openness > 1 or rng.random() < 0.04 else _PINE_COLOURS
            radius_m = rng.uniform(2.2, 3.7)
            height_m = 8 + 2 * radius_m + rng.normal(0, 0.8)
            trees.append(_Tree(tree_x, tree_y, radius_m, height_m, colours[rng.integers(len(colours))]))
    return trees


def _select_wilted_trees(
    rng: np.random.Generator, trees: list[_Tree], scene: _Scene, count: int
) -> list[int]:
    """Return up to `count` indices into `trees`, clustered around a few infection foci as the disease is."""
    positions_m = np.array([(tree.x, tree.y) for tree in trees]).reshape(-1, 2) * scene.gsd_m
    size_m = np.array((scene.width, scene.height)) * scene.gsd_m
    foci_m = rng.uniform(0.15, 0.85, (count // 12 + 1, 2)) * size_m
    focus_distance_m = np.linalg.norm(positions_m[:, None] - foci_m, axis=2).min(axis=1)
    selected_indices: list[int] = []
    for index in np.argsort((focus_distance_m + 8) * rng.exponential(size=len(trees)) ** 0.5):
        is_inside = (positions_m[index] > 4).all() and (positions_m[index] < size_m - 4).all()
        if (
            len(selected_indices) < count
            and is_inside
            and (np.linalg.norm(positions_m[selected_indices] - positions_m[index], axis=1) > 7).all()
        ):
            selected_indices.append(int(index))
    return selected_indices
