"""API representations of a results file's options and outcome."""

from datetime import datetime
from enum import StrEnum
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from wiltwatch_app.core.message_schemas import ErrorReport
from wiltwatch_app.fieldwork.results.dates import DateOrder


class ResultOptions(BaseModel):
    dry_run: bool = Field(False, description="Reports the same, and records nothing.")
    date_order: DateOrder | None = Field(None, description="How to read a date such as 03/04/2027.")
    time_zone: ZoneInfo | None = Field(
        None, description="For times that state none. By default, the server's.", examples=["Asia/Shanghai"]
    )


class RowStatus(StrEnum):
    RECORDED = "recorded"
    DUPLICATE = "duplicate"
    EMPTY = "empty"
    ERROR = "error"


class RowOutcome(ErrorReport):
    row: int = Field(description="As a spreadsheet numbers it, or the feature's or waypoint's place from 1.")
    sheet: str | None = Field(description="The worksheet or layer.")
    status: RowStatus = Field(description="`duplicate` was recorded before. `empty` has no result.")
    tree_id: int | None = None
    number: int | None = Field(None, description="The tree's.")
    previous_state: str | None = Field(None, description="The tree's state in the order, before this file.")
    finding: str | None = None
    observed_at: datetime | None = None
    evidence: dict[str, float | str] = Field({}, description="The record's other fields, as they were read.")
    record_id: str | None = Field(None, description="Of the field record, or of the report of a `new_tree`.")


class ResultsOut(BaseModel):
    dry_run: bool
    counts: dict[RowStatus, int]
    unread_columns: list[str] = Field(description="Unknown columns that have values.")
    rows: list[RowOutcome]
