"""The handler of the task that links a survey's views into trees."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.ranking.scheduling import request_ranking
from wiltwatch_app.tasks.queue import Handler, SaveCallback
from wiltwatch_app.trees.linking import create_trees_for_unassigned_views, link_survey


def _handle_permanent_failure(db: Session, task: Task) -> None:
    """Create a tree for each unassigned view: a duplicate tree is preferable to a missing one.

    The next linking merges the duplicates.
    """
    create_trees_for_unassigned_views(db, task.survey_id, None)
    db.execute(update(Image).where(Image.survey_id == task.survey_id).values(linked=True))


def _run_link_task(context: AppContext, task: Task) -> SaveCallback:
    save_links = link_survey(context, task.survey_id)

    def save_and_request_ranking(db: Session) -> None:
        save_links(db)
        request_ranking(db, task.survey_id)

    return save_and_request_ranking


HANDLER = Handler(_run_link_task, on_failure=_handle_permanent_failure)
