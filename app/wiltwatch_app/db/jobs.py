"""Surveys, the jobs sent to them, and the files of each job."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, ColumnElement, ForeignKey, Index, UniqueConstraint, false, select
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.core.file_kinds import FileKind
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_models.core.messages import Message

if TYPE_CHECKING:
    from wiltwatch_app.db.images import Image


class Status(StrEnum):
    """Where a job, an image or a task stands."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED_STATUSES = (Status.QUEUED, Status.RUNNING)


class Survey(Base):
    __tablename__ = "surveys"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    sample: Mapped[bool] = mapped_column(default=False)
    last_tree_number: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("account_id", "idempotency_key"),
        Index(None, "survey_id", "status"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    survey_id: Mapped[int] = mapped_column(ForeignKey("surveys.id", ondelete="CASCADE"))
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    status: Mapped[Status] = mapped_column(default=Status.QUEUED, index=True)
    gsd_m: Mapped[float | None]
    crs: Mapped[str | None]
    # The survey's name at submission, by which a station finds its files after a rename or a move.
    sent_to: Mapped[str | None]
    # Whether it has left that survey, as opposed to the survey having been renamed.
    moved: Mapped[bool] = mapped_column(default=False, server_default=false())
    idempotency_key: Mapped[str | None]
    # Hash of the submission, which distinguishes a retry from a different job with the same idempotency key.
    fingerprint: Mapped[str | None]
    # The fields of `jobs.left_out_files.LeftOutFiles`.
    left_out_files: Mapped[dict[str, Any] | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    # When a worker last claimed one of its tasks. The least recently served job is scheduled next.
    served_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    survey: Mapped[Survey] = relationship()
    account: Mapped[Account] = relationship()
    files: Mapped[list[JobFile]] = relationship(
        back_populates="job", order_by="JobFile.id", passive_deletes="all"
    )


class JobFile(Base):
    """One file of a job. Several may reference the same image."""

    __tablename__ = "job_files"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    kind: Mapped[FileKind]
    sha256: Mapped[str] = mapped_column(index=True)
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id", ondelete="CASCADE"), index=True)
    # Why a sidecar was rejected. An image's error is in `Image.error`.
    error: Mapped[Message | None]
    # What part of an accepted sidecar was not used.
    note: Mapped[Message | None]
    # Set on the copy of another job's sidecar that a moved job receives: the original's `Origin`.
    copied_from: Mapped[dict[str, Any] | None]

    job: Mapped[Job] = relationship(back_populates="files")
    image: Mapped[Image | None] = relationship()


# Created once, because creating an alias takes longer than running its query.
_job_alias, _file_alias = Job.__table__.alias(), JobFile.__table__.alias()


def select_owner_id(image_id: Mapped[int] | Mapped[int | None] | int) -> ColumnElement[int]:
    """Return a scalar subquery for the id of the image's owner: the account that first submitted it."""
    submitter_ids = select(_job_alias.c.account_id).where(
        _file_alias.c.job_id == _job_alias.c.id, _file_alias.c.image_id == image_id
    )
    return (
        submitter_ids.order_by(_file_alias.c.id)
        .limit(1)
        .correlate_except(_job_alias, _file_alias)
        .scalar_subquery()
    )
