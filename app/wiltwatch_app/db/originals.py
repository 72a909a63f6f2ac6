"""Which stored originals the database references, and the lock that guards their deletion."""

from collections.abc import Collection

from sqlalchemy import CompoundSelect, func, select, union
from sqlalchemy.orm import Session

from wiltwatch_app.db.elevation import ElevationFile
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.jobs import JobFile
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.work_orders import FieldPhoto, TreeReport, WorkOrder

ORIGINALS_LOCK_ID = 0x6F726967


def lock_originals(db: Session, exclusive: bool) -> None:
    """Acquire an advisory lock until commit: shared for adding files, exclusive for deleting them."""
    # SQLite has one writer anyway.
    if db.get_bind().dialect.name == "postgresql":
        lock = func.pg_advisory_xact_lock if exclusive else func.pg_advisory_xact_lock_shared
        db.execute(select(lock(ORIGINALS_LOCK_ID)))


def select_referenced_sha256s(sha256s: Collection[str]) -> CompoundSelect[str]:
    """Select those of `sha256s` that belong to a job's file, an elevation model or a field photo."""
    columns = JobFile.sha256, ElevationFile.sha256, FieldPhoto.sha256
    return union(*(select(column).where(column.in_(sha256s)) for column in columns))


def load_photo_sha256s(db: Session, survey_id: int) -> set[str]:
    """Return the hashes of the photos of the survey's field records and tree reports."""
    record_photos = select(FieldPhoto.sha256).join(FieldRecord).join(Tree).where(Tree.survey_id == survey_id)
    report_photos = select(FieldPhoto.sha256).join(TreeReport).join(WorkOrder).filter_by(survey_id=survey_id)
    return set(db.scalars(union(record_photos, report_photos)))
