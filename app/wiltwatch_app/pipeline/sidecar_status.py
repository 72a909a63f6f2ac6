"""Which stored sidecar entries have not yet been matched to an image."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import SideRecord
from wiltwatch_app.db.jobs import JobFile
from wiltwatch_models.core.messages import Message


class SidecarMatches(NamedTuple):
    job_id: int
    matched_count: int
    unmatched_count: int
    first_unmatched_key: str | None

    def describe_unmatched_entries(self) -> list[Message]:
        """Return a note on the entries that are waiting for their images, or no note."""
        count, image_key = self.unmatched_count, self.first_unmatched_key
        if not self.matched_count:
            return [
                Message(
                    "sidecar_matches_none_yet",
                    t"It matches no image in this survey, so it has placed none. It applies when its "
                    t"images, such as {image_key}, arrive.",
                )
            ]
        note = Message("sidecar_rows_waiting", t"Rows that match no photo yet: {count}, such as {image_key}.")
        return [note] if count else []


def count_sidecar_matches(db: Session, job_ids: Iterable[int]) -> dict[int, SidecarMatches]:
    """Return the match counts of the position lists and world files of `job_ids`, by file id."""
    unmatched_key = case((SideRecord.image_id.is_(None), SideRecord.image_key))
    rows = db.execute(
        select(JobFile.id, JobFile.job_id)
        .add_columns(func.count(SideRecord.image_id), func.count(unmatched_key), func.min(unmatched_key))
        .join(SideRecord, SideRecord.file_id == JobFile.id)
        .where(JobFile.job_id.in_(job_ids), SideRecord.image_key.is_not(None))
        .group_by(JobFile.id, JobFile.job_id)
    )
    return {file_id: SidecarMatches(*counts) for file_id, *counts in rows}


def count_waiting_sidecars(db: Session, job_ids: Iterable[int]) -> Counter[int]:
    """Return the number of sidecars that have matched no image, by job id."""
    matches_by_file = count_sidecar_matches(db, job_ids)
    return Counter(matches.job_id for matches in matches_by_file.values() if not matches.matched_count)
