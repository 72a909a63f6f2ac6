"""Routes that compare a survey with an earlier survey of the same area."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import Field

from wiltwatch_app.api.dependencies import Db, PathId, SurveyDep
from wiltwatch_app.api.pagination import Page, Paginator, Paging
from wiltwatch_app.fieldwork.follow_up import Pair, list_follow_up_pairs
from wiltwatch_app.trees.comparison import Comparison, compare_surveys

router = APIRouter(prefix="/surveys/{survey_id}/comparison/{earlier_id}", tags=["field"])


class Pairs(Page[Pair]):
    total: int


class EarlierPairs(Pairs):
    detected_after_felling: int = Field(description="How many trees have `detected_after_felling`.")


class NewPairs(Pairs):
    not_flown_before: int = Field(
        description="How many of the total the earlier survey had no chance to see."
    )


def _get_comparison(survey: SurveyDep, earlier_id: PathId, db: Db) -> Comparison:
    return compare_surveys(db, earlier_id, survey.id)


ComparisonDep = Annotated[Comparison, Depends(_get_comparison)]


@router.get("/earlier")
def list_earlier_trees(
    comparison: ComparisonDep,
    survey: SurveyDep,
    earlier_id: PathId,
    paging: Paging,
    db: Db,
    detected_after_felling: Annotated[bool, Query(description="Only the trees that have this flag.")] = False,
) -> EarlierPairs:
    """Each tree confirmed in the earlier survey, with what this one shows in its place."""
    matches = comparison.get_flagged_successors() if detected_after_felling else comparison.successors
    page = _build_pair_page(db, paging, comparison, matches, earlier_id, survey.id)
    flagged_count = len(comparison.detected_after_felling)
    return EarlierPairs(
        items=page.items, next=page.next, total=len(matches), detected_after_felling=flagged_count
    )


@router.get("/new")
def list_new_trees(
    comparison: ComparisonDep, survey: SurveyDep, earlier_id: PathId, paging: Paging, db: Db
) -> NewPairs:
    """This survey's trees that match none in the earlier one, rejected ones apart."""
    page = _build_pair_page(db, paging, comparison, dict.fromkeys(comparison.new), survey.id, earlier_id)
    return NewPairs(
        items=page.items, next=page.next, total=len(comparison.new), not_flown_before=len(comparison.unflown)
    )


def _build_pair_page(
    db: Db,
    paging: Paginator,
    comparison: Comparison,
    matches: Mapping[int, int | None],
    survey_id: int,
    other_survey_id: int,
) -> Page[Pair]:
    tree_pairs = list_follow_up_pairs(db, comparison, matches, survey_id, other_survey_id, paging)
    return paging.build_page(tree_pairs, lambda pair: pair.tree.number)
