"""Reading of a survey's stored ranking: the learned order, and the estimate of what remains in the queue."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Select, and_, exists, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES
from wiltwatch_app.db.ranking import Ranking
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.ranking.scheduling import RANK_TASK_KIND, request_ranking
from wiltwatch_app.trees.scheduling import LINK

# With fewer, the estimate is mostly the model's own calibration, which may not hold for this site.
MIN_LABELS_FOR_ESTIMATE = 20
_ID_DTYPE = "<i4"
# The first ids of the order usually fill a request, which saves reading those of the whole survey.
_HEAD_SIZE = 512


class RankingStatus(BaseModel):
    labelled_tree_count: int = Field(
        description="The confirmed and rejected trees that the order learned from."
    )
    expected_diseased_count: float | None = Field(
        description="How many of the suspected trees would probably be confirmed. It excludes trees that "
        f"were never detected. Null with fewer than {MIN_LABELS_FOR_ESTIMATE} labelled trees."
    )
    updating: bool = Field(
        description="Whether recent verdicts or images are still to be taken into account."
    )


def encode_tree_ids(tree_ids: Sequence[int]) -> bytes:
    return np.array(tree_ids, _ID_DTYPE).tobytes()


def select_ranked_ids(
    db: Session,
    survey_id: int,
    locking_query: Select[int],
    clauses: Sequence[ColumnElement[bool]],
    limit: int,
) -> list[int]:
    """Return the first `limit` ranked trees that match `clauses` and that `locking_query` can lock.

    Requests the ranking if the survey has none.
    """
    content = db.scalar(select(Ranking.tree_ids).where(Ranking.survey_id == survey_id))
    if content is None:
        request_ranking(db, survey_id)
        return []
    ranked_ids = np.frombuffer(content, _ID_DTYPE)
    # As one opaque expression, `clauses` cannot make the planner scan the survey's index in place of the ids.
    is_matching = and_(*clauses).is_(True)
    head_clause = build_in_clause(Tree.id, ranked_ids[:_HEAD_SIZE].tolist())
    matching_ids = db.scalars(select(Tree.id).where(head_clause, is_matching)).all()
    if len(matching_ids) < limit:
        matching_ids = db.scalars(select(Tree.id).where(*clauses)).all()
    pending_ids = ranked_ids[np.isin(ranked_ids, matching_ids)].tolist()
    selected_ids: list[int] = []
    # A concurrent request may lock some first, so the next ones are tried.
    while batch := pending_ids[: limit - len(selected_ids)]:
        locked_ids = set(db.scalars(locking_query.where(Tree.id.in_(batch), is_matching)))
        selected_ids += [tree_id for tree_id in batch if tree_id in locked_ids]
        del pending_ids[: len(batch)]
    return selected_ids


def get_ranking_status(db: Session, survey_id: int) -> RankingStatus:
    has_pending_task = exists().where(
        Task.survey_id == survey_id,
        Task.status.in_(UNFINISHED_STATUSES),
        Task.kind.in_((RANK_TASK_KIND, LINK)),
    )
    is_updating = db.scalars(select(has_pending_task)).one()
    ranking = db.get(Ranking, survey_id)
    labelled_count = ranking.labelled_tree_count if ranking else 0
    has_estimate = ranking and labelled_count >= MIN_LABELS_FOR_ESTIMATE
    return RankingStatus(
        labelled_tree_count=labelled_count,
        expected_diseased_count=round(ranking.expected_diseased_count, 1)
        if ranking and has_estimate
        else None,
        updating=is_updating,
    )
