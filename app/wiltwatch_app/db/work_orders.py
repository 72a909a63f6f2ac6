"""Work orders, the trees that crews report, field photos, and acceptance inspections."""

from datetime import date, datetime
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.jobs import Survey


class OrderTask(StrEnum):
    FELL = "fell"
    # A ground check of an unsure tree.
    CHECK = "check"
    REWORK = "rework"


class ReportStatus(StrEnum):
    PENDING = "pending"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class InspectionResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"


class Defect(StrEnum):
    """Why a felling failed its inspection."""

    STILL_STANDING = "still_standing"
    STUMP_TOO_HIGH = "stump_too_high"
    DEBRIS_LEFT = "debris_left"
    NOT_TREATED = "not_treated"
    OTHER = "other"


class WorkOrder(Base):
    __tablename__ = "work_orders"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    survey_id: Mapped[int] = mapped_column(ForeignKey("surveys.id", ondelete="CASCADE"), index=True)
    crew_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    note: Mapped[str | None]
    due_on: Mapped[date | None]
    is_rework: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    closed_at: Mapped[datetime | None]

    crew: Mapped[Account] = relationship(foreign_keys=crew_id, lazy="joined", innerjoin=True)
    survey: Mapped[Survey] = relationship()


class WorkOrderItem(Base):
    """One tree of an order. Like a field record, it follows the tree's view in `image_id`."""

    __tablename__ = "work_order_items"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    work_order_id: Mapped[int] = mapped_column(ForeignKey("work_orders.id", ondelete="CASCADE"), index=True)
    tree_id: Mapped[int] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"), index=True)
    image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id", ondelete="SET NULL"), index=True)
    task: Mapped[OrderTask]
    # The failed inspection that caused a rework task.
    inspection_id: Mapped[int | None] = mapped_column(
        ForeignKey("inspections.id", ondelete="CASCADE"), index=True
    )
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    order: Mapped[WorkOrder] = relationship()


class TreeReport(Base):
    """A tree that a crew found. It becomes a `Tree` only if the office accepts it."""

    __tablename__ = "tree_reports"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    # The id that the API shows. A client may choose it, which makes the request idempotent.
    client_id: Mapped[str] = mapped_column(unique=True)
    work_order_id: Mapped[int] = mapped_column(ForeignKey("work_orders.id", ondelete="CASCADE"), index=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    lon: Mapped[float]
    lat: Mapped[float]
    accuracy_m: Mapped[float | None]
    dbh_cm: Mapped[float | None]
    note: Mapped[str | None]
    observed_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    status: Mapped[ReportStatus] = mapped_column(default=ReportStatus.PENDING)
    tree_id: Mapped[int | None] = mapped_column(ForeignKey("trees.id", ondelete="SET NULL"), index=True)
    decided_by_id: Mapped[int | None] = mapped_column(ForeignKey("accounts.id"))
    decided_at: Mapped[datetime | None]

    order: Mapped[WorkOrder] = relationship()
    account: Mapped[Account] = relationship(foreign_keys=account_id)
    photos: Mapped[list[FieldPhoto]] = relationship(order_by="FieldPhoto.id", viewonly=True, lazy="selectin")


class FieldPhoto(Base):
    """A photo of a field record or of a tree report. Its file is the original with this `sha256`."""

    __tablename__ = "field_photos"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    field_record_id: Mapped[int | None] = mapped_column(
        ForeignKey("field_records.id", ondelete="CASCADE"), index=True
    )
    tree_report_id: Mapped[int | None] = mapped_column(
        ForeignKey("tree_reports.id", ondelete="CASCADE"), index=True
    )
    sha256: Mapped[str] = mapped_column(index=True)
    # The hash of the decoded pixels, which is unaffected by edits to the file's metadata.
    pixel_sha256: Mapped[str] = mapped_column(index=True)
    media_type: Mapped[str]
    size_bytes: Mapped[int]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class Inspection(Base):
    """A felling that took part in a draw. Those that were not `is_sampled` only stay out of later draws."""

    __tablename__ = "inspections"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    field_record_id: Mapped[int] = mapped_column(
        ForeignKey("field_records.id", ondelete="CASCADE"), unique=True
    )
    is_sampled: Mapped[bool]
    drawn_at: Mapped[datetime]
    result: Mapped[InspectionResult | None]
    defect: Mapped[Defect | None]
    note: Mapped[str | None]
    inspector_id: Mapped[int | None] = mapped_column(ForeignKey("accounts.id"))
    inspected_at: Mapped[datetime | None]

    record: Mapped[FieldRecord] = relationship()
    inspector: Mapped[Account | None] = relationship()
