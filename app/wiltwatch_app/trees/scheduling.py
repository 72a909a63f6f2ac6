"""Scheduling of link tasks."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, select, true, update
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import View
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.tasks.queue import Priority, enqueue_task

LINK = "link"
# During a long job, linking runs at this interval, so that trees appear before the job ends.
LINK_INTERVAL_S = 60
# Allows for footprint errors caused by pose error and terrain relief.
FOOTPRINT_MARGIN_M = 60


def request_linking(db: Session, survey_id: int, image_ids: Collection[int] | None = None) -> None:
    """Queue the linking of `image_ids` with the images that overlap them, or of the whole survey if None."""
    _request_image_linking(
        db, survey_id, true() if image_ids is None else build_in_clause(Image.id, image_ids)
    )


def request_tree_linking(db: Session, survey_id: int, tree_ids: Collection[int]) -> None:
    """Queue the linking of the images that show `tree_ids`."""
    image_ids = select(View.image_id).where(build_in_clause(View.tree_id, tree_ids))
    _request_image_linking(db, survey_id, Image.id.in_(image_ids))


def _request_image_linking(db: Session, survey_id: int, image_clause: ColumnElement[bool]) -> None:
    db.execute(
        update(Image)
        .where(Image.survey_id == survey_id, image_clause)
        .values(link_request_count=Image.link_request_count + 1),
        execution_options={"synchronize_session": False},
    )
    enqueue_link_task(db, survey_id, LINK_INTERVAL_S)


def enqueue_link_task(db: Session, survey_id: int, max_defer_s: float) -> None:
    key = f"{LINK}:{survey_id}"
    enqueue_task(db, LINK, survey_id=survey_id, key=key, priority=Priority.URGENT, max_defer_s=max_defer_s)


def has_neighbours(db: Session, image: Image) -> bool:
    """Return whether another processed image of the survey may overlap `image`."""
    if image.west is None or image.south is None or image.east is None or image.north is None:
        return False
    lon_margin, lat_margin = (
        FOOTPRINT_MARGIN_M / LocalFrame(image.west, image.south).metres_per_degree
    ).tolist()
    neighbour_query = select(Image.id).where(
        Image.survey_id == image.survey_id,
        Image.id != image.id,
        Image.current_run_id.is_not(None),
        Image.west < image.east + lon_margin,
        Image.east > image.west - lon_margin,
        Image.south < image.north + lat_margin,
        Image.north > image.south - lat_margin,
    )
    return db.scalar(neighbour_query.limit(1)) is not None
