"""The API representation of a model."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.models import Origin, StoredModel
from wiltwatch_app.registry.service import get_built_in_version
from wiltwatch_app.storage import Storage


class ModelOut(BaseModel):
    version: str = Field(examples=["13f3421d03be"])
    origin: Origin
    created_at: datetime | None = None
    started_from: str | None = None
    compared: bool = False


def list_model_summaries(db: Session, storage: Storage) -> list[ModelOut]:
    """Return the stored models, newest first, and then the built-in one."""
    columns = (StoredModel.version, StoredModel.origin, StoredModel.created_at, StoredModel.started_from)
    query = select(*columns, StoredModel.comparison.is_not(None).label("compared"))
    models = [ModelOut(**row) for row in db.execute(query.order_by(StoredModel.created_at.desc())).mappings()]
    built_in_version = get_built_in_version(storage)
    if all(model.version != built_in_version for model in models):
        models.append(ModelOut(version=built_in_version, origin=Origin.BUILT_IN))
    return models
