"""Restoring a backup into an empty database and data directory."""

import sqlite3
from pathlib import Path

from sqlalchemy import Connection, delete
from sqlalchemy.exc import DatabaseError

from wiltwatch_app.backups import snapshots
from wiltwatch_app.backups.files import CopyResult, copy_files, translate_write_errors
from wiltwatch_app.backups.tables import copy_rows, list_nonempty_tables
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError, InvalidInputError
from wiltwatch_app.db.accounts import SetupLink
from wiltwatch_app.db.database import SQLITE_FILE
from wiltwatch_app.db.schema import migrate_database

EMPTY_TARGET_REMEDY = (
    "Set WILTWATCH_DATA_DIR, and WILTWATCH_DATABASE_URL if you use it, to new and empty ones."
)


def restore_backup(context: AppContext, backup_directory: Path) -> CopyResult:
    """Restore from `backup_directory`, which is not modified.

    Rows are inserted last and in one transaction, so an interrupted restore can be rerun.
    """
    data_dir = context.settings.data_dir
    if not (backup_directory / SQLITE_FILE).is_file():
        raise InvalidInputError(
            f"{backup_directory} has no {SQLITE_FILE}, so it is not a backup, or is unfinished."
        )
    with context.database.engine.connect() as target:
        _require_empty_database(target)
    # Derived files are keyed by image id, so those of another database would show the wrong trees.
    if backup_directory.resolve() != data_dir and any(context.storage.derived_directory.iterdir()):
        raise ConflictError(f"{data_dir} holds the files of other data. {EMPTY_TARGET_REMEDY}")

    with translate_write_errors(data_dir), context.storage.create_staging_directory() as staging_directory:
        snapshot_path = staging_directory / SQLITE_FILE
        _copy_and_migrate_snapshot(backup_directory / SQLITE_FILE, snapshot_path)
        with snapshots.open_snapshot(snapshot_path) as database, database.engine.connect() as source:
            copy_result = copy_files(
                snapshots.list_referenced_files(snapshot_path), backup_directory, data_dir
            )
            with context.database.open_transaction() as db:
                _require_empty_database(db.connection())
                copy_rows(source, db.connection())
                # A setup link printed by the empty server must not create an admin in the restored database.
                db.execute(delete(SetupLink))
    return copy_result


def _require_empty_database(target: Connection) -> None:
    if nonempty_tables := list_nonempty_tables(target):
        raise ConflictError(
            f"The database already holds data ({', '.join(nonempty_tables[:3])}), and a restore overwrites "
            "nothing. " + EMPTY_TARGET_REMEDY
        )


def _copy_and_migrate_snapshot(source_path: Path, target_path: Path) -> None:
    try:
        snapshots.copy_sqlite_database(source_path, target_path)
        with snapshots.open_snapshot(target_path) as database:
            with database.engine.connect() as connection:
                if connection.exec_driver_sql(
                    "PRAGMA quick_check"
                ).scalar() != "ok" or not list_nonempty_tables(connection):
                    raise InvalidInputError(f"{source_path} is damaged or empty. Use an earlier backup.")
            migrate_database(database)
    except (sqlite3.DatabaseError, DatabaseError) as error:
        raise InvalidInputError(f"{source_path} cannot be read: {getattr(error, 'orig', error)}.") from None
