"""Data written by each released version must load without loss in the current version."""

import json
import shutil
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from fastapi.testclient import TestClient

from tests import seed_data
from tests.frozen.freeze import count_table_rows, get_schema_revision
from wiltwatch.factory import create_app
from wiltwatch_app.accounts import sessions
from wiltwatch_app.backups.restore import restore_backup
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.base import Base
from wiltwatch_app.db.schema import migrate_database

FROZEN_ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))


def find_lost_values(expected, actual, key_path=""):
    """Return a message for each value of `expected` that `actual` lacks or changes. New keys are ignored."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return [
            difference
            for key in expected
            for difference in find_lost_values(expected[key], actual.get(key), f"{key_path} {key}")
        ]
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [
            difference
            for expected_item, actual_item in zip(expected, actual, strict=True)
            for difference in find_lost_values(expected_item, actual_item, key_path)
        ]
    is_equal = (
        actual == pytest.approx(expected, rel=1e-9) if isinstance(expected, float) else actual == expected
    )
    return [] if is_equal else [f"{key_path}: {expected!r} became {actual!r}"]


@pytest.fixture(params=FROZEN_ARCHIVES, ids=lambda path: path.stem)
def frozen_directory(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "frozen")
    return tmp_path / "frozen"


def load_expected_values(frozen_directory):
    """Return the archive's expected values, with null for the crown areas that rest on an assumed GSD."""
    content = (frozen_directory / "expected.json").read_text()
    images = json.loads(content)["answers"]["/jobs/1"]["images"]
    [image] = [image for image in images if image["gsd_source"] == "assumed"]

    def clear_assumed_area(item):
        is_assumed = item.get("image_id") == image["id"] or item.get("image_name") == image["name"]
        return item | {"crown_area_m2": None} if is_assumed and "crown_area_m2" in item else item

    return json.loads(content, object_hook=clear_assumed_area)


def assert_data_intact(context, frozen_directory):
    expected = load_expected_values(frozen_directory)
    with context.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
    assert find_lost_values(expected["rows"], count_table_rows(context)) == []
    with TestClient(
        create_app(context), headers={"Authorization": f"Bearer {expected['key']}"}
    ) as admin_client:
        assert find_lost_values(expected["answers"], seed_data.collect_api_responses(admin_client)) == []
        assert admin_client.post("/trees/1/verdicts", json={"decision": "confirmed"}).status_code == 201
    assert sessions.create_session_from_password(context, "Mei", seed_data.PASSWORD, "test")


def test_current_schema_revision_has_frozen_archive(context):
    assert get_schema_revision(context) in [path.stem for path in FROZEN_ARCHIVES], (
        "Run: python -m tests.frozen.freeze"
    )


def test_migrate_preserves_frozen_data(frozen_directory):
    context = AppContext(Settings(data_dir=frozen_directory / "data", database_url=None))
    migrate_database(context.database)
    assert_data_intact(context, frozen_directory)


@pytest.mark.parametrize("context", ["postgresql"], indirect=True)
def test_restore_into_postgresql_preserves_frozen_data(context, frozen_directory):
    assert restore_backup(context, frozen_directory / "data").error_messages == []
    assert_data_intact(context, frozen_directory)
