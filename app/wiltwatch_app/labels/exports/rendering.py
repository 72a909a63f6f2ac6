"""Pixels, mask and boxes of one tile, with undecided crowns masked out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from wiltwatch_app.labels.exports.crowns import (
    LABEL_BY_CLASS,
    AnnotationClass,
    Crown,
    compute_fraction_inside,
)
from wiltwatch_models.core.detection import Box, Outline
from wiltwatch_models.core.source import Pixels, Window
from wiltwatch_models.datasets.voc import MASK_DISEASED, MASK_VOID, Annotation, VocObject

# Boxes are tight. Without a margin, brown needles around a masked-out box would be learned as background.
_BLACKOUT_MARGIN = 0.1


class LabelledTile(NamedTuple):
    pixels: Pixels
    mask: Pixels
    annotation: Annotation


def label_tile(pixels: Pixels, window: Window, crowns: Sequence[Crown]) -> LabelledTile:
    """Label the (height, width, 3) `pixels` read from `window`, given the `crowns` that overlap it."""
    height, width = pixels.shape[:2]
    scale = (width / window.width, height / window.height)

    def compute_tile_window(box: Box, margin: float = 0.0) -> Window:
        x0, y0, x1, y1 = box
        dx, dy = margin * (x1 - x0), margin * (y1 - y0)
        return Window(
            max(0, math.floor((x0 - dx - window.x0) * scale[0])),
            max(0, math.floor((y0 - dy - window.y0) * scale[1])),
            min(width, math.ceil((x1 + dx - window.x0) * scale[0])),
            min(height, math.ceil((y1 + dy - window.y0) * scale[1])),
        )

    confirmed = [crown for crown in crowns if crown.annotation_class is AnnotationClass.DISEASED]
    blackout = np.zeros((height, width), bool)
    # Later classes override earlier ones: a rejected crown cannot be the unseen tree.
    for annotation_class, margin in (
        (AnnotationClass.UNSEEN, 0),
        (AnnotationClass.LOOKALIKE, 0),
        (AnnotationClass.UNDECIDED, _BLACKOUT_MARGIN),
    ):
        for crown in crowns:
            if crown.annotation_class is annotation_class:
                blackout[compute_tile_window(crown.box, margin).slices] = (
                    annotation_class not in LABEL_BY_CLASS
                )

    mask = np.where(blackout, MASK_VOID, 0).astype(np.uint8)
    for crown in confirmed:
        blackout[compute_tile_window(crown.box).slices] = False
        if crown.mask is None:
            mask[compute_tile_window(crown.box).slices] = MASK_VOID
    for outline in (crown.mask for crown in confirmed if crown.mask is not None):
        _rasterize_outline(mask, outline, compute_tile_window(outline.bounds), window)
    blackout &= mask != MASK_DISEASED

    objects = [
        VocObject(
            LABEL_BY_CLASS[crown.annotation_class],
            compute_tile_window(crown.box),
            difficult=compute_fraction_inside(crown.box, window) < 0.5,
            stage=crown.stage,
        )
        for crown in crowns
        if crown.annotation_class in LABEL_BY_CLASS
    ]
    masked_pixels = pixels.copy()
    masked_pixels[blackout] = 0
    return LabelledTile(masked_pixels, mask, Annotation(width, height, objects))


def _rasterize_outline(mask: Pixels, outline: Outline, region: Window, window: Window) -> None:
    """Set to `MASK_DISEASED` the pixels in `region` of `mask` whose centres are inside `outline`."""
    if region.width <= 0 or region.height <= 0:
        return
    xs = window.x0 + (np.arange(region.x0, region.x1) + 0.5) * window.width / mask.shape[1]
    ys = window.y0 + (np.arange(region.y0, region.y1) + 0.5) * window.height / mask.shape[0]
    shapely.prepare(outline)
    mask[region.slices][shapely.intersects_xy(outline, xs[None, :], ys[:, None])] = MASK_DISEASED
