"""Registry of the available models and of the activation history."""

import shutil
from pathlib import Path
from typing import Any

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError, NotFoundError
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.images import Run
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES
from wiltwatch_app.db.models import Activation, StoredModel, Training
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.storage import Storage
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import REQUIRED_FILES, STARTER_DIRECTORY, read_card

_ACTIVATIONS_NEWEST_FIRST = select(Activation).order_by(Activation.id.desc())


def get_built_in_directory(storage: Storage) -> Path:
    return storage.settings.model_dir or STARTER_DIRECTORY


def get_built_in_version(storage: Storage) -> str:
    return read_card(get_built_in_directory(storage)).version


def get_active_version(db: Session, storage: Storage) -> str:
    latest_activation = db.scalar(_ACTIVATIONS_NEWEST_FIRST.limit(1))
    return (
        latest_activation.version
        if latest_activation and latest_activation.version
        else get_built_in_version(storage)
    )


def get_previous_version(db: Session, storage: Storage) -> str | None:
    """Return the version that a rollback would activate, or None if there is none."""
    versions = [activation.version for activation in db.scalars(_ACTIVATIONS_NEWEST_FIRST)]
    earlier_versions = [version for version in (*versions, None) if versions and version != versions[0]]
    return (earlier_versions[0] or get_built_in_version(storage)) if earlier_versions else None


def is_version_available(db: Session, storage: Storage, version: str) -> bool:
    """Return False if `version` was deleted, or was the built-in model before an upgrade."""
    return db.get(StoredModel, version) is not None or version == get_built_in_version(storage)


def get_model_directory(db: Session, storage: Storage, version: str) -> Path:
    if db.get(StoredModel, version):
        return storage.get_model_directory(version)
    if version == get_built_in_version(storage):
        return get_built_in_directory(storage)
    raise NotFoundError(
        "model_not_found", t"There is no model {version} here. It may have been deleted or replaced."
    )


def get_active_directory(db: Session, storage: Storage) -> Path:
    return get_model_directory(db, storage, get_active_version(db, storage))


def get_stored_model(db: Session, storage: Storage, version: str) -> StoredModel:
    if model := db.get(StoredModel, version):
        return model
    get_model_directory(db, storage, version)
    raise ConflictError(
        "model_is_built_in", t"Model {version} is the built-in one. Choose a retrained or added model."
    )


def get_latest_comparison(db: Session, storage: Storage, version: str) -> dict[str, Any]:
    if comparison := get_stored_model(db, storage, version).comparison:
        return comparison
    raise NotFoundError("model_not_compared", t"Model {version} has not been compared yet.")


def activate_version(db: Session, storage: Storage, version: str, account: Account) -> None:
    """Activate `version` for all images whose processing starts after this call."""
    _check_model_files(get_model_directory(db, storage, version), version)
    if version != get_active_version(db, storage):
        db.add(Activation(version=version if db.get(StoredModel, version) else None, account_id=account.id))
        db.flush()


def roll_back_version(db: Session, storage: Storage, version: str) -> None:
    """Undo the activation of `version`, which must be active, so a repeated request changes nothing."""
    if version != get_active_version(db, storage):
        raise ConflictError(
            "model_not_active", t"Model {version} is not the active one, so there is nothing to roll back."
        )
    if (previous := get_previous_version(db, storage)) is None:
        raise ConflictError("model_no_previous", t"No model was active before {version}.")
    _check_model_files(get_model_directory(db, storage, previous), previous)
    activations = db.scalars(_ACTIVATIONS_NEWEST_FIRST).all()
    # Deleting a model can leave consecutive activations of the same version.
    last_kept_id = next(
        (activation.id for activation in activations if activation.version != activations[0].version), 0
    )
    db.execute(delete(Activation).where(Activation.id > last_kept_id))


def delete_version(context: AppContext, version: str) -> None:
    """Delete the model `version`. Its detections keep their `model_version`."""
    with context.database.open_transaction() as db:
        model = get_stored_model(db, context.storage, version)
        if version == get_active_version(db, context.storage):
            raise ConflictError(
                "model_is_active", t"Model {version} is active. Activate another before you delete it."
            )
        references_version = (Training.base_version == version) | (Training.model_version == version)
        run_conditions = (
            Run.model_version == version,
            Run.finished_at.is_(None),
            Task.image_id == Run.image_id,
        )
        if db.scalar(
            select(
                exists().where(references_version, Training.status.in_(UNFINISHED_STATUSES))
                | exists().where(*run_conditions, Task.status.in_(UNFINISHED_STATUSES))
            )
        ):
            raise ConflictError(
                "model_in_use",
                t"Model {version} is still in use. Delete it when its trainings and runs have ended.",
            )
        db.delete(model)
    shutil.rmtree(context.storage.get_model_directory(version), ignore_errors=True)


def _check_model_files(model_directory: Path, version: str) -> None:
    """Raise `ConflictError` if the card is invalid or a file is missing, which would fail every image."""
    try:
        read_card(model_directory)
    except ModelError as error:
        raise ConflictError(error.message) from error
    if missing_files := [name for name in REQUIRED_FILES if not (model_directory / name).is_file()]:
        file_name = missing_files[0]
        raise ConflictError(
            "model_file_missing", t"Model {version} is missing {file_name}. Restore it from a backup."
        )
