"""Reviewers' annotations on images: crowns, and areas in which every diseased tree is labeled."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_models.core.detection import Box


class Drawing(Base):
    """A box drawn by a reviewer, in image pixels."""

    __abstract__ = True
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    x0: Mapped[float]
    y0: Mapped[float]
    x1: Mapped[float]
    y1: Mapped[float]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    @property
    def box(self) -> Box:
        return self.x0, self.y0, self.x1, self.y1


class Correction(Drawing):
    """Append-only history. The current geometry is on the tree's `View`, and the `Detection` is unchanged."""

    __tablename__ = "corrections"

    tree_id: Mapped[int] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"), index=True)
    mask: Mapped[dict[str, Any] | None]
    # Whether the reviewer drew the outline instead of accepting the segmenter's.
    drawn: Mapped[bool]
    # Whether this correction created the tree.
    added: Mapped[bool]

    account: Mapped[Account] = relationship()


class CheckedArea(Drawing):
    __tablename__ = "checked_areas"

    # Whether a label import created it, so that a later import may withdraw it.
    imported: Mapped[bool] = mapped_column(default=False, server_default=false())

    account: Mapped[Account] = relationship()
