"""Enqueues the tasks that process a job's images and sidecar files."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Job, Status
from wiltwatch_app.tasks import progress
from wiltwatch_app.tasks.queue import (
    INSPECT_TASK_KIND,
    Priority,
    delete_image_tasks,
    enqueue_image_tasks,
    enqueue_task,
)

SIDECAR_TASK_KIND = "side_files"


def enqueue_job_tasks(db: Session, job: Job, images: Sequence[Image], read_sidecars: bool) -> None:
    """Enqueue `images` from the first step as part of `job`, and its sidecars if `read_sidecars`."""
    if read_sidecars:
        enqueue_task(db, SIDECAR_TASK_KIND, survey_id=job.survey_id, job_id=job.id, priority=Priority.URGENT)
    enqueue_images(db, images, job.id)
    progress.finalize_completed_jobs(db, job.survey_id)


def enqueue_images(db: Session, images: Sequence[Image], job_id: int | None) -> None:
    delete_image_tasks(db, [image.id for image in images])
    for image in images:
        image.status, image.error = Status.QUEUED, None
    enqueue_image_tasks(db, INSPECT_TASK_KIND, images, job_id)
