"""Fixtures that all tests share: a migrated database, the app, and a client for each role."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text
from sqlalchemy.orm import Session

from testing.deployment import Deployment
from testing.services import MissingProgramError, Postgres, Redis, find_program
from tests.row_factories import RowFactory
from tests.synthetic_images import RedPatchModel
from wiltwatch.factory import create_app
from wiltwatch_app.accounts import keys
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.roles import Role
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.base import Base
from wiltwatch_app.db.database import Database
from wiltwatch_app.db.schema import migrate_database
from wiltwatch_worker.handlers import HANDLERS
from wiltwatch_worker.runner import Runner

# These take half a minute or more each. They start first, so that no pytest-xdist process ends on one alone.
SLOWEST_TEST_FILES = {
    "tests/app/api/test_conformance.py",
    "tests/app/trees/test_accuracy.py",
    "tests/deploy/test_compose.py",
    "tests/models/networks/test_architectures.py",
    "tests/models/test_starter.py",
    "tests/models/training/test_averaging.py",
    "tests/models/training/test_paper_training.py",
    "tests/models/training/test_train_command.py",
    "tests/models/training/test_tuning.py",
    "tests/web/test_pages.py",
    "tests/web/test_training.py",
    "tests/wiltwatch/test_faults.py",
    "tests/worker/test_embedded.py",
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.nodeid.partition("::")[0] not in SLOWEST_TEST_FILES)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases"):
        metafunc.parametrize("context", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="session")
def real_data_directory():
    if not (configured_path := os.environ.get("WILTWATCH_TEST_DATA")):
        pytest.skip("WILTWATCH_TEST_DATA is not set to the directory of the public datasets")
    data_directory = Path(configured_path).resolve()
    if not data_directory.is_dir():
        pytest.skip(f"WILTWATCH_TEST_DATA is {data_directory}, which is not a directory")
    return data_directory


@pytest.fixture(scope="session")
def migrated_data_directory(tmp_path_factory):
    context = AppContext(Settings(data_dir=tmp_path_factory.mktemp("empty"), database_url=None))
    migrate_database(context.database)
    context.database.engine.dispose()
    return context.settings.data_dir


@pytest.fixture(scope="session")
def migrated_postgres(postgres, tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("unused"), database_url=postgres.create_database())
    database = Database(settings)
    migrate_database(database)
    yield settings.database_url, database
    database.engine.dispose()


@pytest.fixture
def empty_postgres(migrated_postgres):
    """The URL of the session's PostgreSQL database, with all rows deleted and all sequences reset.

    Emptying it takes a tenth of the time of creating and migrating a new database.
    """
    url, database = migrated_postgres
    with database.open_transaction() as db:
        db.execute(text("SET LOCAL session_replication_role = replica"))
        for table in Base.metadata.tables.values():
            db.execute(table.delete())
        db.execute(text("SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S'"))
    return url


@pytest.fixture
def context(request, tmp_path, migrated_data_directory):
    """An `AppContext` on SQLite. A test marked `both_databases` also runs on PostgreSQL."""
    data_dir = shutil.copytree(migrated_data_directory, tmp_path / "data")
    on_postgres = getattr(request, "param", None) == "postgresql"
    url = request.getfixturevalue("empty_postgres") if on_postgres else None
    context = AppContext(Settings(data_dir=data_dir, database_url=url, broker_url=None))
    yield context
    context.database.engine.dispose()


@pytest.fixture
def db(context):
    """A database session. Commit before a request or a task, and again afterwards to read its changes."""
    with Session(context.database.engine) as session:
        yield session


@pytest.fixture
def row_factory(db):
    return RowFactory(db)


@pytest.fixture
def run_tasks(context):
    """A function that runs every due task in the test process."""

    def run_due_tasks(handlers=HANDLERS):
        runner = Runner(context, handlers)
        while runner.run_next_task():
            pass

    return run_due_tasks


@pytest.fixture
def app(context):
    return create_app(context)


@pytest.fixture
def anonymous_client(app):
    with TestClient(app) as client:
        yield client


@pytest.fixture
def create_role_client(context, app, anonymous_client):
    """A function that creates an API key for `role` and returns a client authenticated with it."""
    with ExitStack() as stack:

        def create_client(role, name=None):
            with context.database.open_transaction() as db:
                _, secret = keys.create_api_key(db, name or role, Role(role))
            client = TestClient(app, headers={"Authorization": f"Bearer {secret}"})
            # One event loop for all clients, as in a real server.
            client.portal = anonymous_client.portal
            stack.callback(client.close)
            return client

        yield create_client


@pytest.fixture
def station_client(create_role_client):
    return create_role_client("station")


@pytest.fixture
def reviewer_client(create_role_client):
    return create_role_client("reviewer")


@pytest.fixture
def admin_client(create_role_client):
    return create_role_client("admin")


def _call_or_skip(factory):
    """Return `factory()`, or skip the test if it raises `MissingProgramError`."""
    try:
        return factory()
    except MissingProgramError as error:
        if os.environ.get("WILTWATCH_TEST_REQUIRE_PROGRAMS") == "1":
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def require_program():
    """A function that returns a program's path, or skips the test if the program is not installed.

    With WILTWATCH_TEST_REQUIRE_PROGRAMS=1 the test fails instead.
    """
    return lambda name, package: _call_or_skip(lambda: find_program(name, package))


@pytest.fixture(scope="session")
def postgres():
    with _call_or_skip(Postgres) as server:
        yield server


@pytest.fixture
def redis():
    with _call_or_skip(Redis) as server:
        yield server


@pytest.fixture(scope="session")
def default_server(tmp_path_factory):
    """A running server with default settings. It is session-scoped, so each test needs a separate survey."""
    with Deployment(tmp_path_factory.mktemp("default")) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def scaled_server(tmp_path_factory, postgres):
    """A session-scoped server with PostgreSQL, Redis and one Celery worker."""
    with _call_or_skip(Redis) as broker:
        urls = {"database_url": postgres.create_database(), "broker_url": broker.url}
        with Deployment(tmp_path_factory.mktemp("scaled"), workers=1, **urls) as deployment:
            yield deployment


@pytest.fixture(params=["default", "scaled"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def red_patch_model(monkeypatch):
    """A `RedPatchModel` that replaces the configured model in tasks run by `run_tasks`."""
    model = RedPatchModel()
    monkeypatch.setattr("wiltwatch_worker.handlers.images.get_cached_model", lambda model_directory: model)
    return model
