"""Adding missed trees, correcting crowns, and marking areas as checked."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from wiltwatch_app.api.dependencies import ContextDep, Db, ImageDep, PathId, Reviewer, TreeDep
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.review import corrections, listing, proposals
from wiltwatch_app.review import schemas as review_schemas
from wiltwatch_app.review.corrections import BoxIn, CorrectionIn, CrownIn, Pixel
from wiltwatch_app.review.schemas import AuthorName, TreeCard
from wiltwatch_app.review.verdicts import ClientId
from wiltwatch_models.core.detection import Box

router = APIRouter(tags=["corrections"])


class NewTreeIn(CrownIn):
    id: ClientId | None = Field(None, description="Choose one, and sending the tree again is harmless.")


class CorrectionOut(BaseModel, from_attributes=True):
    id: int
    image_id: int
    box: Box
    mask: dict[str, Any] | None
    drawn: bool
    added: bool
    author: AuthorName
    created_at: datetime


class Corrections(BaseModel):
    items: list[CorrectionOut]


class AreaIn(BaseModel):
    box: BoxIn


class AreaOut(BaseModel, from_attributes=True):
    id: int
    image_id: int
    box: Box
    author: AuthorName
    created_at: datetime


class Region(BaseModel):
    x0: Pixel = 0
    y0: Pixel = 0
    x1: Pixel = 1e7
    y1: Pixel = 1e7


@router.get("/images/{image_id}/trees")
def list_image_trees(
    image: ImageDep, region: Annotated[Region, Query()], paging: Paging, db: Db
) -> Page[TreeCard]:
    """The trees that touch a region of the image, each with its view in this image alone."""
    cards = listing.list_image_trees(db, image, (region.x0, region.y0, region.x1, region.y1), paging)
    return paging.build_page(cards, lambda tree: tree.id)


@router.post("/images/{image_id}/trees", status_code=201)
def add_tree(reviewer: Reviewer, image: ImageDep, body: NewTreeIn, db: Db) -> TreeCard:
    """Add a tree that the model missed. It starts as confirmed."""
    return review_schemas.load_tree_card(
        db, corrections.add_confirmed_tree(db, image, body, body.id, author=reviewer)
    )


@router.post("/images/{image_id}/proposals")
def propose_crown(
    _reviewer: Reviewer, image_id: PathId, body: proposals.Hint, context: ContextDep
) -> proposals.Proposal:
    """The segmenter's outline for a box, or for the crown at a point. Nothing is stored."""
    return proposals.propose_mask(context, image_id, body)


@router.post("/trees/{tree_id}/corrections", status_code=201)
def correct_tree(reviewer: Reviewer, tree: TreeDep, body: CorrectionIn, db: Db) -> TreeCard:
    """Replace the tree's box and outline in one image. The model's detection is kept as it was."""
    return review_schemas.load_tree_card(db, corrections.correct_crown(db, tree, body, author=reviewer))


@router.get("/trees/{tree_id}/corrections")
def list_corrections(tree: TreeDep, db: Db) -> Corrections:
    return Corrections(
        items=[CorrectionOut.model_validate(row) for row in corrections.list_corrections(db, tree)]
    )


@router.post("/images/{image_id}/checked-areas", status_code=201, name="mark_checked")
def create_checked_area(reviewer: Reviewer, image: ImageDep, body: AreaIn, db: Db) -> AreaOut:
    """Say that every diseased tree in this area is marked. It then goes into the VOC export, even empty."""
    return AreaOut.model_validate(corrections.add_checked_area(db, image, body.box, author=reviewer))


@router.get("/images/{image_id}/checked-areas")
def list_checked_areas(image: ImageDep, paging: Paging, db: Db) -> Page[AreaOut]:
    areas = corrections.list_checked_areas(db, image.id, paging)
    return paging.build_page([AreaOut.model_validate(area) for area in areas], lambda area: area.id)


@router.delete("/checked-areas/{area_id}", status_code=204)
def remove_checked_area(_reviewer: Reviewer, area_id: PathId, db: Db) -> None:
    corrections.delete_checked_area(db, area_id)
