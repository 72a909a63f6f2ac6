"""Manual corrections of model output: missed trees, wrong boxes and masks, and fully checked areas."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json
from shapely.geometry import shape
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from wiltwatch_app.core.errors import ConflictError, InvalidInputError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.corrections import CheckedArea, Correction
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.verdicts import Decision, Verdict
from wiltwatch_app.review import verdicts
from wiltwatch_app.review.outlines import MAX_OUTLINE_POINTS, clip_outline
from wiltwatch_app.trees import editing
from wiltwatch_app.trees.lookup import load_lineage_ids, lock_live_tree, require_view
from wiltwatch_models.core.boxes import match_boxes
from wiltwatch_models.core.detection import Box

MIN_SIDE_PX = 2
MAX_CROWN_M = 60

Pixel = Annotated[float, Field(ge=-1e7, le=1e7)]
BoxIn = Annotated[
    tuple[Pixel, Pixel, Pixel, Pixel], Field(description="x0, y0, x1, y1.", examples=[[100, 120, 160, 185]])
]
Ring = Annotated[list[tuple[Pixel, Pixel]], Field(min_length=4, max_length=MAX_OUTLINE_POINTS)]
Rings = Annotated[list[Ring], Field(min_length=1, max_length=100)]


class PolygonIn(BaseModel):
    type: Literal["Polygon"]
    coordinates: Rings


class MultiPolygonIn(BaseModel):
    type: Literal["MultiPolygon"]
    coordinates: list[Rings] = Field(min_length=1, max_length=100)


class CrownIn(BaseModel):
    box: BoxIn
    mask: PolygonIn | MultiPolygonIn | None = Field(None, description="In pixels. It is cut to the box.")
    drawn: bool = Field(True, description="False where `mask` is the segmenter's own.")


class CorrectionIn(CrownIn):
    image_id: int = Field(ge=1, le=MAX_ID)
    supersedes: int | None = Field(
        None,
        ge=1,
        le=MAX_ID,
        description="The view's `correction_id` as you last saw it, null included. "
        "The answer is 409 if it has changed. Leave it out to correct regardless.",
    )


def add_confirmed_tree(
    db: Session, image: Image, crown: CrownIn, client_id: str | None, author: Account
) -> Tree:
    """Add a tree that the model missed, and confirm it with a verdict whose id is `client_id`."""
    box = validate_crown_box(image, crown.box)
    mask = _clip_mask_to_box(box, crown)
    if existing_verdict := verdicts.find_verdict(db, client_id):
        return _handle_add_tree_retry(db, existing_verdict, image, crown, author)
    tree = editing.add_tree(db, image, box, mask)
    _insert_correction(db, tree, image, box, mask, author, drawn=crown.drawn, added=True)
    verdict = verdicts.VerdictIn(decision=Decision.CONFIRMED, image_id=image.id, id=client_id)
    verdicts.record_verdict(db, tree, verdict, author)
    return tree


def _handle_add_tree_retry(
    db: Session, verdict: Verdict, image: Image, crown: CrownIn, author: Account
) -> Tree:
    """Handle a retry after a lost response. A crown that was adjusted between the attempts is corrected."""
    tree, box = lock_live_tree(db, verdict.tree_id), validate_crown_box(image, crown.box)
    history = [row for row in list_corrections(db, tree) if row.image_id == image.id]
    own_history = [row for row in history if row.account_id == author.id]
    if not any(row.added and match_boxes([row.box], [box]) for row in own_history):
        raise verdicts.make_reused_id_error(verdict.client_id)
    if any(_has_shape(row, box, _clip_mask_to_box(box, crown)) for row in own_history):
        return tree
    correction_in = CorrectionIn(
        box=box, mask=crown.mask, drawn=crown.drawn, image_id=image.id, supersedes=own_history[-1].id
    )
    return correct_crown(db, tree, correction_in, author)


def correct_crown(db: Session, tree: Tree, correction_in: CorrectionIn, author: Account) -> Tree:
    """Replace the box and mask of the tree's view in `correction_in.image_id`."""
    tree = lock_live_tree(db, tree.id)
    view = require_view(db, tree, correction_in.image_id)
    box = validate_crown_box(view.image, correction_in.box)
    mask = _clip_mask_to_box(box, correction_in)
    latest = next(
        (row for row in reversed(list_corrections(db, tree)) if row.image_id == view.image_id), None
    )
    if latest and "supersedes" in correction_in.model_fields_set and correction_in.supersedes != latest.id:
        if _has_shape(latest, box, mask):
            return tree
        author_name = latest.account.name
        raise ConflictError(
            "correction_changed",
            t"{author_name} has changed the box or outline of tree {tree.number} since you last saw it.",
        )
    editing.correct_view(db, view, box, mask)
    _insert_correction(db, tree, view.image, box, mask, author, drawn=correction_in.drawn, added=False)
    return tree


