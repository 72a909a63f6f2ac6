"""Archive a seeded database and data directory in the current format: python -m tests.frozen.freeze

Run it whenever a migration is added. Never change or remove the archive of a released format.
"""

import json
import shutil
import tempfile
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from fastapi.testclient import TestClient
from sqlalchemy import delete, func, select, update

from tests import seed_data
from wiltwatch.factory import create_app
from wiltwatch_app.accounts import keys
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.roles import Role
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.base import Base
from wiltwatch_app.db.schema import migrate_database
from wiltwatch_app.db.tasks import Task, Worker
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner


def count_table_rows(context):
    with context.database.open_read_session() as db:
        tables = Base.metadata.tables.items()
        return {name: db.scalar(select(func.count()).select_from(table)) for name, table in tables}


def get_schema_revision(context):
    with context.database.engine.connect() as connection:
        return MigrationContext.configure(connection).get_current_revision()


def write_frozen_archive(temporary_directory):
    frozen_directory = temporary_directory / "frozen"
    context = AppContext(
        Settings(data_dir=frozen_directory / "data", database_url=None, broker_url=None, model_dir=None)
    )
    migrate_database(context.database)
    with context.database.open_transaction() as db:
        _, key = keys.create_api_key(db, "admin", Role.ADMIN)

    def run_tasks():
        runner = Runner(context, HANDLERS)
        while runner.run_next_task():
            pass

    with TestClient(create_app(context), headers={"Authorization": f"Bearer {key}"}) as admin_client:
        seed_data.seed_database(admin_client, run_tasks, temporary_directory)
        responses = seed_data.collect_api_responses(admin_client)
    with context.database.open_transaction() as db:
        # Worker names contain the hostname.
        db.execute(delete(Worker))
        db.execute(update(Task).values(worker=None))
    expected = {"key": key, "rows": count_table_rows(context), "answers": responses}
    (frozen_directory / "expected.json").write_text(json.dumps(expected, indent=1))
    archive_stem = Path(__file__).with_name(get_schema_revision(context))
    context.database.engine.dispose()
    return shutil.make_archive(str(archive_stem), "zip", frozen_directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        print(write_frozen_archive(Path(work_directory)))
