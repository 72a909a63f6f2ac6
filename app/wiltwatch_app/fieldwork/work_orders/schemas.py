"""API representations of work orders."""

from datetime import date, datetime
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from wiltwatch_app.core.names import Text
from wiltwatch_app.db.trees import TreeStatus
from wiltwatch_app.db.verdicts import Stage
from wiltwatch_app.db.work_orders import Defect, OrderTask
from wiltwatch_app.review.filters import Positive, TreeFilter
from wiltwatch_models.core.messages import Message

MAX_ORDER_TREES = 5000


class ItemState(StrEnum):
    PENDING = "pending"
    FELLED = "felled"
    # A ground check of an unsure tree found pine wilt.
    PINE_WILT = "pine_wilt"
    OTHER_CAUSE = "other_cause"
    NOT_FOUND = "not_found"
    GONE = "gone"
    # The order was closed, or the tree's verdict was changed, before any result.
    CANCELLED = "cancelled"


class WorkOrderIn(BaseModel):
    crew: Text = Field(description="The name of an account with the crew role.", examples=["Crew 2"])
    tree_ids: Annotated[list[Positive], Field(min_length=1, max_length=MAX_ORDER_TREES)] | None = Field(
        None, description="Confirmed trees to fell, and unsure trees to check."
    )
    filter: TreeFilter | None = Field(
        None, description="In place of `tree_ids`: the matching trees that no crew has. Confirmed by default."
    )
    due_on: date | None = Field(None, description="Pending trees are overdue after this day.")
    note: Text | None = None

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if (self.tree_ids is None) == (self.filter is None):
            raise ValueError(Message("work_order_selection", t"give either tree_ids or filter"))
        return self


class WorkOrderChange(BaseModel):
    due_on: date | None = None
    note: Text | None = None
    closed: bool = Field(False, description="True hides the order from its crew, and frees pending trees.")


class WorkOrderOut(BaseModel):
    id: int
    survey_id: int
    survey_name: str
    crew: str
    note: str | None
    due_on: date | None
    is_rework: bool
    created_at: datetime
    closed_at: datetime | None
    tree_count: int
    done_count: int = Field(description="Trees that are neither pending nor cancelled.")
    overdue_count: int
    counts: dict[ItemState, int]


class PhotoOut(BaseModel, from_attributes=True):
    id: int
    sha256: str
    size_bytes: int


class OrderTree(BaseModel):
    id: int
    number: int
    lon: float | None
    lat: float | None
    accuracy_m: float | None
    status: TreeStatus
    stage: Stage | None
    crown_area_m2: float | None
    compartment: str | None
    task: OrderTask
    state: ItemState
    overdue: bool
    rework_reason: Defect | None
    rework_note: str | None
