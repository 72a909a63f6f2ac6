"""Creating a backup while the service is running."""

import shutil
from pathlib import Path

from sqlalchemy import select

from wiltwatch_app.backups import snapshots
from wiltwatch_app.backups.files import CopyResult, copy_files, translate_write_errors
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError, InvalidInputError
from wiltwatch_app.core.permissions import create_private_directory
from wiltwatch_app.db.database import SQLITE_FILE
from wiltwatch_app.db.models import StoredModel
from wiltwatch_app.db.originals import select_referenced_sha256s
from wiltwatch_models.core.atomic_write import fsync_directory, fsync_file

# The snapshot stays in this subdirectory until all files are copied, so only a complete backup has a
# top-level database.
TEMPORARY_DIRECTORY_NAME = "unfinished"


def create_backup(
    context: AppContext, backup_directory: Path, previous_backup: Path | None = None
) -> CopyResult:
    """Snapshot the database into `backup_directory`, then copy the files that the snapshot references.

    The files are immutable, so copying them after the snapshot is consistent. Files that are
    intact in `previous_backup` are hard-linked.
    """
    temporary_directory = backup_directory / TEMPORARY_DIRECTORY_NAME
    snapshot_path = temporary_directory / SQLITE_FILE
    with translate_write_errors(backup_directory):
        _validate_backup_paths(backup_directory, context.settings.data_dir, previous_backup)
        create_private_directory(backup_directory)
        temporary_directory.mkdir(exist_ok=True)
        while True:
            for stale_path in temporary_directory.iterdir():
                stale_path.unlink()
            # The snapshot contains password hashes and the webhook secret.
            snapshot_path.touch(mode=0o600)
            snapshots.create_snapshot(context.database, snapshot_path)
            copy_result = copy_files(
                snapshots.list_referenced_files(snapshot_path),
                context.settings.data_dir,
                backup_directory,
                previous_backup,
            )
            if not _has_concurrent_deletion(context, copy_result):
                break
        fsync_file(snapshot_path)
        snapshot_path.replace(backup_directory / SQLITE_FILE)
        shutil.rmtree(temporary_directory)
        fsync_directory(backup_directory)
    return copy_result


def _validate_backup_paths(backup_directory: Path, data_dir: Path, previous_backup: Path | None) -> None:
    if backup_directory.resolve().is_relative_to(data_dir):
        raise InvalidInputError(
            f"{backup_directory} is inside the data directory. Choose a path on another disk."
        )
    is_resumable = (backup_directory / TEMPORARY_DIRECTORY_NAME).is_dir() and not (
        backup_directory / SQLITE_FILE
    ).exists()
    if (
        not is_resumable
        and backup_directory.exists()
        and any(entry.name != "lost+found" for entry in backup_directory.iterdir())
    ):
        raise ConflictError(
            f"{backup_directory} is not empty, and a backup overwrites nothing. Choose a new directory."
        )
    if previous_backup and not (previous_backup / SQLITE_FILE).exists():
        raise InvalidInputError(
            f"{previous_backup} is not a complete backup, so nothing can be reused from it."
        )


def _has_concurrent_deletion(context: AppContext, copy_result: CopyResult) -> bool:
    """Return whether a file failed to copy because its job or model was deleted after the snapshot."""
    with context.database.open_read_session() as db:
        model_hashes = {
            sha256 for files in db.scalars(select(StoredModel.files)) for sha256 in files.values()
        }
        original_hashes = {stored_file.sha256 for stored_file in copy_result.errors} - model_hashes
        return any(db.scalar(select_referenced_sha256s([sha256])) is None for sha256 in original_hashes)
