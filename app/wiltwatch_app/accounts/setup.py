"""The one-time link that creates the first admin, so that there is no default password."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from wiltwatch_app.accounts import users
from wiltwatch_app.accounts.tokens import generate_token, hash_token
from wiltwatch_app.core.errors import ForbiddenError
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account, SetupLink


def is_setup_required(db: Session) -> bool:
    """Return whether no enabled admin with a password exists."""
    active_admins = select(Account.id).where(
        Account.role == Role.ADMIN, Account.password_hash.is_not(None), ~Account.disabled
    )
    return db.scalar(active_admins.limit(1)) is None


def create_setup_token(db: Session) -> str:
    """Create a setup token and invalidate all earlier ones."""
    db.execute(delete(SetupLink))
    token = generate_token()
    db.add(SetupLink(digest=hash_token(token)))
    return token


def check_setup_token(db: Session, token: str) -> None:
    if not is_setup_required(db) or db.get(SetupLink, hash_token(token), with_for_update=True) is None:
        raise ForbiddenError(
            "setup_link_invalid",
            t"This link is used up or out of date. Sign in, or use the link that the server printed last.",
        )


def create_admin(db: Session, token: str, name: str, password: str) -> Account:
    check_setup_token(db, token)
    db.execute(delete(SetupLink))
    account = users.find_account(db, name)
    if account and account.role == Role.ADMIN:
        users.update_account(db, account, disabled=False, password=password)
        return account
    return users.create_account(db, name, Role.ADMIN, password)
