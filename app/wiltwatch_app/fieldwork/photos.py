"""Photos of field records and tree reports: validation, storage and access."""

import hashlib
from dataclasses import dataclass

import PIL.Image
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.core.errors import ConflictError, InvalidInputError, NotFoundError, make_not_found_error
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.database import get_row
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.originals import lock_originals
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import FieldPhoto, TreeReport
from wiltwatch_app.fieldwork.work_orders import recording
from wiltwatch_app.storage import StagedFile, Storage
from wiltwatch_app.surveys import lock_survey
from wiltwatch_models.core.atomic_write import fsync_file

MAX_PHOTO_BYTES = 10_000_000
MAX_PHOTO_MEGAPIXELS = 64
MAX_PHOTOS_PER_RECORD = 10

_MEDIA_TYPES = {"JPEG": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}
_DRAFT_SIZE_PX = (512, 512)


@dataclass(frozen=True)
class CheckedPhoto:
    file: StagedFile
    media_type: str
    pixel_sha256: str


def inspect_photo(file: StagedFile) -> CheckedPhoto:
    """Decode and fsync `file`, or raise InvalidInputError. Call it outside a transaction."""
    unreadable_error = InvalidInputError(
        "photo_unreadable",
        t"A photo must be a complete JPEG, PNG or WebP file of at most {MAX_PHOTO_MEGAPIXELS} megapixels.",
    )
    try:
        with PIL.Image.open(file.path, formats=list(_MEDIA_TYPES)) as image:
            if image.width * image.height > MAX_PHOTO_MEGAPIXELS * 1e6:
                raise unreadable_error
            # Pillow names a JPEG with embedded previews MPO.
            media_type = _MEDIA_TYPES.get(image.format or "", _MEDIA_TYPES["JPEG"])
            image.draft("RGB", _DRAFT_SIZE_PX)
            pixel_sha256 = hashlib.sha256(image.convert("RGB").tobytes()).hexdigest()
    except OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError:
        raise unreadable_error from None
    fsync_file(file.path)
    return CheckedPhoto(file, media_type, pixel_sha256)


def get_own_record(db: Session, caller: Account, client_id: str) -> FieldRecord:
    """Return the field record `client_id`. A crew finds only those credited to it."""
    record = recording.find_record(db, client_id)
    if record is None or (caller.role is Role.CREW and record.crew_id != caller.id):
        raise NotFoundError("field_record_not_found", t"There is no field record {client_id}.")
    return record


def attach_photo(
    db: Session, storage: Storage, owner: FieldRecord | TreeReport, photo: CheckedPhoto
) -> FieldPhoto:
    """Store `photo` for `owner`. If `owner` already has the same file, return that row."""
    db.flush()
    if isinstance(owner, FieldRecord):
        survey_id, owner_columns = db.get_one(Tree, owner.tree_id).survey_id, {"field_record_id": owner.id}
    else:
        survey_id, owner_columns = owner.order.survey_id, {"tree_report_id": owner.id}
    lock_survey(db, survey_id)
    rows = db.scalars(select(FieldPhoto).filter_by(**owner_columns)).all()
    row = next((row for row in rows if row.sha256 == photo.file.sha256), None)
    if row is None:
        if len(rows) >= MAX_PHOTOS_PER_RECORD:
            raise ConflictError(
                "photo_count_limit", t"A record holds at most {MAX_PHOTOS_PER_RECORD} photos."
            )
        row = FieldPhoto(
            sha256=photo.file.sha256,
            pixel_sha256=photo.pixel_sha256,
            media_type=photo.media_type,
            size_bytes=photo.file.size_bytes,
            **owner_columns,
        )
        db.add(row)
        db.flush()
    lock_originals(db, exclusive=False)
    storage.store_originals([photo.file])
    return row


def get_visible_photo(db: Session, caller: Account, photo_id: int) -> FieldPhoto:
    """Return photo `photo_id`. A crew finds only those of the trees and reports of its open orders."""
    photo = get_row(db, FieldPhoto, photo_id)
    if photo.field_record_id:
        is_visible = recording.can_access_tree(
            db, caller, db.get_one(FieldRecord, photo.field_record_id).tree_id
        )
    else:
        order = db.get_one(TreeReport, photo.tree_report_id).order
        is_visible = caller.role is not Role.CREW or (order.crew_id == caller.id and not order.closed_at)
    if not is_visible:
        raise make_not_found_error("fieldphoto", photo_id)
    return photo
