"""Distinguishing transient database errors (unavailable or full) from permanent statement errors."""

from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

_SQLITE_OUTAGE_CODES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_FULL")
# SQLSTATE classes: connection exception, deadlock, insufficient resources, shutdown.
_POSTGRES_OUTAGE_CLASSES = ("08", "40", "53", "57")


def is_database_outage(error: Exception) -> bool:
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    # An error with no code never reached the database.
    code = _get_error_code(error)
    return code is None or code.startswith(_SQLITE_OUTAGE_CODES + _POSTGRES_OUTAGE_CLASSES)


def is_database_full(error: Exception) -> bool:
    return isinstance(error, DBAPIError) and _get_error_code(error) in ("SQLITE_FULL", "53100")


def _get_error_code(error: DBAPIError) -> str | None:
    return getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", None)
