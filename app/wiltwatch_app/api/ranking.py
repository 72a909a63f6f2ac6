"""Routes for the learned review order and for agreement across photos."""

from fastapi import APIRouter

from wiltwatch_app.api.dependencies import Db, SurveyDep, TreeDep
from wiltwatch_app.api.pagination import Page
from wiltwatch_app.ranking import agreement, queue

router = APIRouter(tags=["review"])


@router.get("/surveys/{survey_id}/ranking")
def read_ranking_status(survey: SurveyDep, db: Db) -> queue.RankingStatus:
    """What the review order has learned, and how many diseased trees probably remain in the queue."""
    return queue.get_ranking_status(db, survey.id)


@router.get("/trees/{tree_id}/missed-views")
def list_missed_views(tree: TreeDep, db: Db) -> Page[agreement.MissedView]:
    """The searched images that cover the tree's position and have no box on it."""
    return Page(items=agreement.list_missed_views(db, tree), next=None)
