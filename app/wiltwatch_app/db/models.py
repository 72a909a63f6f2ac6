"""Retrained and uploaded models, their activation history, and trainings."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_app.db.jobs import Status
from wiltwatch_models.core.messages import Message


class Origin(StrEnum):
    BUILT_IN = "built_in"
    RETRAINED = "retrained"
    ADDED = "added"


class StoredModel(Base):
    """A directory under `models/` in the data directory. The built-in model has no row."""

    __tablename__ = "models"

    version: Mapped[str] = mapped_column(primary_key=True)
    origin: Mapped[Origin]
    started_from: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    # The SHA-256 of each file, by its name.
    files: Mapped[dict[str, Any]]
    # The windows that this model or an ancestor was trained on, by image SHA-256. An image's split changes
    # when it is georeferenced, so the split alone does not identify the training data.
    learned: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    comparison: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)


class Activation(Base):
    """A stack entry. The top entry is the active model, and a rollback pops it."""

    __tablename__ = "activations"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    # Null for the built-in model, whose version changes with an upgrade.
    version: Mapped[str | None] = mapped_column(ForeignKey("models.version", ondelete="CASCADE"))
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class Phase(StrEnum):
    GATHERING = "gathering"
    LEARNING = "learning"
    COMPARING = "comparing"


class Training(Base):
    """Trains a candidate from the base model and compares the two. If `minutes` is None, it only compares."""

    __tablename__ = "trainings"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    minutes: Mapped[float | None]
    base_version: Mapped[str]
    model_version: Mapped[str | None]
    status: Mapped[Status] = mapped_column(default=Status.QUEUED)
    phase: Mapped[Phase | None]
    # The completed fraction of the phase, from 0 to 1.
    progress: Mapped[float] = mapped_column(default=0)
    error: Mapped[Message | None]
    attempts: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    finished_at: Mapped[datetime | None]
    lease: Mapped[str | None]
    lease_until: Mapped[datetime | None]
