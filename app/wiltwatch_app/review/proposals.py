"""Mask proposals from the segmenter for a point or box prompt."""

import threading
from typing import Any, Self

import shapely
from pydantic import BaseModel, Field, model_validator
from shapely.geometry import mapping

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.images import Image
from wiltwatch_app.imagery.model_cache import get_cached_model
from wiltwatch_app.registry import service as registry
from wiltwatch_app.review.corrections import BoxIn, Pixel, validate_crown_box
from wiltwatch_app.tiles.derived_files import open_view
from wiltwatch_models.core.detection import Box, Outline
from wiltwatch_models.core.messages import Message

# A point prompt has no size. These widths are tried in order until the mask no longer fills the box.
CROWN_WIDTHS_M = (4, 7, 12)
MAX_FILL_RATIO = 0.9

_inference_lock = threading.Lock()


class Hint(BaseModel):
    point: tuple[Pixel, Pixel] | None = Field(None, description="x, y of a pixel on the crown.")
    box: BoxIn | None = None

    @model_validator(mode="after")
    def _check_point_or_box(self) -> Self:
        if (self.point is None) == (self.box is None):
            raise ValueError(Message("proposal_point_or_box", t"give either a point or a box"))
        return self


class Proposal(BaseModel):
    box: Box
    mask: dict[str, Any] | None = Field(description="Null where the segmenter finds no crown.")


def propose_mask(context: AppContext, image_id: int, prompt: Hint) -> Proposal:
    with context.database.open_read_session() as db:
        image = get_row(db, Image, image_id)
        model_directory = registry.get_active_directory(db, context.storage)
    gsd_m = image.effective_gsd_m
    boxes = [validate_crown_box(image, box) for box in _build_prompt_boxes(prompt, gsd_m)]
    proposal = Proposal(box=boxes[0], mask=None)
    with open_view(context.storage, image) as source, _inference_lock:
        for box in boxes:
            outline = get_cached_model(model_directory).segment_box(source, gsd_m, box)
            if outline is None:
                continue
            if prompt.point is None:
                return Proposal(box=box, mask=dict(mapping(outline)))
            crown = _find_nearest_polygon(outline, prompt.point)
            proposal = Proposal(box=crown.bounds, mask=dict(mapping(crown)))
            if _compute_longest_side(crown.bounds) < MAX_FILL_RATIO * _compute_longest_side(box):
                break
    return proposal


def _build_prompt_boxes(prompt: Hint, gsd_m: float) -> list[Box]:
    if prompt.point is None:
        return [prompt.box] if prompt.box else []
    x, y = prompt.point
    return [
        (x - radius, y - radius, x + radius, y + radius)
        for radius in (width_m / gsd_m / 2 for width_m in CROWN_WIDTHS_M)
    ]


def _find_nearest_polygon(outline: Outline, point: tuple[float, float]) -> shapely.Polygon:
    return min(shapely.get_parts(outline), key=shapely.Point(point).distance)


def _compute_longest_side(box: Box) -> float:
    return max(box[2] - box[0], box[3] - box[1])
