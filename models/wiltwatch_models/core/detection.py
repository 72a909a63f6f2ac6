"""The detection type and class labels that a model returns."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from shapely import MultiPolygon, Polygon

DISEASED = "diseased"
LOOKALIKE = "lookalike"
LABELS = (DISEASED, LOOKALIKE)

Stage = Literal["yellowing", "red", "grey"]
STAGES: tuple[Stage, ...] = get_args(Stage)

Box = tuple[float, float, float, float]
type Outline = Polygon | MultiPolygon


@dataclass(frozen=True)
class Detection:
    """One crown, in the original image's pixels: 0-based and half-open."""

    box: Box
    score: float
    mask: Outline | None
    label: str = DISEASED
    # None if the model has no stage output.
    stage: Stage | None = None
    # A unit vector that describes the crown's appearance, comparable only within one model version.
    embedding: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)
