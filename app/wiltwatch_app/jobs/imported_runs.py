"""Images that arrived with a label import, and that no model has searched."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.db.jobs import Status

# The `Run.model_version` of the empty run that an import records in place of inference.
IMPORTED_MODEL_VERSION = "imported"


def find_unsearched_image_ids(db: Session, image_ids: Iterable[int]) -> set[int]:
    """Return those of `image_ids` whose current run is an import's, and that are not queued for inference."""
    query = select(Image.id).join(Run, Run.id == Image.current_run_id)
    clauses = (Image.status == Status.DONE, Run.model_version == IMPORTED_MODEL_VERSION)
    return set(db.scalars(query.where(Image.id.in_(set(image_ids)), *clauses)))
