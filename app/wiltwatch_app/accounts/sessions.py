"""Password authentication and browser sessions."""

import threading
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from wiltwatch_app.accounts import users
from wiltwatch_app.accounts.tokens import generate_token, hash_token
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import InvalidInputError, TooManyAttemptsError, UnauthenticatedError
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.accounts import Account, BrowserSession, SignInAttempt
from wiltwatch_app.db.base import get_utc_now

LOCKOUT_MINUTES = 15
# Attempts that share only the name or the address have a limit this many times that of one (name, address)
# pair, so that an attacker's guesses do not immediately lock out the account's owner.
AGGREGATE_LIMIT_FACTOR = 10

# Hashing a password uses 64 MB, so concurrent sign-ins are serialized.
_password_hash_lock = threading.Lock()


def create_session_from_password(context: AppContext, name: str, password: str, address: str) -> str:
    """Verify `password` and return the token of a new session.

    Opens its own transactions, because a failed attempt must be committed too.
    """
    account = _authenticate_account(context, name, password, address)
    if account is None:
        raise UnauthenticatedError("sign_in_failed", t"The name or the password is wrong.")
    with context.database.open_transaction() as db:
        return create_session(db, context.settings, account)


def change_password(
    context: AppContext, account: Account, current_password: str, new_password: str, address: str
) -> str:
    """Set `new_password` and return the token of a new session. All earlier sessions are deleted."""
    if _authenticate_account(context, account.name, current_password, address) is None:
        raise InvalidInputError("current_password_wrong", t"The current password is wrong.")
    with context.database.open_transaction() as db:
        users.set_password(db, db.get_one(Account, account.id), new_password)
        return create_session(db, context.settings, account)


def _authenticate_account(context: AppContext, name: str, password: str, address: str) -> Account | None:
    name = users.normalize_account_name(name).casefold()
    with context.database.open_transaction() as db:
        _record_sign_in_attempt(db, context.settings, name, address)
        account = users.find_account(db, name)
    with _password_hash_lock:
        if account and account.password_hash and not account.disabled:
            is_valid = users.get_password_hasher().verify(password, account.password_hash)
        else:
            # Hash anyway, so that response time does not distinguish an unknown name from a wrong password.
            users.get_password_hasher().hash(password)
            is_valid = False
    if not (account and is_valid):
        return None
    with context.database.open_transaction() as db:
        db.execute(delete(SignInAttempt).where(SignInAttempt.name == name, SignInAttempt.address == address))
    return account


def create_session(db: Session, settings: Settings, account: Account) -> str:
    db.execute(delete(BrowserSession).where(BrowserSession.expires_at < get_utc_now()))
    token = generate_token()
    expires_at = get_utc_now() + timedelta(days=settings.session_days)
    db.add(BrowserSession(digest=hash_token(token), account_id=account.id, expires_at=expires_at))
    return token


def delete_session(db: Session, token: str) -> None:
    db.execute(delete(BrowserSession).where(BrowserSession.digest == hash_token(token)))


def find_account_by_session(db: Session, token: str) -> Account | None:
    return db.scalar(
        select(Account)
        .join(BrowserSession)
        .where(
            BrowserSession.digest == hash_token(token),
            BrowserSession.expires_at > get_utc_now(),
            ~Account.disabled,
        )
    )


def compute_csrf_token(token: str) -> str:
    """Derive the CSRF token that a page must send with each unsafe request from the session `token`.

    A cross-site page can neither read nor compute it.
    """
    return hash_token(f"csrf:{token}")


def _record_sign_in_attempt(db: Session, settings: Settings, name: str, address: str) -> None:
    db.execute(
        delete(SignInAttempt).where(
            SignInAttempt.created_at < get_utc_now() - timedelta(minutes=LOCKOUT_MINUTES)
        )
    )
    recent_attempts = db.scalars(
        select(SignInAttempt).where((SignInAttempt.name == name) | (SignInAttempt.address == address))
    ).all()
    pair_attempt_count = sum(
        attempt.name == name and attempt.address == address for attempt in recent_attempts
    )
    if (
        pair_attempt_count >= settings.max_failed_sign_ins
        or len(recent_attempts) >= settings.max_failed_sign_ins * AGGREGATE_LIMIT_FACTOR
    ):
        raise TooManyAttemptsError(
            "sign_in_locked_out", t"Too many failed sign-ins. Try again in {LOCKOUT_MINUTES} minutes."
        )
    db.add(SignInAttempt(name=name, address=address))
