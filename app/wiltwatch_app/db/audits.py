"""Audits, and the plots that reviewers search for missed trees."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_app.db.images import Image
from wiltwatch_models.core.detection import Box


class Audit(Base):
    """A stratified random sample of a survey's plots, and the state of the survey when it was drawn."""

    __tablename__ = "audits"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    survey_id: Mapped[int] = mapped_column(ForeignKey("surveys.id", ondelete="CASCADE"), index=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    seed: Mapped[int]
    # Plots with a higher `number` are a reserve, from which the audit can be extended.
    plot_count: Mapped[int]
    # The number of plots that could have been drawn in each stratum.
    stratum_sizes: Mapped[list[int]] = mapped_column(JSON)
    # The stratum of each stored plot by number. It outlives the plots of a deleted image.
    plot_strata: Mapped[list[int]] = mapped_column(JSON)
    image_ids: Mapped[list[int]] = mapped_column(JSON)
    confirmed_tree_ids: Mapped[list[int]] = mapped_column(JSON, deferred=True)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    account: Mapped[Account] = relationship()


class Plot(Base):
    """A box of one image to search in full, in its pixels. A plot with no audit belongs to the sweep."""

    __tablename__ = "plots"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    audit_id: Mapped[int | None] = mapped_column(ForeignKey("audits.id", ondelete="CASCADE"), index=True)
    image_id: Mapped[int] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    # The order in which the plots are searched, from 1.
    number: Mapped[int]
    x0: Mapped[float]
    y0: Mapped[float]
    x1: Mapped[float]
    y1: Mapped[float]
    # The part of the box that is this plot's own ground, as GeoJSON. None if that is the whole box.
    outline: Mapped[dict[str, Any] | None]
    # Set by completion. Deleting the checked area reopens the plot.
    checked_area_id: Mapped[int | None] = mapped_column(
        ForeignKey("checked_areas.id", ondelete="SET NULL"), index=True
    )
    # The reviewer's device that the plot is, or was last, leased to.
    held_by: Mapped[str | None]
    held_until: Mapped[datetime | None]

    image: Mapped[Image] = relationship()

    @property
    def box(self) -> Box:
        return self.x0, self.y0, self.x1, self.y1

    @property
    def completed(self) -> bool:
        return self.checked_area_id is not None
