"""Reviewers' decisions on trees. Append-only."""

from datetime import datetime
from enum import StrEnum
from uuid import uuid4

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now


class Decision(StrEnum):
    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    UNSURE = "unsure"
    CLEARED = "cleared"


class Reason(StrEnum):
    """Why a tree was rejected."""

    ROOF_OR_VEHICLE = "roof_or_vehicle"
    BARE_GROUND = "bare_ground"
    BROADLEAF = "broadleaf"
    OTHER = "other"
    # A diseased crown already recorded as another tree, so it must never be used as a negative training
    # example.
    DUPLICATE = "duplicate"


class Stage(StrEnum):
    """How far a confirmed crown has turned."""

    YELLOWING = "yellowing"
    RED = "red"
    GREY = "grey"


class Verdict(Base):
    __tablename__ = "verdicts"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    # The id exposed by the API. A client may supply it as an idempotency key.
    client_id: Mapped[str] = mapped_column(unique=True, default=lambda: uuid4().hex)
    tree_id: Mapped[int] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"), index=True)
    image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id", ondelete="SET NULL"), index=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    decision: Mapped[Decision]
    reason: Mapped[Reason | None]
    stage: Mapped[Stage | None]
    note: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    account: Mapped[Account] = relationship()
