"""The crowns in one image, and the annotation class of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import shapely

from wiltwatch_app.labels.splits import Split
from wiltwatch_models.core.detection import DISEASED, LOOKALIKE, Box, Outline, Stage
from wiltwatch_models.core.source import Window


class AnnotationClass(Enum):
    DISEASED = auto()
    LOOKALIKE = auto()
    UNDECIDED = auto()
    # The possible location of a confirmed tree that has no box in this image.
    UNSEEN = auto()


LABEL_BY_CLASS = {AnnotationClass.DISEASED: DISEASED, AnnotationClass.LOOKALIKE: LOOKALIKE}


@dataclass(frozen=True)
class Crown:
    """One tree in one image. `judged` is true if the verdict was given on this image."""

    box: Box
    annotation_class: AnnotationClass
    split: Split = Split.TRAIN
    judged: bool = False
    mask: Outline | None = None
    tree_id: int | None = None
    # From the verdict of a confirmed tree, never from the model.
    stage: Stage | None = None


class CrownIndex:
    """Spatial index of crowns, which avoids a linear scan of the tens of thousands in a mosaic."""

    def __init__(self, crowns: Sequence[Crown]) -> None:
        self.crowns = crowns
        self._boxes = shapely.STRtree([shapely.box(*crown.box) for crown in crowns])

    def query_window(self, window: Window) -> list[Crown]:
        """Return the crowns whose boxes overlap `window` with nonzero area."""
        candidates = (self.crowns[i] for i in sorted(self._boxes.query(shapely.box(*window))))
        return [crown for crown in candidates if compute_fraction_inside(crown.box, window) > 0]


def compute_fraction_inside(box: Box, window: Window) -> float:
    """Return the fraction of the area of `box` inside `window`: exactly 1 if it is fully contained."""
    x0, y0, x1, y1 = box
    width = min(x1, window.x1) - max(x0, window.x0)
    height = min(y1, window.y1) - max(y0, window.y0)
    return width * height / ((x1 - x0) * (y1 - y0)) if width > 0 and height > 0 else 0.0
