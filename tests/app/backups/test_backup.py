import errno
import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from testing.deployment import ROOT, submit_job
from tests import seed_data
from wiltwatch.factory import create_app
from wiltwatch_app.accounts import setup
from wiltwatch_app.backups import snapshots, tables
from wiltwatch_app.backups.backup import create_backup
from wiltwatch_app.backups.restore import restore_backup
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError, InvalidInputError, UnavailableError
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.base import Base
from wiltwatch_app.db.schema import migrate_database


@pytest.fixture
def context_factory(tmp_path):
    created_contexts = []

    def create_context(database_url=None, data_dir=None):
        directory = data_dir or tmp_path / f"new-{len(created_contexts)}"
        created_contexts.append(
            context := AppContext(Settings(data_dir=directory, database_url=database_url))
        )
        migrate_database(context.database)
        return context

    yield create_context
    for context in created_contexts:
        context.database.engine.dispose()


@pytest.fixture
def job(admin_client):
    return submit_job(admin_client, [("a.jpg", b"first"), ("b.jpg", b"second")])


def dump_all_rows(context):
    with context.database.open_read_session() as db:
        named_tables = Base.metadata.tables.items()
        return {
            name: db.execute(select(table).order_by(*table.primary_key)).all() for name, table in named_tables
        }


def read_originals(data_directory):
    return sorted(path.read_bytes() for path in data_directory.glob("originals/*/*"))


def test_backup_round_trips_between_sqlite_and_postgresql(
    context, admin_client, run_tasks, context_factory, postgres, tmp_path, monkeypatch
):
    monkeypatch.setattr(tables, "BATCH_ROW_COUNT", 2)
    seed_data.seed_database(admin_client, run_tasks, tmp_path)
    deleted_job = submit_job(admin_client, [("deleted.jpg", b"mistake")])
    admin_client.delete(f"/jobs/{deleted_job['id']}").raise_for_status()
    # The webhook's primary key has no sequence. No task runs after this, so no message is delivered.
    admin_client.put("/webhook", json={"url": f"{admin_client.base_url}/hook"}).raise_for_status()
    expected_responses, expected_rows = seed_data.collect_api_responses(admin_client), dump_all_rows(context)
    assert any(tree.merged_into_id for tree in expected_rows["trees"])

    source, last_id = context, deleted_job["id"]
    non_utc_database_url = f"{postgres.create_database()}?options=-ctimezone=Asia/Shanghai"
    for index, target in enumerate([context_factory(non_utc_database_url), context_factory()]):
        assert create_backup(source, backup_directory := tmp_path / f"backup-{index}").error_messages == []
        assert restore_backup(target, backup_directory).error_messages == []
        assert dump_all_rows(target) == expected_rows
        assert read_originals(target.settings.data_dir) == read_originals(context.settings.data_dir)
        with TestClient(create_app(target), headers=admin_client.headers) as restored_client:
            assert seed_data.collect_api_responses(restored_client) == expected_responses
            new_job = submit_job(restored_client, [("new.jpg", b"new")])
            assert new_job["id"] == last_id + 1
            restored_client.delete(f"/jobs/{new_job['id']}").raise_for_status()
        source, last_id = target, new_job["id"]


def test_restore_backup_migrates_data_directory_to_postgresql_in_place(
    context, job, context_factory, postgres
):
    target = context_factory(postgres.create_database(), context.settings.data_dir)
    context.storage.get_derived_directory(1).mkdir()
    with target.database.open_transaction() as db:
        setup.create_setup_token(db)
    assert restore_backup(target, context.settings.data_dir).file_count == 2
    assert dump_all_rows(target) == dump_all_rows(context)


@pytest.mark.parametrize("context", ["postgresql"], indirect=True)
def test_create_backup_excludes_job_submitted_during_snapshot(
    context, admin_client, job, context_factory, tmp_path, monkeypatch
):
    expected_rows, copy_id_sequence = dump_all_rows(context), tables._copy_id_sequence

    def copy_sequence_and_submit_job(source, target, table):
        copy_id_sequence(source, target, table)
        if table.name == "jobs":
            submit_job(admin_client, [("late.jpg", b"late")])

    with monkeypatch.context() as patch:
        patch.setattr(tables, "_copy_id_sequence", copy_sequence_and_submit_job)
        create_backup(context, tmp_path / "backup")
    restore_backup(target := context_factory(), tmp_path / "backup")
    assert dump_all_rows(target) == expected_rows != dump_all_rows(context)


def test_create_backup_has_no_dangling_rows_after_concurrent_job_deletion(
    context, admin_client, job, tmp_path, monkeypatch
):
    submit_job(admin_client, [("kept.jpg", b"kept")])
    create_snapshot = snapshots.create_snapshot
    monkeypatch.setattr(
        snapshots,
        "create_snapshot",
        lambda *args: (create_snapshot(*args), admin_client.delete(f"/jobs/{job['id']}")),
    )
    assert create_backup(context, tmp_path / "backup").error_messages == []
    assert list(snapshots.list_referenced_files(tmp_path / "backup/wiltwatch.db").values()) == ["kept.jpg"]


def test_create_backup_reports_corrupt_original_and_copies_other_files(
    context, job, context_factory, tmp_path
):
    context.storage.get_original_path(job["images"][0]["sha256"]).write_bytes(b"rot")
    (error_message,) = create_backup(context, tmp_path / "backup").error_messages
    assert error_message.startswith("a.jpg") and "damaged" in error_message
    (error_message,) = restore_backup(target := context_factory(), tmp_path / "backup").error_messages
    assert error_message.startswith("a.jpg") and "cannot be read" in error_message
    assert (dump_all_rows(target), read_originals(target.settings.data_dir)) == (
        dump_all_rows(context),
        [b"second"],
    )


