"""Creating and updating accounts."""

from functools import cache

from pwdlib import PasswordHash
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError, InvalidInputError
from wiltwatch_app.core.names import normalize_name
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account, BrowserSession, SignInAttempt
from wiltwatch_models.core.messages import Message

MIN_PASSWORD_LENGTH = 10
MAX_PASSWORD_LENGTH = 256


@cache
def get_password_hasher() -> PasswordHash:
    return PasswordHash.recommended()


def normalize_account_name(text: str) -> str:
    return normalize_name(text, Message("label_account_name", t"A name"), max_length=100)


def find_account(db: Session, name: str) -> Account | None:
    """Return the account `name`, or None. Case is ignored, because tablets auto-capitalize input."""
    folded_name = normalize_account_name(name).casefold()
    # Compared in Python: SQLite and PostgreSQL fold non-ASCII case differently, and the table is small.
    return next(
        (account for account in db.scalars(select(Account)) if account.name.casefold() == folded_name), None
    )


def list_accounts(db: Session) -> list[Account]:
    return list(db.scalars(select(Account).order_by(Account.name)))


def create_account(db: Session, name: str, role: Role, password: str | None = None) -> Account:
    """Create an account. With no `password`, it can use API keys but cannot sign in to the web interface."""
    if existing_account := find_account(db, name):
        raise ConflictError(
            "account_name_taken", t"There is already an account named {existing_account.name}."
        )
    account = Account(name=normalize_account_name(name), role=role)
    if password is not None:
        account.password_hash = _hash_password(password)
    db.add(account)
    db.flush()
    return account


def set_password(db: Session, account: Account, password: str) -> None:
    """Set `password`, delete the account's browser sessions, and clear any sign-in lockout."""
    account.password_hash = _hash_password(password)
    db.execute(delete(BrowserSession).where(BrowserSession.account_id == account.id))
    db.execute(delete(SignInAttempt).where(SignInAttempt.name == account.name.casefold()))


def update_account(
    db: Session,
    account: Account,
    *,
    role: Role | None = None,
    disabled: bool | None = None,
    password: str | None = None,
) -> None:
    if disabled or role not in (None, Role.ADMIN):
        _require_another_admin(db, account)
    if role is not None:
        account.role = role
    if disabled is not None:
        account.disabled = disabled
    if disabled:
        db.execute(delete(BrowserSession).where(BrowserSession.account_id == account.id))
    if password is not None:
        set_password(db, account, password)


def _require_another_admin(db: Session, account: Account) -> None:
    admins = db.scalars(
        select(Account).where(Account.role == Role.ADMIN, ~Account.disabled).with_for_update(key_share=True)
    ).all()
    admins_with_password = [admin for admin in admins if admin.password_hash]
    if [account] in (admins, admins_with_password):
        raise ConflictError(
            "account_last_admin", t"{account.name} is the only admin. Make another admin first."
        )


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InvalidInputError(
            "password_length",
            t"A password must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters.",
        )
    return get_password_hasher().hash(password)
