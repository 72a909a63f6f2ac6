"""The task queue and its workers."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_app.db.jobs import Status
from wiltwatch_models.core.messages import Message


class Task(Base):
    __tablename__ = "tasks"
    __table_args__ = (
        Index(None, "status", "priority", "job_id", "image_id"),
        Index("ix_tasks_kind", "status", "priority", "job_id", "kind", "image_id"),
        Index(None, "job_id", "status"),
        Index(None, "survey_id", "status"),
        Index(None, "key", "status"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    payload: Mapped[dict[str, Any]] = mapped_column(default=dict)
    survey_id: Mapped[int] = mapped_column(ForeignKey("surveys.id", ondelete="CASCADE"))
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    key: Mapped[str | None]
    priority: Mapped[int]
    # Short enough to be claimed in a batch. Any claim clears the flag, so a retry runs individually.
    small: Mapped[bool] = mapped_column(default=False)
    status: Mapped[Status] = mapped_column(default=Status.QUEUED)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[Message | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    due_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    # Until this time, the task is deferred while its survey has unfinished job tasks.
    patient_until: Mapped[datetime | None]
    worker: Mapped[str | None]
    lease: Mapped[str | None]
    lease_until: Mapped[datetime | None]


class Worker(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    started_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    seen_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    can_train: Mapped[bool] = mapped_column(default=False)
