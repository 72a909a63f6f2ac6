"""Side-by-side image regions of a tree in an earlier and a later survey, for manual follow-up."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.db.fieldwork import Finding
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.review.coverage import find_best_image_position
from wiltwatch_app.review.schemas import TreeCard, TreeOut, load_tree_cards
from wiltwatch_app.tiles.crops import compute_crop_window
from wiltwatch_app.trees.comparison import Comparison
from wiltwatch_models.core.detection import Box


class Sight(BaseModel):
    """A place in an image, in its pixels. Where no tree was found, `box` is where the crown should be."""

    image_id: int
    box: Box
    mask: dict[str, Any] | None
    surroundings: tuple[int, int, int, int] = Field(description="A square to ask the image's `crop` for.")


class Mark(BaseModel):
    id: str = Field(description="The field record's id, for `withdraws`.")
    finding: Finding


class Pair(BaseModel):
    tree: TreeOut
    follow_up: str | None = Field(
        description="`standing` or `gone`, once a person has said so of this survey."
    )
    marks: list[Mark] = Field(description="The field records behind `follow_up`, oldest first.")
    detected_after_felling: bool = Field(
        description="Recorded as felled before the later flight, which still shows a crown in its place."
    )
    match: TreeOut | None = Field(description="The same tree in the other survey. None never means felled.")
    own_sight: Sight | None
    other_sight: Sight | None = Field(description="Null where the other survey does not show the place.")


def list_follow_up_pairs(
    db: Session,
    comparison: Comparison,
    all_matches: Mapping[int, int | None],
    survey_id: int,
    other_survey_id: int,
    page: PageRequest,
) -> list[Pair]:
    """Return one page of the keys of `all_matches`, ordered by tree number.

    Each tree is paired with its match or, if it has none, with its position in `other_survey_id`.
    """
    query = select(Tree.id).where(Tree.survey_id == survey_id, Tree.number > page.after).order_by(Tree.number)
    tree_ids = [tree_id for tree_id in db.scalars(query) if tree_id in all_matches]
    matches = {tree_id: all_matches[tree_id] for tree_id in tree_ids[: page.limit + 1]}
    matched_cards = {
        card.id: card for card in load_tree_cards(db, [match_id for match_id in matches.values() if match_id])
    }
    follow_up_pairs = []
    for card in load_tree_cards(db, list(matches)):
        match = matched_cards.get(matches[card.id] or 0)
        marks = comparison.marks.get(card.id, [])
        follow_up_pairs.append(
            Pair(
                tree=card,
                follow_up=marks[-1].finding if marks else None,
                marks=[Mark(id=mark.client_id, finding=mark.finding) for mark in marks],
                detected_after_felling=card.id in comparison.detected_after_felling,
                match=match,
                own_sight=_get_best_region(card),
                other_sight=_get_best_region(match)
                if match
                else _find_corresponding_region(db, card, other_survey_id),
            )
        )
    return follow_up_pairs


def _get_best_region(card: TreeCard) -> Sight | None:
    return Sight.model_validate(card.views[0], from_attributes=True) if card.views else None


def _find_corresponding_region(db: Session, card: TreeCard, survey_id: int) -> Sight | None:
    if card.lon is None or card.lat is None or not card.views:
        return None
    try:
        position = find_best_image_position(db, survey_id, card.lon, card.lat)
    except NotFoundError:
        return None
    view, gsd_m = card.views[0], db.get_one(Image, position.image_id).effective_gsd_m
    x0, y0, x1, y1 = view.box
    radius_px = max(x1 - x0, y1 - y0) / 2 * view.gsd_m / gsd_m
    box = (position.x - radius_px, position.y - radius_px, position.x + radius_px, position.y + radius_px)
    return Sight(image_id=position.image_id, box=box, mask=None, surroundings=compute_crop_window(box, gsd_m))
