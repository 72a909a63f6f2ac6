"""The office's elevation models, which every survey uses."""

from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now


class ElevationFile(Base):
    """An elevation GeoTIFF, stored with the originals under its SHA-256."""

    __tablename__ = "elevation_files"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    sha256: Mapped[str] = mapped_column(index=True)
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    # The serialized `ElevationModel`.
    content: Mapped[dict[str, Any]]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
