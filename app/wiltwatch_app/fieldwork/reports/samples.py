"""Wood samples and their laboratory results."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.orm import Session

from wiltwatch_app.db.fieldwork import FieldRecord, LabResult
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.fieldwork.evidence import build_record_query


@dataclass(frozen=True)
class Sample:
    tree_number: int
    sample_id: str | None
    result: LabResult
    observed_at: datetime


def list_samples(db: Session, survey_id: int) -> list[Sample]:
    """Return one entry for each tree and `sample_id`, with its latest result that is not pending, if any."""
    query = build_record_query(survey_id).where(
        FieldRecord.sample_id.is_not(None) | FieldRecord.lab_result.is_not(None)
    )
    samples: dict[tuple[int, str | None], Sample] = {}
    for record, tree in db.execute(query.order_by(Tree.number, FieldRecord.observed_at, FieldRecord.id)):
        key, result = (tree.number, record.sample_id), record.lab_result or LabResult.PENDING
        if key not in samples or result is not LabResult.PENDING:
            samples[key] = Sample(tree.number, record.sample_id, result, record.observed_at)
    return list(samples.values())
