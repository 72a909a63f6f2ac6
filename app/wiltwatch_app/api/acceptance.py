"""Routes for checking crews' work: totals, flagged records, samples and inspections."""

from fastapi import APIRouter

from wiltwatch_app.api.dependencies import Db, PathId, Reviewer, SurveyDep
from wiltwatch_app.api.pagination import Page
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.work_orders import Inspection
from wiltwatch_app.fieldwork import acceptance, crew_totals, evidence

router = APIRouter(tags=["acceptance"])


@router.get("/surveys/{survey_id}/crews")
def list_crew_totals(survey: SurveyDep, db: Db) -> Page[crew_totals.CrewTotals]:
    """Every crew with an order in the survey, by name."""
    return Page(items=crew_totals.summarise_crews(db, survey.id), next=None)


@router.get("/surveys/{survey_id}/flagged-records")
def list_flagged_records(survey: SurveyDep, db: Db) -> Page[evidence.FieldRecordOut]:
    """Every record that was made far from its tree, or shares a photo with another."""
    return Page(items=evidence.list_flagged_records(db, survey.id), next=None)


@router.post("/surveys/{survey_id}/acceptance-samples", status_code=201)
def draw_acceptance_sample(survey: SurveyDep, body: acceptance.DrawIn, db: Db) -> acceptance.DrawOut:
    """Draws from the crew's fellings since its last sample. A draw cannot be repeated or undone."""
    return acceptance.draw_sample(db, survey.id, body)


@router.get("/surveys/{survey_id}/inspections")
def list_inspections(survey: SurveyDep, db: Db) -> Page[acceptance.InspectionOut]:
    """Every sampled felling, by tree number."""
    return Page(items=acceptance.list_inspections(db, survey.id), next=None)


@router.post("/inspections/{inspection_id}/result")
def record_inspection(
    inspector: Reviewer, inspection_id: PathId, body: acceptance.InspectionIn, db: Db
) -> acceptance.InspectionOut:
    """The result is final. A failure goes back to the crew in a rework order."""
    return acceptance.record_inspection(db, get_row(db, Inspection, inspection_id), body, inspector)
