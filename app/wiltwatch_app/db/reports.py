"""Submitted reports."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base


class Report(Base):
    """A rendered copy of a survey's report. It is never updated, and outlives its survey."""

    __tablename__ = "reports"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    survey_id: Mapped[int | None] = mapped_column(ForeignKey("surveys.id", ondelete="SET NULL"), index=True)
    survey_name: Mapped[str]
    author: Mapped[str]
    submitted_at: Mapped[datetime]
    language: Mapped[str]
    xlsx_sha256: Mapped[str]
    xlsx: Mapped[bytes] = mapped_column(deferred=True)
    # The UTF-8 HTML fragment of the printable page. PostgreSQL's text type cannot store every character.
    html: Mapped[bytes] = mapped_column(deferred=True)
