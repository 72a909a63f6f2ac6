"""Repairing damaged originals, and deleting those that nothing references."""

import json
import logging
import shutil
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import select

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.originals import lock_originals, select_referenced_sha256s
from wiltwatch_app.storage import StagedFile, translate_disk_full_errors
from wiltwatch_models.core.atomic_write import fsync_directory, write_atomically

log = logging.getLogger(__name__)

_HASH_BATCH_SIZE = 5000


@dataclass(frozen=True)
class OrphanedFiles:
    """The originals and derived directories that deleted rows referenced."""

    sha256s: Collection[str] = ()
    image_ids: Collection[int] = ()


def repair_originals(context: AppContext, files: Sequence[StagedFile]) -> None:
    """Replace each damaged or missing original of an earlier job by its copy in `files`.

    It reads those originals, so call it outside a transaction.
    """
    files_by_sha256, storage = {file.sha256: file for file in files}, context.storage
    with context.database.open_read_session() as db:
        known_sha256s = [
            sha256
            for batch in batched(files_by_sha256, _HASH_BATCH_SIZE, strict=False)
            for sha256 in db.scalars(select_referenced_sha256s(batch))
        ]
    for sha256 in known_sha256s:
        if storage.is_original_intact(sha256):
            continue
        file, original_path = files_by_sha256[sha256], storage.get_original_path(sha256)
        with translate_disk_full_errors(), write_atomically(original_path) as temporary_path:
            shutil.copyfile(file.path, temporary_path)
        fsync_directory(original_path.parent)
        log.warning("Repaired the damaged or missing original %s from %r.", sha256, file.name)
        # Tiles that were rendered from the damaged file are rebuilt on demand.
        with context.database.open_read_session() as db:
            for image_id in db.scalars(select(Image.id).where(Image.sha256 == sha256)):
                shutil.rmtree(storage.get_derived_directory(image_id), ignore_errors=True)


def delete_orphaned_files(context: AppContext, orphaned_files: OrphanedFiles) -> None:
    """Delete the unreferenced originals and the derived directories in `orphaned_files`.

    Call it after the row deletion has committed, so that a failure leaves extra files and never missing ones.
    Windows cannot delete a file that is open, so such files are recorded for `retry_pending_deletions`.
    """
    storage, open_sha256s = context.storage, []
    with context.database.open_transaction() as db:
        lock_originals(db, exclusive=True)
        for sha256 in orphaned_files.sha256s:
            if not db.scalar(select_referenced_sha256s([sha256])):
                try:
                    storage.get_original_path(sha256).unlink(missing_ok=True)
                except PermissionError:
                    open_sha256s.append(sha256)
    for image_id in orphaned_files.image_ids:
        shutil.rmtree(storage.get_derived_directory(image_id), ignore_errors=True)
    open_image_ids = [
        image_id for image_id in orphaned_files.image_ids if storage.get_derived_directory(image_id).exists()
    ]
    if open_sha256s or open_image_ids:
        with write_atomically(storage.pending_deletions_directory / f"{uuid.uuid4().hex}.json") as path:
            path.write_text(json.dumps(vars(OrphanedFiles(open_sha256s, open_image_ids))))


def retry_pending_deletions(context: AppContext) -> None:
    for path in list(context.storage.pending_deletions_directory.glob("*.json")):
        # Another process may be retrying the same record.
        with suppress(FileNotFoundError, PermissionError):
            delete_orphaned_files(context, OrphanedFiles(**json.loads(path.read_text())))
            path.unlink()
