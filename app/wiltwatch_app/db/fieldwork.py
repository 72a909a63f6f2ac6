"""Field crews' records, and forest compartments."""

from datetime import datetime
from enum import StrEnum
from typing import Any
from uuid import uuid4

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now


class Finding(StrEnum):
    PINE_WILT = "pine_wilt"
    OTHER_CAUSE = "other_cause"
    FELLED = "felled"
    NOT_FOUND = "not_found"
    # A reviewer's observation of the tree in a later survey.
    STANDING = "standing"
    GONE = "gone"
    CLEARED = "cleared"


CREW_FINDINGS = (Finding.FELLED, Finding.PINE_WILT, Finding.OTHER_CAUSE, Finding.NOT_FOUND)


class Treatment(StrEnum):
    """What was done with the felled wood."""

    CHIPPED = "chipped"
    BURNED = "burned"
    FUMIGATED = "fumigated"
    NETTED = "netted"
    BURIED = "buried"
    REMOVED = "removed"
    OTHER = "other"


class LabResult(StrEnum):
    """Whether a laboratory found the pine wood nematode in a sample."""

    PENDING = "pending"
    POSITIVE = "positive"
    NEGATIVE = "negative"
    INCONCLUSIVE = "inconclusive"


class FieldRecord(Base):
    """Append-only. It follows its subject, the tree's view in `image_id`, through splits and moves."""

    __tablename__ = "field_records"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    # The id that the API shows. A client may choose it, which makes the request idempotent.
    client_id: Mapped[str] = mapped_column(unique=True, default=lambda: uuid4().hex)
    tree_id: Mapped[int] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"), index=True)
    image_id: Mapped[int | None] = mapped_column(ForeignKey("images.id", ondelete="SET NULL"), index=True)
    seen_in_survey_id: Mapped[int | None] = mapped_column(ForeignKey("surveys.id", ondelete="SET NULL"))
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    finding: Mapped[Finding]
    note: Mapped[str | None]
    # On a `cleared` record: the `client_id` of the record that it withdraws.
    withdraws: Mapped[str | None] = mapped_column(unique=True)
    # On a copy: the `client_id` of the original, on the same tree in another survey. It is no foreign key,
    # because the copy remains valid if that survey is deleted.
    source_id: Mapped[str | None] = mapped_column(index=True)
    # When the finding was true: as sent, or the flight of `seen_in_survey_id`, or when it was recorded.
    observed_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    # The crew that did the work, whoever entered it. A copy has neither this nor the evidence below.
    crew_id: Mapped[int | None] = mapped_column(ForeignKey("accounts.id"), index=True)
    lon: Mapped[float | None]
    lat: Mapped[float | None]
    accuracy_m: Mapped[float | None]
    dbh_cm: Mapped[float | None]
    stump_height_cm: Mapped[float | None]
    treatment: Mapped[Treatment | None]
    sample_id: Mapped[str | None]
    lab_result: Mapped[LabResult | None]

    account: Mapped[Account] = relationship(foreign_keys=account_id, lazy="joined", innerjoin=True)
    crew: Mapped[Account | None] = relationship(foreign_keys=crew_id)
    source: Mapped[FieldRecord | None] = relationship(
        primaryjoin="foreign(FieldRecord.source_id) == remote(FieldRecord.client_id)", viewonly=True
    )


class Compartment(Base):
    """A compartment boundary. It is shared by all surveys."""

    __tablename__ = "compartments"
    __table_args__ = (UniqueConstraint("file_name", "name"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    file_name: Mapped[str]
    name: Mapped[str]
    area_m2: Mapped[float]
    boundary_wkb: Mapped[bytes]
    west: Mapped[float]
    south: Mapped[float]
    east: Mapped[float]
    north: Mapped[float]
    # The non-empty columns of the boundary file. Null if version 0.1.0 imported it.
    attributes: Mapped[dict[str, Any] | None]