def _has_shape(correction: Correction, box: Box, mask: dict[str, Any] | None) -> bool:
    # A stored mask has lists where a new one has tuples, so they are compared as JSON.
    return correction.box == box and to_json(correction.mask) == to_json(mask)


def list_corrections(db: Session, tree: Tree) -> Sequence[Correction]:
    query = (
        select(Correction).where(Correction.tree_id.in_(load_lineage_ids(db, tree))).order_by(Correction.id)
    )
    return db.scalars(query.options(joinedload(Correction.account))).all()


def add_checked_area(db: Session, image: Image, box: Box, author: Account) -> CheckedArea:
    x0, y0, x1, y1 = _clip_box_to_image(image, box)
    area = CheckedArea(image_id=image.id, account_id=author.id, x0=x0, y0=y0, x1=x1, y1=y1)
    db.add(area)
    db.flush()
    return area


def list_checked_areas(db: Session, image_id: int, page: PageRequest) -> Sequence[CheckedArea]:
    query = select(CheckedArea).where(CheckedArea.image_id == image_id)
    return db.scalars(page.paginate_query(query, CheckedArea.id)).all()


def delete_checked_area(db: Session, area_id: int) -> None:
    db.delete(get_row(db, CheckedArea, area_id))


def validate_crown_box(image: Image, box: Box) -> Box:
    x0, y0, x1, y1 = box = _clip_box_to_image(image, box)
    if (width_m := max(x1 - x0, y1 - y0) * (image.known_gsd_m or 0)) > MAX_CROWN_M:
        raise InvalidInputError(
            "box_too_wide", t"The box is {width_m:.0f} m wide. A crown can be at most {MAX_CROWN_M} m."
        )
    return box


def _clip_box_to_image(image: Image, box: Box) -> Box:
    if image.current_run_id is None:
        raise ConflictError(
            "image_not_processed", t"{image.name} has not been processed, so nothing can be marked on it yet."
        )
    x0, y0, x1, y1 = max(box[0], 0), max(box[1], 0), min(box[2], image.width), min(box[3], image.height)
    if min(x1 - x0, y1 - y0) < MIN_SIDE_PX:
        raise InvalidInputError(
            "box_too_small",
            t"The box must cover at least {MIN_SIDE_PX} by {MIN_SIDE_PX} pixels of {image.name}, which is "
            t"{image.width} by {image.height}.",
        )
    return x0, y0, x1, y1


def _clip_mask_to_box(box: Box, crown: CrownIn) -> dict[str, Any] | None:
    return clip_outline(shape(crown.mask.model_dump()), box) if crown.mask else None


def _insert_correction(
    db: Session,
    tree: Tree,
    image: Image,
    box: Box,
    mask: dict[str, Any] | None,
    author: Account,
    *,
    drawn: bool,
    added: bool,
) -> None:
    columns = dict(zip(("x0", "y0", "x1", "y1"), box, strict=True), tree_id=tree.id, image_id=image.id)
    db.add(
        Correction(**columns, mask=mask, drawn=drawn and mask is not None, added=added, account_id=author.id)
    )
    db.flush()
