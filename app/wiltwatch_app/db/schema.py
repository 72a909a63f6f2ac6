"""Migrating a database to the current schema."""

from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, func, select

from wiltwatch_app.core.errors import UnavailableError
from wiltwatch_app.db.database import Database

MIGRATION_LOCK_ID = 0x77696C74


def build_alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("wiltwatch_migrations")).replace("%", "%%"))
    return config


def migrate_database(database: Database) -> None:
    """Upgrade `database` to the latest revision. Concurrent calls from several processes are serialized."""
    with database.open_transaction() as db:
        if not database.is_sqlite:
            db.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
        upgrade_schema(db.connection())


def upgrade_schema(connection: Connection, revision: str = "head") -> None:
    try:
        command.upgrade(build_alembic_config(connection), revision)
    except CommandError as error:
        raise UnavailableError(
            f"The database was written by a newer version of Wiltwatch. Install that version. ({error})"
        ) from None
