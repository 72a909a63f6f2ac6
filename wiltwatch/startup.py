"""Loading of the settings and the application context, for commands that access the server's data."""

from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import InvalidInputError, NotFoundError, UnavailableError
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.database import SQLITE_FILE
from wiltwatch_app.db.schema import migrate_database

DATA_DIR_HINT = (
    "If the server keeps its data elsewhere, run this in its working directory or set WILTWATCH_DATA_DIR."
)


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        messages = (
            f"WILTWATCH_{str(detail['loc'][0]).upper()}: {detail['msg']}." for detail in error.errors()
        )
        raise InvalidInputError(" ".join(messages)) from None


def is_new_installation(settings: Settings) -> bool:
    """Return whether `database_url` is unset and `data_dir` contains no SQLite file.

    The default `data_dir` is relative, so this is also true when a command runs in the wrong directory.
    """
    return settings.database_url is None and not (settings.data_dir / SQLITE_FILE).exists()


def open_existing_context(upgrade: bool = True) -> AppContext:
    if is_new_installation(settings := read_settings()):
        raise NotFoundError(f"There is no data in {settings.data_dir}. {DATA_DIR_HINT}")
    return open_context(upgrade)


def open_context(upgrade: bool = True) -> AppContext:
    """Open the configured data directory and database. With `upgrade`, create or migrate the schema."""
    settings = read_settings()
    try:
        context = AppContext(settings)
        if upgrade:
            migrate_database(context.database)
        else:
            context.database.engine.connect().close()
    except OSError as error:
        raise UnavailableError(
            f"Cannot use {settings.data_dir} as the data directory: {error.strerror}. Set WILTWATCH_DATA_DIR."
        ) from None
    except OperationalError as error:
        raise UnavailableError(f"Cannot open the database: {error.orig}") from None
    return context
