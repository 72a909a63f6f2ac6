"""Engines and transactions, for SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import from_json, to_json
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import InvalidInputError, make_not_found_error
from wiltwatch_app.core.permissions import restrict_to_owner
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.base import Base

# The `Session.info` key for the number of tasks that the transaction has made due.
DUE_TASK_COUNT_KEY = "tasks_due"
MAX_POSTGRES_CONNECTIONS = 30
# Execution options for an UPDATE or DELETE with a long id list. By default the session evaluates the list
# against each loaded row.
SYNCHRONIZE_BY_FETCH = {"synchronize_session": "fetch"}
SQLITE_FILE = "wiltwatch.db"


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _build_database_url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _create_sqlite_engine(url) if self.is_sqlite else _create_postgres_engine(url, settings)
        self._write_engine = self.engine.execution_options(writes=True)
        # Called after a commit with the number of tasks that it made due. Set when the application is
        # assembled.
        self.notify: Callable[[int], None] = lambda task_count: None

    def open_read_session(self) -> Session:
        """Return a session that never commits and, on SQLite, never blocks on a writer. Use it in `with`."""
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def open_transaction(self) -> Iterator[Session]:
        """Yield a session that commits at the end of the block. On SQLite it holds the write lock."""
        with Session(self._write_engine, expire_on_commit=False) as db:
            yield db
            db.commit()
            if task_count := db.info.get(DUE_TASK_COUNT_KEY):
                self.notify(task_count)


def get_row[Row: Base](db: Session, table: type[Row], row_id: int) -> Row:
    row = db.get(table, row_id)
    if row is None:
        raise make_not_found_error(table.__name__.lower(), row_id)
    return row


def _build_database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE))
    invalid_url_error = InvalidInputError(
        "WILTWATCH_DATABASE_URL must look like postgresql://user:password@host/database or sqlite:///file."
    )
    try:
        url = make_url(settings.database_url)
    except ArgumentError, ValueError:
        raise invalid_url_error from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise invalid_url_error
    return url


def _serialize_json(value: object) -> str:
    return to_json(value).decode()


def _create_postgres_engine(url: URL, settings: Settings) -> Engine:
    engine = create_engine(
        url,
        # Parameters would otherwise be logged with an error, and some are secrets.
        hide_parameters=True,
        json_serializer=_serialize_json,
        json_deserializer=from_json,
        pool_pre_ping=True,
        pool_size=10,
        max_overflow=MAX_POSTGRES_CONNECTIONS - 10,
        pool_timeout=60,
        connect_args={"connect_timeout": 10},
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: DBAPIConnection, _record: object) -> None:
        # JIT compilation takes longer than any of this application's queries takes to run.
        connection.cursor().execute("SET jit = off")
        connection.commit()

    # A process that is suspended or disconnected during a write would otherwise hold its locks indefinitely.
    timeout_statement = f"SET LOCAL idle_in_transaction_session_timeout = {round(settings.lease_s * 4000)}"

    @event.listens_for(engine, "begin")
    def set_idle_timeout(connection: Connection) -> None:
        if connection.get_execution_options().get("writes"):
            connection.exec_driver_sql(timeout_statement)

    return engine


def _create_sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        hide_parameters=True,
        json_serializer=_serialize_json,
        json_deserializer=from_json,
        pool_size=10,
        max_overflow=-1,
        connect_args={"timeout": 120},
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _record: object) -> None:
        # SQLite gives its WAL files the permissions of the database file.
        if url.database and Path(url.database).exists():
            restrict_to_owner(Path(url.database))
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        # A deferred transaction fails immediately on upgrading to a write if another has written since it
        # began.
        is_write = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")

    return engine
