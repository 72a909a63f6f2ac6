"""Routes for reading trees: lists, counts, map points, and one tree with its views."""

from typing import Annotated

from fastapi import APIRouter, Query

from wiltwatch_app.api.dependencies import Db, SurveyDep, TreeDep
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.api.query_parameters import ExactFilter, PagedFilter
from wiltwatch_app.review import listing, summary
from wiltwatch_app.review import schemas as review_schemas
from wiltwatch_app.review.schemas import TreeCard, TreeOut

router = APIRouter(tags=["trees"])

Filter = Annotated[PagedFilter, Query()]


@router.get("/surveys/{survey_id}/trees")
def list_trees(survey: SurveyDep, tree_filter: Filter, paging: Paging, db: Db) -> Page[TreeOut]:
    """In the order of their numbers."""
    return paging.build_page(listing.list_trees(db, survey.id, tree_filter, paging), lambda tree: tree.number)


@router.get("/surveys/{survey_id}/tree-cards")
def list_tree_cards(survey: SurveyDep, tree_filter: Filter, paging: Paging, db: Db) -> Page[TreeCard]:
    """The same list, with each tree's box and outline in every image that shows it."""
    cards = listing.list_tree_cards(db, survey.id, tree_filter, paging)
    return paging.build_page(cards, lambda tree: tree.number)


@router.get("/surveys/{survey_id}/tree-points")
def list_tree_points(
    survey: SurveyDep, tree_filter: Annotated[ExactFilter, Query()], db: Db
) -> summary.TreePoints:
    """Every matching tree at once, with only what a map needs."""
    return summary.load_tree_points(db, survey.id, tree_filter)


@router.get("/surveys/{survey_id}/summary")
def summarise_survey(survey: SurveyDep, db: Db) -> summary.Summary:
    return summary.summarise_survey(db, survey.id)


@router.get("/trees/{tree_id}")
def get_tree(tree: TreeDep, db: Db) -> TreeCard:
    return review_schemas.load_tree_card(db, tree)
