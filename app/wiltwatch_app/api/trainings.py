"""Routes for retraining on verdicts, and for rerunning surveys with the new model."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from wiltwatch_app.api.dependencies import Admin, ContextDep, Db, PathId, SurveyDep
from wiltwatch_app.api.pagination import Page, Paging
from wiltwatch_app.core.message_schemas import ErrorReport
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.db.models import Phase, Training
from wiltwatch_app.training import lifecycle as trainings
from wiltwatch_app.training import readiness, reruns

router = APIRouter(tags=["models"])

DEFAULT_TRAINING_MINUTES = 10
MAX_TRAINING_MINUTES = 24 * 60


class TrainingIn(BaseModel):
    minutes: float = Field(
        DEFAULT_TRAINING_MINUTES, gt=0, le=MAX_TRAINING_MINUTES, description="The time spent on learning."
    )


class TrainingOut(ErrorReport):
    model_config = ConfigDict(from_attributes=True)

    id: int
    status: Status
    phase: Phase | None
    progress: float = Field(ge=0, le=1, description="The share of the phase that is done.")
    minutes: float | None = Field(description="Null for one that only compares.")
    base_version: str = Field(description="The model that it starts from, and compares with.")
    model_version: str | None = Field(description="The candidate, once it exists.")
    created_at: datetime
    finished_at: datetime | None


@router.get("/training-readiness")
def read_readiness(_caller: Admin, db: Db) -> readiness.Readiness:
    return readiness.assess_readiness(db)


@router.post("/trainings", status_code=202, name="retrain")
def create_training(admin: Admin, db: Db, context: ContextDep, body: TrainingIn | None = None) -> TrainingOut:
    """Fine-tune the active model on every real survey's verdicts. The result is not activated."""
    minutes = body.minutes if body else DEFAULT_TRAINING_MINUTES
    return TrainingOut.model_validate(trainings.queue_training(db, context.storage, minutes, admin))


@router.get("/trainings")
def list_trainings(_caller: Admin, db: Db, paging: Paging) -> Page[TrainingOut]:
    """Newest first."""
    rows = trainings.list_trainings(db, paging)
    return paging.build_page([TrainingOut.model_validate(row) for row in rows], lambda training: training.id)


@router.get("/trainings/{training_id}")
def read_training(_caller: Admin, training_id: PathId, db: Db) -> TrainingOut:
    return TrainingOut.model_validate(get_row(db, Training, training_id))


@router.post("/trainings/{training_id}/cancel")
def cancel_training(_caller: Admin, training_id: PathId, db: Db) -> TrainingOut:
    trainings.cancel_training(training := trainings.lock_training(db, training_id))
    return TrainingOut.model_validate(training)


@router.post("/trainings/{training_id}/resume")
def resume_training(_caller: Admin, training_id: PathId, db: Db, context: ContextDep) -> TrainingOut:
    """A cancelled or failed training goes on from its last checkpoint, with the labels that it had."""
    trainings.resume_training(db, context.storage, training := trainings.lock_training(db, training_id))
    return TrainingOut.model_validate(training)


@router.get("/outdated-surveys")
def list_outdated_surveys(_caller: Admin, db: Db, context: ContextDep) -> Page[reruns.OutdatedSurvey]:
    """The surveys that the active model has not wholly searched."""
    return Page(items=reruns.find_outdated_surveys(db, context.storage), next=None)


@router.post("/surveys/{survey_id}/rerun", status_code=202)
def rerun_survey(_caller: Admin, survey: SurveyDep, db: Db, context: ContextDep) -> reruns.Rerun:
    """Search it again with the active model. Decided trees keep their numbers and verdicts."""
    return reruns.queue_rerun(db, context.storage, survey)
