"""Each crew's totals in a survey: its trees, its fellings and its pass rate."""

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import InspectionResult, OrderTask, WorkOrder
from wiltwatch_app.fieldwork import acceptance
from wiltwatch_app.fieldwork.work_orders import progress
from wiltwatch_app.fieldwork.work_orders.schemas import ItemState


class CrewTotals(BaseModel):
    """A tree counts once in each figure, but each inspection counts."""

    crew: str
    assigned_count: int = Field(description="Without cancelled trees.")
    pending_count: int = Field(description="With rework.")
    overdue_count: int
    rework_count: int = Field(description="Failed fellings that the crew has yet to redo.")
    felled_count: int
    undrawn_count: int = Field(description="Fellings that the next sample will be drawn from.")
    sampled_count: int
    passed_count: int
    failed_count: int
    pass_rate: float | None = Field(description="Passed over passed plus failed. Null before any inspection.")


def summarise_crews(db: Session, survey_id: int) -> list[CrewTotals]:
    """Return the totals of each crew that has an order in `survey_id`, by name."""
    crew_ids = select(WorkOrder.crew_id).where(WorkOrder.survey_id == survey_id)
    crews = db.scalars(select(Account).where(Account.id.in_(crew_ids)).order_by(Account.name)).all()
    return [_summarise_crew(db, survey_id, crew) for crew in crews]


def _summarise_crew(db: Session, survey_id: int, crew: Account) -> CrewTotals:
    orders = db.scalars(select(WorkOrder).filter_by(survey_id=survey_id, crew_id=crew.id)).all()
    entries = [entry for order in orders for entry in progress.load_progress(db, order)]
    pending_entries = [entry for entry in entries if entry.state is ItemState.PENDING]
    felled_query = (
        acceptance.build_felling_query(survey_id, crew.id).where(Tree.felled).with_only_columns(Tree.id)
    )
    results = acceptance.count_results(db, survey_id, crew.id)
    passed_count, failed_count = results[InspectionResult.PASSED], results[InspectionResult.FAILED]
    return CrewTotals(
        crew=crew.name,
        assigned_count=len({entry.tree for entry in entries if entry.state is not ItemState.CANCELLED}),
        pending_count=len({entry.tree for entry in pending_entries}),
        overdue_count=len(
            {entry.tree for entry in pending_entries if progress.is_past_due(entry.item.order)}
        ),
        rework_count=len({entry.tree for entry in pending_entries if entry.item.task is OrderTask.REWORK}),
        felled_count=len(set(db.scalars(felled_query))),
        undrawn_count=len(acceptance.list_undrawn_record_ids(db, survey_id, crew.id)),
        sampled_count=results.total(),
        passed_count=passed_count,
        failed_count=failed_count,
        pass_rate=passed_count / (passed_count + failed_count) if passed_count + failed_count else None,
    )
