"""Tile layout for an image: each decided tree is fully inside a tile, and no tile spans two splits."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wiltwatch_app.labels.exports.crowns import (
    LABEL_BY_CLASS,
    AnnotationClass,
    Crown,
    CrownIndex,
    compute_fraction_inside,
)
from wiltwatch_app.labels.splits import Split
from wiltwatch_models.core.source import Window

TILE_PX = 1000
_MIN_TILE_PX = TILE_PX // 8
_MARGIN_PX = 48
_SAMPLES_PER_SIDE = 5

SplitLookup = Callable[[NDArray[np.float64]], set[Split]]
"""Returns the splits of the ground positions of (N, 2) pixels."""


class Tile(NamedTuple):
    window: Window
    split: Split

    @property
    def size(self) -> tuple[int, int]:
        """Output width and height. Smaller than the window only if a crown is wider than `TILE_PX`."""
        scale = min(1.0, TILE_PX / max(self.window.width, self.window.height))
        return max(1, round(self.window.width * scale)), max(1, round(self.window.height * scale))


def plan_tiles(
    size: tuple[int, int], crowns: CrownIndex, checked_areas: Sequence[Window], get_splits: SplitLookup
) -> list[Tile]:
    """Return tiles that cover `checked_areas` and contain each tree that was reviewed in this image."""
    tiles = [
        tile
        for area in checked_areas
        for part in _divide_window(area)
        for tile in _subdivide_by_split(part, get_splits)
    ]
    checked_windows = {tile.window for tile in tiles}
    pending = {id(crown): crown for crown in crowns.crowns if crown.judged}

    def mark_crowns_covered(tile: Tile) -> None:
        for crown in crowns.query_window(tile.window):
            if compute_fraction_inside(crown.box, tile.window) == 1:
                pending.pop(id(crown), None)

    for tile in tiles:
        mark_crowns_covered(tile)
    for crown in sorted(pending.values(), key=lambda crown: (crown.box[1], crown.box[0])):
        if id(crown) in pending:
            tiles.append(
                _select_tile_for_crown(crown, size, crowns, lambda other: id(other) in pending, get_splits)
            )
            mark_crowns_covered(tiles[-1])
    return _remove_covered_tiles(tiles, checked_windows)


def _divide_window(area: Window, max_side_px: int = TILE_PX) -> Iterator[Window]:
    """Divide `area` into equal windows of at most `max_side_px`, which avoids a narrow last window."""
    xs = np.linspace(area.x0, area.x1, math.ceil(area.width / max_side_px) + 1).astype(int).tolist()
    ys = np.linspace(area.y0, area.y1, math.ceil(area.height / max_side_px) + 1).astype(int).tolist()
    for (y0, y1), (x0, x1) in product(pairwise(ys), pairwise(xs)):
        yield Window(x0, y0, x1, y1)


def _subdivide_by_split(window: Window, get_splits: SplitLookup) -> Iterator[Tile]:
    """Yield `window` as tiles, recursively quartered wherever a split boundary crosses it."""
    longest_px = max(window.width, window.height)
    splits = get_splits(build_sample_grid(window))
    if len(splits) > 1 and longest_px > _MIN_TILE_PX:
        for part in _divide_window(window, math.ceil(longest_px / 2)):
            yield from _subdivide_by_split(part, get_splits)
    else:
        yield Tile(window, next(split for split in Split if split in splits))


def build_sample_grid(window: Window) -> NDArray[np.float64]:
    xs = np.linspace(window.x0, window.x1, _SAMPLES_PER_SIDE)
    ys = np.linspace(window.y0, window.y1, _SAMPLES_PER_SIDE)
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


def _select_tile_for_crown(
    crown: Crown,
    size: tuple[int, int],
    crowns: CrownIndex,
    is_pending: Callable[[Crown], bool],
    get_splits: SplitLookup,
) -> Tile:
    """Return the largest window around `crown` that lies within its split.

    Among windows of that size, prefer the one that contains most pending crowns and truncates fewest diseased
    ones.
    """

    def score_window(window: Window) -> int:
        fractions = [
            (other, compute_fraction_inside(other.box, window)) for other in crowns.query_window(window)
        ]
        contained_count = sum(fraction == 1 and is_pending(other) for other, fraction in fractions)
        truncated_count = sum(
            fraction < 1 and other.annotation_class is AnnotationClass.DISEASED
            for other, fraction in fractions
        )
        return contained_count - truncated_count

    def is_in_crown_split(window: Window) -> bool:
        # A tree's split is determined by its refined position, which is more accurate than that of any single
        # photo.
        tree_splits = {
            other.split for other in crowns.query_window(window) if other.annotation_class in LABEL_BY_CLASS
        }
        return tree_splits == {crown.split} and get_splits(build_sample_grid(window)) == {crown.split}

    for side_px in (TILE_PX, TILE_PX // 2, TILE_PX // 4, _MIN_TILE_PX):
        for window in sorted(_build_candidate_windows(crown, side_px, size), key=score_window, reverse=True):
            if is_in_crown_split(window):
                return Tile(window, crown.split)
    return Tile(_build_candidate_windows(crown, 0, size)[0], crown.split)


def _build_candidate_windows(crown: Crown, side_px: int, size: tuple[int, int]) -> list[Window]:
    """Return windows with `crown` at the centre (first), at a side, or in a corner."""
    x0, y0, x1, y1 = crown.box
    columns, rows = _compute_spans(x0, x1, side_px, size[0]), _compute_spans(y0, y1, side_px, size[1])
    return [Window(left, top, right, bottom) for (left, right), (top, bottom) in product(columns, rows)]


def _compute_spans(start: float, end: float, side_px: int, limit: int) -> list[tuple[int, int]]:
    first, last = math.floor(start), math.ceil(end)
    length = min(limit, max(side_px, last - first + 2 * _MARGIN_PX))
    if last - first <= TILE_PX:
        length = min(length, TILE_PX)
    slack = length - (last - first)
    margin = min(_MARGIN_PX, slack // 2)
    starts = (min(max(first - offset, 0), limit - length) for offset in (slack // 2, margin, slack - margin))
    return [(left, left + length) for left in dict.fromkeys(starts)]


def _remove_covered_tiles(tiles: Sequence[Tile], checked_windows: set[Window]) -> list[Tile]:
    """Remove the tiles that are contained in another tile, as when an area was checked twice.

    A tile in `checked_windows` is replaced only by another such tile: any other is not fully checked.
    """
    tiles = list({tile.window: tile for tile in tiles}.values())
    if not tiles:
        return []
    boxes = [shapely.box(*tile.window) for tile in tiles]
    inner, outer = shapely.STRtree(boxes).query(boxes, predicate="covered_by")
    is_checked = np.array([tile.window in checked_windows for tile in tiles])
    covered = set(inner[(inner != outer) & (is_checked[outer] | ~is_checked[inner])].tolist())
    return [tile for i, tile in enumerate(tiles) if i not in covered]
