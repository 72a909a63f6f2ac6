"""Leasing of disjoint sets of trees to concurrent reviewers."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import ColumnElement, Integer, case, cast, func, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.trees import Tree, build_live_tree_clauses
from wiltwatch_app.ranking.queue import select_ranked_ids
from wiltwatch_app.review.filters import CrownFilter, Positive
from wiltwatch_app.review.verdicts import ClientId

# The review page renews its lease every minute. The lease of a closed page expires after this duration.
LEASE_DURATION = timedelta(minutes=3)
# Latitude strips of about 110 m, traversed alternately eastwards and westwards.
STRIPS_PER_DEGREE = 1000


class Order(StrEnum):
    LEARNED = "learned"
    SCORE = "score"
    UNCERTAINTY = "uncertainty"
    PLACE = "place"


class HandOutIn(CrownFilter):
    order: Order = Field(
        Order.LEARNED, description="`learned` follows the verdicts so far, and agreement across photos."
    )
    status: Literal["suspected", "unsure"] = "suspected"
    limit: int = Field(30, ge=0, le=100, description="How many more trees to hand out.")
    keep: list[Positive] = Field(
        [], max_length=5000, description="Trees that you still hold. Your others go back to everyone."
    )
    device: ClientId | None = Field(None, description="Tells apart people who share an account.")


@dataclass(frozen=True)
class TreeAssignment:
    tree_ids: list[int]
    lost_ids: list[int]


def assign_trees(db: Session, survey_id: int, hand_out_in: HandOutIn, reviewer: Account) -> TreeAssignment:
    """Renew the lease on `hand_out_in.keep`, release the holder's other trees, and lease the next ones."""
    holder = f"{reviewer.id} {hand_out_in.device or ''}"
    is_available = Tree.held_by.is_(None) | (Tree.held_until < get_utc_now()) | (Tree.held_by == holder)
    # A lease is advisory, so it skips rows that a verdict or linking has locked instead of waiting.
    id_query = select(Tree.id).with_for_update(key_share=True, skip_locked=True)
    available_clauses = [*build_live_tree_clauses(survey_id), Tree.status == hand_out_in.status, is_available]
    available_query = id_query.where(*available_clauses)

    renewed_ids = (
        db.scalars(available_query.where(Tree.id.in_(hand_out_in.keep))).all() if hand_out_in.keep else []
    )
    next_clauses = [*available_clauses, Tree.id.not_in(hand_out_in.keep), *hand_out_in.build_crown_clauses()]
    new_ids: list[int] = []
    if hand_out_in.order is Order.LEARNED:
        new_ids = select_ranked_ids(db, survey_id, id_query, next_clauses, hand_out_in.limit)
    if remaining_count := hand_out_in.limit - len(new_ids):
        next_query = id_query.where(*next_clauses, Tree.id.not_in(new_ids))
        new_ids += db.scalars(
            next_query.order_by(*_build_sort_keys(hand_out_in.order)).limit(remaining_count)
        )
    leased_ids = db.scalars(id_query.where(Tree.held_by == holder)).all()

    statement = update(Tree).execution_options(synchronize_session=False)
    db.execute(statement.where(Tree.id.in_(leased_ids)).values(held_by=None, held_until=None))
    db.execute(
        statement.where(Tree.id.in_([*renewed_ids, *new_ids])).values(
            held_by=holder, held_until=get_utc_now() + LEASE_DURATION
        )
    )
    return TreeAssignment(new_ids, lost_ids=sorted(set(hand_out_in.keep) - set(renewed_ids)))


def _build_sort_keys(order: Order) -> list[ColumnElement[Any]]:
    tiebreaker = Tree.id.asc()
    match order:
        # Trees that are newer than the ranking follow the ranked ones.
        case Order.SCORE | Order.LEARNED:
            return [Tree.score.desc().nulls_last(), tiebreaker]
        case Order.UNCERTAINTY:
            return [func.abs(Tree.score - 0.5).nulls_last(), tiebreaker]
        case Order.PLACE:
            strip = cast(Tree.lat * STRIPS_PER_DEGREE, Integer)
            signed_lon = case((strip % 2 == 0, Tree.lon), else_=-Tree.lon)
            return [strip.desc().nulls_last(), signed_lon.asc(), tiebreaker]
