"""Routes for moving a job, and for deleting a job or a survey."""

from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Query
from pydantic import BaseModel, Field

from wiltwatch_app.api.dependencies import Admin, ContextDep, Db, JobDep, SurveyDep
from wiltwatch_app.jobs import deletion, move
from wiltwatch_app.jobs import schemas as job_schemas
from wiltwatch_app.jobs.originals import delete_orphaned_files

router = APIRouter()

DiscardVerdicts = Annotated[
    bool, Query(description="Without it, a deletion that would lose verdicts or other review work gets 409.")
]


class Destination(BaseModel):
    survey: str = Field(description="A survey's name. It is made if need be.", examples=["South slope, May"])


@router.post("/jobs/{job_id}/move", tags=["jobs"])
def move_job(
    _caller: Admin,
    job: JobDep,
    body: Destination,
    db: Db,
    context: ContextDep,
    background_tasks: BackgroundTasks,
) -> job_schemas.JobOut:
    """Trees and verdicts go with their images. A survey that is left with no job is removed."""
    background_tasks.add_task(delete_orphaned_files, context, move.move_job(db, job, body.survey))
    return job_schemas.describe_job(db, job)


@router.delete("/jobs/{job_id}", status_code=204, tags=["jobs"])
def delete_job(
    _caller: Admin,
    job: JobDep,
    db: Db,
    context: ContextDep,
    background_tasks: BackgroundTasks,
    discard_verdicts: DiscardVerdicts = False,
) -> None:
    """Deletes for good the files, images and trees that only this job brought."""
    background_tasks.add_task(delete_orphaned_files, context, deletion.delete_job(db, job, discard_verdicts))


@router.delete("/surveys/{survey_id}", status_code=204, tags=["surveys"])
def delete_survey(
    _caller: Admin,
    survey: SurveyDep,
    db: Db,
    context: ContextDep,
    background_tasks: BackgroundTasks,
    discard_verdicts: DiscardVerdicts = False,
) -> None:
    """Deletes the survey for good, with its jobs, images and trees."""
    background_tasks.add_task(
        delete_orphaned_files, context, deletion.delete_survey(db, survey, discard_verdicts)
    )
