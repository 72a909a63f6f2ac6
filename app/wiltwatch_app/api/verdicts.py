"""Routes for assigning trees to reviewers and recording their verdicts."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from wiltwatch_app.api.dependencies import Db, Reviewer, SurveyDep, TreeDep
from wiltwatch_app.db.verdicts import Decision, Reason, Stage
from wiltwatch_app.review import assignments, verdicts
from wiltwatch_app.review import schemas as review_schemas

router = APIRouter(tags=["review"])


class VerdictOut(BaseModel, from_attributes=True):
    id: str = Field(validation_alias="client_id")
    tree_id: int
    decision: Decision
    reason: Reason | None
    stage: Stage | None
    note: str | None
    image_id: int | None
    author: review_schemas.AuthorName
    created_at: datetime


class Verdicts(BaseModel):
    items: list[VerdictOut]


class HandOutOut(BaseModel):
    items: list[review_schemas.TreeCard]
    lost: list[int] = Field(description="Those of `keep` that are now decided, or with someone else.")


@router.post("/trees/{tree_id}/verdicts", status_code=201)
def add_verdict(reviewer: Reviewer, tree: TreeDep, body: verdicts.VerdictIn, db: Db) -> VerdictOut:
    return VerdictOut.model_validate(verdicts.record_verdict(db, tree, body, author=reviewer))


@router.get("/trees/{tree_id}/verdicts")
def list_verdicts(tree: TreeDep, db: Db) -> Verdicts:
    """Oldest first, with those of trees that were merged into this one."""
    return Verdicts(
        items=[VerdictOut.model_validate(verdict) for verdict in verdicts.list_verdicts(db, tree)]
    )


@router.post("/surveys/{survey_id}/hand-outs", name="hand_out_trees")
def assign_trees(reviewer: Reviewer, survey: SurveyDep, body: assignments.HandOutIn, db: Db) -> HandOutOut:
    """The next trees to review. For three minutes nobody else is handed them; ask again to renew that."""
    assignment = assignments.assign_trees(db, survey.id, body, reviewer=reviewer)
    return HandOutOut(items=review_schemas.load_tree_cards(db, assignment.tree_ids), lost=assignment.lost_ids)
