"""The append-only log of verdicts on trees."""

from collections.abc import Sequence
from typing import Annotated, Self
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import exists, select
from sqlalchemy.orm import Session, joinedload

from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.core.names import Text
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.trees import Tree, TreeStatus, View
from wiltwatch_app.db.verdicts import Decision, Reason, Stage, Verdict
from wiltwatch_app.ranking.scheduling import request_ranking
from wiltwatch_app.review.conflicts import resolve_verdict
from wiltwatch_app.trees import lookup, propagation
from wiltwatch_app.trees.state import apply_verdict
from wiltwatch_models.core.messages import Message

ClientId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,100}$")]


class VerdictIn(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"decision": "confirmed", "stage": "red"}]}
    )

    decision: Decision = Field(description="`cleared` undoes: the tree is suspected again.")
    reason: Reason | None = Field(None, description="Only with `rejected`.")
    stage: Stage | None = Field(None, description="Only with `confirmed`.")
    note: Text | None = None
    image_id: int | None = Field(
        None, ge=1, le=MAX_ID, description="The image that was looked at. By default, the tree's best."
    )
    id: ClientId | None = Field(None, description="Choose one, and sending the verdict again is harmless.")
    supersedes: ClientId | None = Field(
        None,
        description="The tree's `verdict_id` as you last saw it, null included. "
        "The answer is 409 if it has changed to another decision. Leave it out to decide regardless.",
    )
    view_count: int | None = Field(
        None,
        ge=0,
        le=MAX_ID,
        description="The tree's `view_count` as you last saw it. "
        "A rejection as a duplicate gets 409 if another tree has since been merged into this one.",
    )

    @model_validator(mode="after")
    def _check_reason_and_stage(self) -> Self:
        if self.reason and self.decision != Decision.REJECTED:
            raise ValueError(
                Message("verdict_reason_not_rejected", t"only a rejected tree can have a reason")
            )
        if self.stage and self.decision != Decision.CONFIRMED:
            raise ValueError(
                Message("verdict_stage_not_confirmed", t"only a confirmed tree can have a stage")
            )
        return self


def record_verdict(db: Session, requested_tree: Tree, verdict_in: VerdictIn, author: Account) -> Verdict:
    """Append a verdict to `requested_tree`, or to its successor if it has since been merged."""
    tree = lookup.lock_live_tree(db, requested_tree.id)
    if existing := find_verdict(db, verdict_in.id):
        existing_fields = (existing.account_id, existing.decision, existing.reason, existing.stage)
        is_repeat = existing_fields == (author.id, verdict_in.decision, verdict_in.reason, verdict_in.stage)
        if not is_repeat or existing.tree_id not in lookup.load_lineage_ids(db, tree):
            raise make_reused_id_error(existing.client_id)
        return existing

    verdict = Verdict(
        client_id=verdict_in.id or uuid4().hex,
        tree_id=tree.id,
        image_id=_select_image_id(db, requested_tree, tree, verdict_in),
        account_id=author.id,
        **verdict_in.model_dump(include={"decision", "reason", "stage", "note"}),
    )
    was_rejected = tree.status is TreeStatus.REJECTED
    if requested_tree.merged_into_id and _is_duplicate_rejection_or_undo(requested_tree, verdict_in):
        # The merge has already removed the duplicate. Its successor is the tree that must be kept.
        verdict.tree_id = requested_tree.id
        apply_verdict(requested_tree, verdict)
    else:
        if verdict_in.reason is Reason.DUPLICATE:
            _check_not_merged_since(db, tree, verdict_in)
        is_conditional = "supersedes" in verdict_in.model_fields_set
        apply_verdict(
            tree, resolve_verdict(db, tree, verdict, verdict_in.supersedes) if is_conditional else verdict
        )
    db.add(verdict)
    db.flush()
    request_ranking(db, tree.survey_id)
    if was_rejected:
        propagation.copy_records_near(db, tree.survey_id, [(tree.lon, tree.lat)])
    return verdict


def make_reused_id_error(client_id: str) -> ConflictError:
    return ConflictError(
        "verdict_id_taken", t"The id {client_id} belongs to another verdict. Give each its own."
    )


def find_verdict(db: Session, client_id: str | None) -> Verdict | None:
    return db.scalar(select(Verdict).where(Verdict.client_id == client_id)) if client_id else None


def list_verdicts(db: Session, tree: Tree) -> Sequence[Verdict]:
    """Return the verdicts on `tree` and on the trees merged into it, oldest first."""
    query = select(Verdict).where(Verdict.tree_id.in_(lookup.load_lineage_ids(db, tree))).order_by(Verdict.id)
    return db.scalars(query.options(joinedload(Verdict.account))).all()


def _select_image_id(db: Session, requested_tree: Tree, tree: Tree, verdict_in: VerdictIn) -> int | None:
    """Return the verdict's subject. That of an undo is the subject of the verdict that it withdraws."""
    if verdict_in.decision is Decision.CLEARED:
        withdrawn = find_verdict(db, verdict_in.supersedes or requested_tree.verdict_id)
        withdrawn_image_id = withdrawn.image_id if withdrawn else None
        return lookup.select_subject_image_id(db, tree, withdrawn_image_id, verdict_in.image_id)
    if verdict_in.image_id:
        return lookup.require_view(db, tree, verdict_in.image_id).image_id
    return lookup.select_subject_image_id(db, tree, requested_tree.image_id)


def _is_duplicate_rejection_or_undo(merged_tree: Tree, verdict_in: VerdictIn) -> bool:
    """Return whether `verdict_in` rejects `merged_tree` as a duplicate, or withdraws such a rejection."""
    is_undo = verdict_in.decision is Decision.CLEARED and verdict_in.supersedes in (
        None,
        merged_tree.verdict_id,
    )
    return verdict_in.reason is Reason.DUPLICATE or (is_undo and merged_tree.reason is Reason.DUPLICATE)


def _check_not_merged_since(db: Session, tree: Tree, verdict_in: VerdictIn) -> None:
    """Raise `ConflictError` if the tree that `tree` duplicates may since have been merged into it."""
    if verdict_in.view_count is not None:
        is_stale = verdict_in.view_count < tree.view_count and len(lookup.load_lineage_ids(db, tree)) > 1
    else:
        # A client that checks for conflicts but sends no `view_count` may have missed any manual merge.
        has_merged_view = exists().where(View.tree_id == tree.id, View.former_tree_id.is_not(None))
        is_stale = "supersedes" in verdict_in.model_fields_set and bool(db.scalar(select(has_merged_view)))
    if is_stale:
        raise ConflictError(
            "verdict_tree_merged",
            t"Another tree was merged into tree {tree.number}, so it may no longer be a duplicate. "
            t"Look at it again.",
        )
