"""The tree filter shared by lists, the map and exports."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.compartments.service import build_compartment_clause
from wiltwatch_app.db.base import MAX_ID
from wiltwatch_app.db.trees import Tree, TreeStatus, View, build_live_tree_clauses
from wiltwatch_app.db.verdicts import Stage

Score = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[int, Field(ge=1, le=MAX_ID)]
Area = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CrownFilter(BaseModel):
    """Filters on agreement and size. A tree whose value is unknown always passes."""

    min_detected_image_count: Positive | None = Field(None, description="Trees added by hand always pass.")
    max_detected_image_count: Positive | None = None
    min_crown_area_m2: Area | None = Field(None, description="Trees of unknown area always pass.")
    max_crown_area_m2: Area | None = None

    def build_crown_clauses(self) -> list[ColumnElement[bool]]:
        clauses: list[ColumnElement[bool]] = []
        if self.min_detected_image_count:
            clauses.append(
                (Tree.detected_image_count >= self.min_detected_image_count) | Tree.score.is_(None)
            )
        if self.max_detected_image_count:
            clauses.append(Tree.detected_image_count <= self.max_detected_image_count)
        if self.min_crown_area_m2:
            clauses.append((Tree.crown_area_m2 >= self.min_crown_area_m2) | Tree.crown_area_m2.is_(None))
        if self.max_crown_area_m2 is not None:
            clauses.append((Tree.crown_area_m2 <= self.max_crown_area_m2) | Tree.crown_area_m2.is_(None))
        return clauses


class TreeFilter(CrownFilter):
    status: list[TreeStatus] = Field([], description="Repeat it for several.")
    stage: Stage | None = None
    min_score: Score | None = Field(None, description="Trees added by hand have no score, and always pass.")
    number: Positive | None = Field(None, description="The number of a merged tree finds its successor.")
    image_id: Positive | None = Field(None, description="Trees that show in this image.")
    ground_check: Literal["pine_wilt", "other_cause", "none"] | None = None
    felled: bool | None = None
    follow_up: Literal["standing", "gone", "none"] | None = None
    compartment_id: Positive | None = None

    def build_clauses(self, db: Session, survey_id: int) -> list[ColumnElement[bool]]:
        """Return WHERE clauses on `Tree` that select the live trees of `survey_id` matching this filter."""
        clauses = build_live_tree_clauses(survey_id) + self.build_crown_clauses()
        if self.status:
            clauses.append(Tree.status.in_(self.status))
        if self.stage:
            clauses.append(Tree.stage == self.stage)
        if self.min_score:
            clauses.append((Tree.score >= self.min_score) | Tree.score.is_(None))
        if self.number:
            successor_query = select(func.coalesce(Tree.merged_into_id, Tree.id)).where(
                Tree.survey_id == survey_id, Tree.number == self.number
            )
            clauses.append(Tree.id.in_(successor_query.correlate(None)))
        if self.image_id:
            tree_ids_in_image = select(View.tree_id).where(View.image_id == self.image_id).correlate(None)
            clauses.append(Tree.id.in_(tree_ids_in_image))
        if self.ground_check:
            clauses.append(Tree.ground_check == (None if self.ground_check == "none" else self.ground_check))
        if self.felled is not None:
            clauses.append(Tree.felled == self.felled)
        if self.follow_up:
            clauses.append(Tree.follow_up == (None if self.follow_up == "none" else self.follow_up))
        if self.compartment_id:
            clauses.append(build_compartment_clause(db, self.compartment_id))
        return clauses
