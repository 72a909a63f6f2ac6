"""Trees and views. A view is one tree's appearance in one image."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, ForeignKey, Index, UniqueConstraint, case, false, select
from sqlalchemy.orm import Mapped, column_property, mapped_column, relationship

from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_app.db.fieldwork import Finding
from wiltwatch_app.db.images import Detection, Image
from wiltwatch_app.db.verdicts import Reason, Stage
from wiltwatch_models.core.detection import Box


class TreeState(StrEnum):
    LIVE = "live"
    MERGED = "merged"
    SUPERSEDED = "superseded"


class TreeStatus(StrEnum):
    SUSPECTED = "suspected"
    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    UNSURE = "unsure"


class Tree(Base):
    __tablename__ = "trees"
    __table_args__ = (
        UniqueConstraint("survey_id", "number"),
        # A covering index for the map and review assignment queries.
        Index(
            "ix_trees_review", "survey_id", "state", "status", "score", "lon", "lat", "held_by", "held_until"
        ),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    survey_id: Mapped[int] = mapped_column(ForeignKey("surveys.id", ondelete="CASCADE"))
    number: Mapped[int]
    state: Mapped[TreeState] = mapped_column(default=TreeState.LIVE)
    merged_into_id: Mapped[int | None] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    # A superseded tree's last detection, so that an in-flight verdict can restore the tree.
    last_detection_id: Mapped[int | None]

    # Denormalized from the latest verdict, whose `client_id` is `verdict_id`.
    status: Mapped[TreeStatus] = mapped_column(default=TreeStatus.SUSPECTED)
    verdict_id: Mapped[str | None]
    reason: Mapped[Reason | None]
    stage: Mapped[Stage | None]

    # The reviewer's device that the tree is leased to.
    held_by: Mapped[str | None] = mapped_column(index=True)
    held_until: Mapped[datetime | None]

    # Denormalized from the field records that are not retracted.
    ground_check: Mapped[str | None]
    felled: Mapped[bool] = mapped_column(default=False)
    follow_up: Mapped[str | None]
    field_note: Mapped[str | None]

    # Denormalized from the views, so that lists and maps need no join.
    best_view_id: Mapped[int | None]
    image_id: Mapped[int | None]
    score: Mapped[float | None]
    lon: Mapped[float | None]
    lat: Mapped[float | None]
    accuracy_m: Mapped[float | None]
    position_source: Mapped[str | None]
    crown_area_m2: Mapped[float | None]
    view_count: Mapped[int] = mapped_column(default=1)
    predicted_stage: Mapped[Stage | None]
    detected_image_count: Mapped[int] = mapped_column(default=1, server_default="1")
    # All of its detections are surfaced ones.
    surfaced: Mapped[bool] = mapped_column(default=False, server_default=false())

    # The searched images that cover the tree and did not detect it. None until the next ranking task.
    missed_image_count: Mapped[int | None]

    views: Mapped[list[View]] = relationship(order_by="View.id", viewonly=True)
    best_view: Mapped[View] = relationship(primaryjoin="foreign(Tree.best_view_id) == View.id", viewonly=True)

    @property
    def covering_image_count(self) -> int | None:
        return (
            None if self.missed_image_count is None else self.detected_image_count + self.missed_image_count
        )


class View(Base):
    """One tree in one image. The box and mask are the reviewer's if `edited`, and otherwise the model's."""

    __tablename__ = "views"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    # Null from the end of a run until linking decides whether this is a new tree or one already known.
    tree_id: Mapped[int | None] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"), index=True)
    image_id: Mapped[int] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    detection_id: Mapped[int | None] = mapped_column(
        ForeignKey("detections.id", ondelete="CASCADE"), unique=True
    )
    x0: Mapped[float]
    y0: Mapped[float]
    x1: Mapped[float]
    y1: Mapped[float]
    edited: Mapped[bool] = mapped_column(default=False)
    drawn_mask: Mapped[dict[str, Any] | None] = mapped_column()
    mask: Mapped[dict[str, Any] | None] = column_property(
        case(
            (edited, drawn_mask),
            else_=select(Detection.mask)
            .where(Detection.id == detection_id)
            .correlate_except(Detection)
            .scalar_subquery(),
        )
    )
    score: Mapped[float | None]
    lon: Mapped[float | None]
    lat: Mapped[float | None]
    accuracy_m: Mapped[float | None]
    position_source: Mapped[str | None]
    crown_area_m2: Mapped[float | None]
    # A reviewer assigned the view to its tree by a merge or a split, so linking does not reassign it.
    pinned: Mapped[bool] = mapped_column(default=False)
    # The tree that had this view until a reviewer merged it away. A split restores that tree.
    former_tree_id: Mapped[int | None]

    tree: Mapped[Tree] = relationship()
    image: Mapped[Image] = relationship()

    @property
    def box(self) -> Box:
        return self.x0, self.y0, self.x1, self.y1


# Excludes merged and superseded trees.
IS_LIVE_TREE = Tree.state == TreeState.LIVE
IS_GONE = Tree.follow_up.is_not_distinct_from(Finding.GONE)
# A ground check found another cause than pine wilt.
IS_RULED_OUT = Tree.ground_check.is_not_distinct_from(Finding.OTHER_CAUSE)
# No field record makes a crew's visit unnecessary. This says nothing about the verdict.
NEEDS_FELLING = ~(Tree.felled | IS_GONE | IS_RULED_OUT)


def build_live_tree_clauses(survey_id: int) -> list[ColumnElement[bool]]:
    """Return WHERE clauses that select the live trees of `survey_id`."""
    return [Tree.survey_id == survey_id, IS_LIVE_TREE]
