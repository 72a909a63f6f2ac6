"""API representations of audits and plots."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field

from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.trees import TreeStatus
from wiltwatch_models.core.detection import Box

MAX_PLOT_COUNT = 1000

PlotCount = Annotated[int, Field(ge=1, le=MAX_PLOT_COUNT, description="Fewer if the survey has fewer.")]
RowId = Annotated[int, Field(ge=1, le=MAX_ID)]


class AuditIn(BaseModel):
    plot_count: PlotCount = 60
    seed: int | None = Field(None, ge=0, le=MAX_ID, description="Random if left out.")


class AuditChange(BaseModel):
    plot_count: PlotCount


class IntervalOut(BaseModel, from_attributes=True):
    """An estimate with its 95% interval."""

    estimate: float | None
    low: float
    high: float


class AuditOut(BaseModel):
    id: int
    survey_id: int
    seed: int
    author: str
    created_at: datetime
    plot_count: int
    completed_plot_count: int
    survey_plot_count: int = Field(description="All the plots that could have been drawn.")
    confirmed_tree_count: int = Field(
        description="Trees that were confirmed before the audit, and still are."
    )
    found_tree_count: int = Field(description="Trees in the completed plots that were confirmed since.")
    undecided_tree_count: int = Field(
        description="Suspected or unsure trees in the completed plots. They raise the upper limit of misses."
    )
    recall: IntervalOut = Field(
        description="The share of all trees that were confirmed before the audit. The estimate is null "
        "until a plot is complete, and where there is no tree at all."
    )
    missed_tree_count: IntervalOut = Field(description="Includes the trees that the audit found.")
    bounded: bool = Field(
        description="False while too few of the first plots are complete for a meaningful upper limit."
    )
    additional_plot_count: int | None = Field(
        description="How many more completed plots would halve the interval of `missed_tree_count`. Null if "
        f"not `bounded`, or if that takes over {MAX_PLOT_COUNT} in all."
    )
    outdated: bool = Field(description="Whether the survey has gained or lost images since the draw.")


class PlotOut(BaseModel, from_attributes=True):
    id: int
    audit_id: int | None = Field(description="Null for a plot of the sweep.")
    number: int
    image_id: int
    box: Box = Field(description="Search all of it. x0, y0, x1, y1.")
    outline: dict[str, Any] | None = Field(
        description="Where part of the box is another plot's ground, or has no data: this plot's part, as "
        "GeoJSON in pixels. A tree belongs to the plot that holds its centre."
    )
    completed: bool


class AuditPlotOut(PlotOut):
    stratum: int = Field(description="From 0, the least suspicious.")
    inclusion_probability: float


class PlotTree(BaseModel):
    id: int
    number: int
    status: TreeStatus
    verdict_id: str | None
    view_count: int
    box: Box
    has_view: bool = Field(description="False if the box is projected from another image.")


class PlotCard(PlotOut):
    image_name: str
    image_size: tuple[int, int] = Field(description="Width and height.")
    gsd_m: float = Field(description="It may be assumed.")
    surroundings: Box = Field(description="A square to ask the image's `crop` for.")
    trees: list[PlotTree] = Field(description="Those that show in `surroundings`.")


class PlotHandOutIn(BaseModel):
    audit_id: RowId | None = Field(None, description="Leave it out for the sweep.")
    limit: int = Field(20, ge=0, le=100, description="How many more plots to hand out.")
    keep: list[RowId] = Field(
        [], max_length=5000, description="Plots that you still hold. Your others go back to everyone."
    )
    device: str = Field("", pattern=r"^[\w-]{0,64}$", description="Tells apart people who share an account.")


class PlotHandOut(BaseModel):
    items: list[PlotCard]
    other_plot_count: int = Field(description="Planned, incomplete plots that are not in `items` or `keep`.")
    updating: bool = Field(description="Whether a task is planning more plots of the sweep.")