def test_interrupted_backup_is_resumable_but_not_restorable(
    context, job, context_factory, tmp_path, monkeypatch
):
    def raise_enospc(_path):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="No space left"):
        patch.setattr("wiltwatch_models.core.atomic_write.fsync_file", raise_enospc)
        create_backup(context, tmp_path / "backup")
    with pytest.raises(InvalidInputError, match="unfinished"):
        restore_backup(context_factory(), tmp_path / "backup")
    create_backup(context, tmp_path / "backup")
    assert sorted(path.name for path in (tmp_path / "backup").iterdir()) == ["originals", "wiltwatch.db"]
    assert read_originals(tmp_path / "backup") == [b"first", b"second"]


def test_create_backup_hard_links_files_of_previous_backup(context, admin_client, job, tmp_path):
    create_backup(context, tmp_path / "monday")
    submit_job(admin_client, [("c.jpg", b"third")])
    create_backup(context, tmp_path / "tuesday", previous_backup=tmp_path / "monday")
    link_counts = {path.read_bytes(): path.stat().st_nlink for path in tmp_path.glob("tuesday/originals/*/*")}
    assert link_counts == {b"first": 2, b"second": 2, b"third": 1}


def test_backup_and_restore_reject_nonempty_target(context, job, context_factory, tmp_path):
    create_backup(context, tmp_path / "backup")
    with pytest.raises(ConflictError, match="not empty"):
        create_backup(context, tmp_path / "backup")
    with pytest.raises(ConflictError, match="already holds data"):
        restore_backup(context, tmp_path / "backup")
    (nonempty_context := context_factory()).storage.get_derived_directory(1).mkdir()
    with pytest.raises(ConflictError, match="files of other data"):
        restore_backup(nonempty_context, tmp_path / "backup")


def test_restore_backup_rejects_newer_schema_and_corrupt_database(context, job, context_factory, tmp_path):
    create_backup(context, backup_directory := tmp_path / "backup")
    with closing(sqlite3.connect(backup_directory / "wiltwatch.db", isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UnavailableError, match="newer version"):
        restore_backup(context_factory(), backup_directory)
    os.truncate(backup_directory / "wiltwatch.db", 20_000)
    with pytest.raises(InvalidInputError, match="cannot be read"):
        restore_backup(context_factory(), backup_directory)


def test_backup_and_restore_commands_round_trip(context, job, context_factory, tmp_path):
    def run_command(data_dir, subcommand):
        settings = {"WILTWATCH_DATA_DIR": str(data_dir), "WILTWATCH_DATABASE_URL": ""}
        command = [sys.executable, "-m", "wiltwatch", subcommand, tmp_path / "backup"]
        return subprocess.run(command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True)

    assert "no data in" in run_command(tmp_path / "mistyped", "backup").stderr
    assert "2 files" in run_command(context.settings.data_dir, "backup").stdout
    assert run_command(tmp_path / "restored", "restore").returncode == 0
    assert dump_all_rows(context_factory(data_dir=tmp_path / "restored")) == dump_all_rows(context)


@pytest.mark.parametrize("damaged_content", [b"fir", b"f1rst"])
def test_create_backup_copies_file_that_is_damaged_in_previous_backup(
    context, job, tmp_path, damaged_content
):
    create_backup(context, tmp_path / "monday")
    sha256 = job["images"][0]["sha256"]
    next(tmp_path.glob(f"monday/originals/*/{sha256}")).write_bytes(damaged_content)
    assert create_backup(context, tmp_path / "tuesday", tmp_path / "monday").error_messages == []
    assert read_originals(tmp_path / "tuesday") == [b"first", b"second"]

    context.storage.get_original_path(sha256).unlink()
    [error_message] = create_backup(context, tmp_path / "wednesday", tmp_path / "monday").error_messages
    assert error_message.startswith("a.jpg")


def test_restore_backup_replaces_damaged_file_in_target(context, job, context_factory, tmp_path):
    create_backup(context, tmp_path / "backup")
    original_path = (target := context_factory()).storage.get_original_path(job["images"][0]["sha256"])
    original_path.parent.mkdir()
    original_path.write_bytes(b"fir")
    original_path.with_suffix(".partial").write_bytes(b"fi")
    assert restore_backup(target, tmp_path / "backup").error_messages == []
    assert read_originals(target.settings.data_dir) == [b"first", b"second"]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
@pytest.mark.parametrize(("mode", "expected_mode"), [(0o755, 0o700), (0o1777, 0o1777)], ids=["own", "shared"])
def test_existing_data_and_backup_directories_become_private(
    context, job, context_factory, tmp_path, mode, expected_mode
):
    data_directory, backup_directory = tmp_path / "restored", tmp_path / "backup"
    for directory in (data_directory, backup_directory):
        directory.mkdir()
        directory.chmod(mode)
    create_backup(context, backup_directory)
    restore_backup(context_factory(data_dir=data_directory), backup_directory)
    for directory in (data_directory, backup_directory):
        assert stat.S_IMODE(directory.stat().st_mode) == expected_mode
        assert [path.name for path in directory.iterdir() if path.stat().st_mode & 0o077] == []
