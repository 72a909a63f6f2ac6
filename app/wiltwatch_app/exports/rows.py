"""The row type that every tree export is written from."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wiltwatch_models.core.detection import Outline


class TreeRow(NamedTuple):
    id: int
    number: int
    status: str
    score: float | None
    crown_area_m2: float | None
    lon: float | None
    lat: float | None
    accuracy_m: float | None
    position_source: str | None
    stage: str | None
    predicted_stage: str | None
    reason: str | None
    ground_check: str | None
    felled: bool
    follow_up: str | None
    field_note: str | None
    image_name: str | None
    compartment: str | None


class Batch(NamedTuple):
    """A batch of tree rows and, if outlines were requested, each tree's outline in WGS 84."""

    rows: Sequence[TreeRow]
    outlines: Sequence[Outline | None] | None = None


Batches = Iterable[Batch]
