"""The lease protocol of tasks and trainings: a token and an expiry time on the row, and an attempt count.

Callers lock the rows first: a task through its survey, and a training directly.
"""

import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.db.models import Training
from wiltwatch_app.db.tasks import Task

type LeasedRow = Task | Training


def grant_lease(context: AppContext, db: Session, rows: Sequence[LeasedRow]) -> None:
    """Mark `rows` as running under one new lease. A single row consumes an attempt, and a batch does not."""
    lease, expires_at = uuid.uuid4().hex, _compute_lease_expiry(context, db)
    for row in rows:
        row.status, row.lease, row.lease_until = Status.RUNNING, lease, expires_at
    if len(rows) == 1:
        rows[0].attempts += 1


def renew_lease(context: AppContext, db: Session, claimed_rows: Sequence[LeasedRow]) -> None:
    """Extend the lease of those `claimed_rows` that still have it. This needs no lock."""
    table, lease = type(claimed_rows[0]), claimed_rows[0].lease
    leased_ids = select(table.id).where(table.id.in_([row.id for row in claimed_rows]), table.lease == lease)
    # Skip locked rows: blocking on some rows of a batch while holding others could deadlock.
    row_ids = db.scalars(leased_ids.with_for_update(skip_locked=True)).all()
    db.execute(
        update(table).where(table.id.in_(row_ids)).values(lease_until=_compute_lease_expiry(context, db))
    )


def clear_lease(row: LeasedRow, status: Status) -> None:
    row.status, row.lease, row.lease_until = status, None, None


def decrement_attempts(row: LeasedRow) -> None:
    """Undo the attempt of a row that was interrupted by a shutdown or an outage."""
    row.attempts = max(row.attempts - 1, 0)


def has_attempts_left(context: AppContext, row: LeasedRow) -> bool:
    return row.attempts < context.settings.max_attempts


def build_expired_clause(context: AppContext, db: Session, table: type[LeasedRow]) -> ColumnElement[bool]:
    return table.lease_until < _get_database_time(context, db)


def _get_database_time(context: AppContext, db: Session) -> datetime:
    """Return the database server's time. Leases use it to avoid clock skew between hosts."""
    if context.database.is_sqlite:
        return get_utc_now()
    database_time: datetime = db.scalars(select(func.clock_timestamp())).one()
    return database_time


def _compute_lease_expiry(context: AppContext, db: Session) -> datetime:
    return _get_database_time(context, db) + timedelta(seconds=context.settings.lease_s)
