"""Resolution of concurrent verdicts on one tree.

A verdict that agrees with one that its author has not seen is stored without replacing it. An undo of either
withdraws only its author's, so the other remains in force.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.verdicts import Decision, Reason, Verdict


def resolve_verdict(db: Session, tree: Tree, verdict: Verdict, superseded_id: str | None) -> Verdict:
    """Return the verdict that is in force once `verdict` is appended, or raise `ConflictError`.

    `superseded_id` is the tree's `verdict_id` as the author of `verdict` last saw it.
    """
    if tree.verdict_id is None and superseded_id is None:
        return verdict
    if current := db.scalar(select(Verdict).where(Verdict.client_id == tree.verdict_id)):
        later_query = select(Verdict).where(Verdict.tree_id == tree.id, Verdict.id > current.id)
        concurrent = [current, *db.scalars(later_query.order_by(Verdict.id))]
        superseded = next((other for other in concurrent if other.client_id == superseded_id), None)
        if superseded and current.decision is Decision.CLEARED:
            return verdict
        if (
            superseded
            and superseded.account_id == verdict.account_id
            and verdict.decision is Decision.CLEARED
        ):
            latest_by_account = {other.account_id: other for other in (*concurrent, verdict)}
            return next(
                (other for other in latest_by_account.values() if _is_equivalent_verdict(other, current)),
                verdict,
            )
        if superseded is current:
            return verdict
        if _is_equivalent_verdict(verdict, current):
            return current
    raise ConflictError(
        "verdict_changed", t"The verdict on tree {tree.number} has changed since you last saw it."
    )


def _is_equivalent_verdict(verdict: Verdict, current: Verdict) -> bool:
    """Return whether `verdict` repeats `current`, possibly without its stage or its kind of look-alike."""
    agreeing_reasons = (current.reason,) if current.reason is Reason.DUPLICATE else (current.reason, None)
    return (
        verdict.decision is current.decision
        and verdict.stage in (current.stage, None)
        and verdict.reason in agreeing_reasons
    )
