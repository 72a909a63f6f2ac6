"""Division of an image into blocks (one per task) and tiles (one per detector input).

Sizes are in pixels at the model's GSD. Windows are in the image's own pixels.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wiltwatch_models.core.boxes import Floats, compute_box_centers
from wiltwatch_models.core.model_card import ModelCard
from wiltwatch_models.core.source import Window

BLOCK_PX = 8192
CORE_PX = 2048
TOLERANCE_PX = 32
# The tolerance plus half of the widest crown (15 m at 8 cm), so every crown centered in the core is fully
# inside the tile.
MARGIN_PX = TOLERANCE_PX + 96


@dataclass(frozen=True)
class Tile:
    """The detector reads `window` and reports crowns centered in `core`. An image's cores are disjoint."""

    window: Window
    core: Window
    tolerance_px: float

    def contains_box_centers(self, boxes: Floats) -> NDArray[np.bool_]:
        """Return a mask of the `boxes` whose center is within `tolerance_px` of `core`.

        Two tiles localize the same crown slightly differently, so with an exact border both could drop it.
        With the tolerance both report it, and `suppress_duplicate_boxes` keeps one.
        """
        centers, tolerance = compute_box_centers(boxes), self.tolerance_px
        return np.asarray(
            ((centers + tolerance >= self.core[:2]) & (centers - tolerance < self.core[2:])).all(axis=1)
        )


def split_into_blocks(width: int, height: int, gsd_m: float, card: ModelCard) -> list[Window]:
    """Split an image into blocks that take a few seconds each to process. A typical photo is one block."""
    return _split_window(Window(0, 0, width, height), BLOCK_PX, gsd_m, card)


def split_into_tiles(block: Window, width: int, height: int, gsd_m: float, card: ModelCard) -> list[Tile]:
    margin = math.ceil(MARGIN_PX * card.architecture.gsd_m / gsd_m)
    return [
        Tile(core.add_margin(margin, width, height), core, margin * TOLERANCE_PX / MARGIN_PX)
        for core in _split_window(block, CORE_PX, gsd_m, card)
    ]


def _split_window(window: Window, max_side_px: int, gsd_m: float, card: ModelCard) -> list[Window]:
    """Split `window` into nearly equal parts on the detector's grid, so that overlapping tiles agree."""
    multiple = card.architecture.multiple_px
    cell_px = multiple * card.architecture.gsd_m / gsd_m

    def split_axis(start: int, end: int) -> list[tuple[int, int]]:
        cell_count = math.ceil((end - start) / cell_px)
        part_count = math.ceil(cell_count * multiple / max_side_px)
        boundaries = {
            start + int(cell_count * part_index // part_count * cell_px) for part_index in range(part_count)
        }
        return list(pairwise(sorted(boundaries | {end})))

    rows, columns = split_axis(window.y0, window.y1), split_axis(window.x0, window.x1)
    return [Window(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]
