"""The webhook endpoint that is notified when a job ends."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from wiltwatch_app.db.base import Base
from wiltwatch_models.core.messages import Message


class Webhook(Base):
    """At most one row exists. `secret` is stored in plaintext, because signing requires it."""

    __tablename__ = "webhooks"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    url: Mapped[str]
    secret: Mapped[str]
    last_attempt_at: Mapped[datetime | None]
    last_error: Mapped[Message | None]
