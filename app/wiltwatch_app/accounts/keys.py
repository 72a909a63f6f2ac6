"""API keys. A key authenticates as its account, so a station retains its jobs when its key is rotated."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.accounts import users
from wiltwatch_app.accounts.tokens import generate_token, hash_token
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account, ApiKey
from wiltwatch_app.db.base import get_utc_now


def create_api_key(db: Session, name: str, role: Role) -> tuple[ApiKey, str]:
    """Create a key for the account `name`, creating the account if it does not exist.

    Returns the row and the plaintext secret, which cannot be retrieved later.
    """
    account = users.find_account(db, name) or users.create_account(db, name, role)
    if account.role != role:
        raise ConflictError(
            "account_role_mismatch",
            t"{account.name} already has the role {account.role}. Choose that role, or another name.",
        )
    if account.disabled:
        raise ConflictError(
            "account_disabled", t"{account.name} is disabled. Enable the account, or choose another name."
        )
    secret = f"ww_{generate_token()}"
    key = ApiKey(account=account, digest=hash_token(secret), prefix=secret[:9])
    db.add(key)
    db.flush()
    return key, secret


def list_keys(db: Session) -> list[ApiKey]:
    return list(db.scalars(select(ApiKey).order_by(ApiKey.id)))


def revoke_api_key(key: ApiKey) -> None:
    key.revoked_at = key.revoked_at or get_utc_now()


def find_account_by_key(db: Session, secret: str) -> Account | None:
    return db.scalar(
        select(Account)
        .join(ApiKey)
        .where(ApiKey.digest == hash_token(secret), ApiKey.revoked_at.is_(None), ~Account.disabled)
    )
