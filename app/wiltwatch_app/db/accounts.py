"""Accounts and their credentials. Secrets are stored only as hashes."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.base import NEVER_REUSE_IDS, Base, get_utc_now


class Account(Base):
    """A person or a ground station. It is disabled, never deleted, because verdicts and jobs reference it."""

    __tablename__ = "accounts"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[Role]
    password_hash: Mapped[str | None]
    disabled: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    @property
    def has_password(self) -> bool:
        return self.password_hash is not None


class ApiKey(Base):
    __tablename__ = "api_keys"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    digest: Mapped[str] = mapped_column(unique=True)
    prefix: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    revoked_at: Mapped[datetime | None]

    account: Mapped[Account] = relationship(lazy="joined", innerjoin=True)


class BrowserSession(Base):
    __tablename__ = "browser_sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    expires_at: Mapped[datetime]


class SetupLink(Base):
    """The one-time link that creates the first admin."""

    __tablename__ = "setup_links"

    digest: Mapped[str] = mapped_column(primary_key=True)


class SignInAttempt(Base):
    """A sign-in that has not succeeded."""

    __tablename__ = "sign_in_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    address: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now, index=True)
