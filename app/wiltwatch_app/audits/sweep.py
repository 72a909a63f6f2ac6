"""The sweep: a task plans the most suspicious small plots of the ground that nobody has checked."""

import numpy as np
from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from wiltwatch_app.audits import ground
from wiltwatch_app.audits.sampling_frame import build_sampling_frame
from wiltwatch_app.context import AppContext
from wiltwatch_app.db.audits import Plot
from wiltwatch_app.db.bulk import insert_rows
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.storage import Storage
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.tasks.queue import Priority, SaveCallback, enqueue_task
from wiltwatch_app.tiles.derived_files import get_colour_anomaly_path, queue_pyramids

SWEEP_TASK_KIND = "sweep"
# About two crowns wide, so that one piece of evidence brings little other ground with it.
SWEEP_PLOT_SIDE_M = 10
PLOTS_PER_PLAN = 500


def request_sweep(db: Session, storage: Storage, survey_id: int) -> None:
    """Queue a task that plans the next plots, after the tasks that compute any missing colour anomalies."""
    lock_survey(db, survey_id)
    images = db.scalars(ground.build_searched_image_query(survey_id))
    unmeasured_images = [image for image in images if not get_colour_anomaly_path(storage, image).exists()]
    queue_pyramids(db, unmeasured_images)
    enqueue_task(
        db,
        SWEEP_TASK_KIND,
        survey_id=survey_id,
        # Background tasks run in the order of their image ids.
        image_id=unmeasured_images[-1].id if unmeasured_images else None,
        priority=Priority.BACKGROUND if unmeasured_images else Priority.URGENT,
        key=f"{SWEEP_TASK_KIND}:{survey_id}",
    )


def is_sweep_updating(db: Session, survey_id: int) -> bool:
    clauses = Task.survey_id == survey_id, Task.kind == SWEEP_TASK_KIND, Task.status.in_(UNFINISHED_STATUSES)
    return bool(db.scalar(select(exists().where(*clauses))))


def plan_sweep(context: AppContext, task: Task) -> SaveCallback:
    """Replace the plots that were never handed out. An offline page may still hold the others."""
    survey_id = task.survey_id
    in_sweep = Plot.audit_id.is_(None), Plot.image_id.in_(select(Image.id).filter_by(survey_id=survey_id))
    is_assigned = Plot.held_by.is_not(None) | Plot.checked_area_id.is_not(None)
    assigned_query = select(Plot.image_id, Plot.x0, Plot.y0, Plot.x1, Plot.y1).where(*in_sweep, is_assigned)
    with context.database.open_read_session() as db:
        excluded = ground.load_pixel_regions(db, [ground.build_checked_box_query(survey_id), assigned_query])
        frame = build_sampling_frame(db, context.storage, survey_id, SWEEP_PLOT_SIDE_M, excluded)
    order = np.argsort(-frame.suspicions, kind="stable")
    rows = frame.build_plot_rows(order[:PLOTS_PER_PLAN])

    def save_plots(db: Session) -> None:
        db.execute(delete(Plot).where(*in_sweep, ~is_assigned))
        # Plots may have been handed out, and images removed, since the frame was built.
        assigned_keys = {tuple(row) for row in db.execute(assigned_query)}
        image_ids = set(ground.load_searched_image_ids(db, survey_id))
        new_rows = [
            row
            for row in rows
            if row["image_id"] in image_ids
            and (row["image_id"], row["x0"], row["y0"], row["x1"], row["y1"]) not in assigned_keys
        ]
        insert_rows(db, Plot, new_rows)

    return save_plots
