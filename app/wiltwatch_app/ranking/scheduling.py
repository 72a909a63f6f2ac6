"""Scheduling of ranking tasks."""

from sqlalchemy.orm import Session

from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.tasks.queue import Priority, enqueue_task

RANK_TASK_KIND = "rank"
# A task's duration grows with the survey, so its delay does too, which leaves the worker time for images.
_TREES_PER_DELAY_S = 5000


def request_ranking(db: Session, survey_id: int, priority: Priority = Priority.URGENT) -> None:
    """Queue a ranking task for `survey_id`, unless one of that `priority` is already queued."""
    enqueue_task(
        db,
        RANK_TASK_KIND,
        survey_id=survey_id,
        key=f"{RANK_TASK_KIND}:{survey_id}:{priority.value}",
        priority=priority,
        delay_s=db.get_one(Survey, survey_id).last_tree_number // _TREES_PER_DELAY_S,
    )
