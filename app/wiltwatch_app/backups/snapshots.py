"""Point-in-time snapshots of a database, each in a single SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from alembic.runtime.migration import MigrationContext

from wiltwatch_app.backups.files import StoredFile
from wiltwatch_app.backups.tables import copy_rows
from wiltwatch_app.core.errors import NotFoundError
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.database import Database
from wiltwatch_app.db.schema import upgrade_schema
from wiltwatch_app.storage import build_model_path, build_original_path

# For each table that references originals, the SQL expression for a file's display name.
_NAME_SQL = {
    "job_files": "name",
    "images": "name",
    "elevation_files": "name",
    "field_photos": "'field photo ' || id",
}


@contextmanager
def open_snapshot(path: Path) -> Iterator[Database]:
    """Open the snapshot at `path`, whose file name must be `SQLITE_FILE`."""
    database = Database(Settings(data_dir=path.parent, database_url=None))
    try:
        yield database
    finally:
        database.engine.dispose()


def create_snapshot(database: Database, path: Path) -> None:
    """Write a snapshot of `database` to `path`.

    The schema revision is preserved, so that a backup made before an upgrade works with the old version.
    """
    with database.engine.connect() as source:
        if not database.is_sqlite:
            source.execution_options(isolation_level="REPEATABLE READ")
        revision = MigrationContext.configure(source).get_current_revision()
        if revision is None:
            raise NotFoundError(
                "There is no data to back up. Give the same WILTWATCH_* settings as the server has."
            )
        if database.is_sqlite:
            copy_sqlite_database(Path(str(database.engine.url.database)), path)
        else:
            with open_snapshot(path) as target, target.open_transaction() as db:
                upgrade_schema(db.connection(), revision)
                copy_rows(source, db.connection())
    # In WAL mode it could not be opened from a read-only disk.
    with closing(sqlite3.connect(path)) as snapshot:
        snapshot.execute("PRAGMA journal_mode=DELETE")


def copy_sqlite_database(source: Path, target: Path) -> None:
    """Copy with SQLite's online backup API, which unlike a file copy is consistent under writes."""
    with (
        closing(
            sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True, timeout=120)
        ) as source_connection,
        closing(sqlite3.connect(target)) as target_connection,
    ):
        source_connection.backup(target_connection)


def list_referenced_files(path: Path) -> dict[StoredFile, str]:
    """Return each file that the snapshot at `path` references, mapped to its display name."""
    with closing(sqlite3.connect(path)) as snapshot:
        # A snapshot of an earlier schema revision lacks some of the tables.
        tables = {name for (name,) in snapshot.execute("SELECT name FROM sqlite_master")}
        queries = [
            f"SELECT sha256, {name} FROM {table}" for table, name in _NAME_SQL.items() if table in tables
        ]
        originals = snapshot.execute(" UNION ".join(queries))
        display_names = {
            StoredFile(build_original_path(Path(), sha256), sha256): name for sha256, name in originals
        }
        for version, name, sha256 in snapshot.execute(
            "SELECT version, key, value FROM models, json_each(files)"
        ):
            display_names[StoredFile(build_model_path(Path(), version) / name, sha256)] = (
                f"{name} of model {version}"
            )
    return display_names
