"""Training lifecycle: create, claim with a lease, then finish, cancel or resume.

A training belongs to no survey and runs for minutes, so it is not a task and never occupies a task slot.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError, make_not_found_error
from wiltwatch_app.db.accounts import Account
from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Status
from wiltwatch_app.db.models import Origin, Training
from wiltwatch_app.db.pagination import PageRequest
from wiltwatch_app.jobs.lifecycle import RETRYABLE_STATUSES
from wiltwatch_app.registry import service as registry
from wiltwatch_app.registry.files import StagedModel, store_model
from wiltwatch_app.storage import Storage
from wiltwatch_app.tasks import lease_state
from wiltwatch_app.training import readiness
from wiltwatch_models.core.messages import Message

PROCESS_EXITED_MESSAGE = Message(
    "training_process_exited",
    t"The training process stopped. It may need more memory; the worker's log has the details.",
)

_UNFINISHED_TRAININGS = select(Training).where(Training.status.in_(UNFINISHED_STATUSES))


class LeaseLostError(Exception):
    """The training was cancelled, or another worker holds its lease."""


def queue_training(db: Session, storage: Storage, minutes: float, account: Account) -> Training:
    _check_no_unfinished_training(db)
    readiness.check_readiness(readiness.assess_readiness(db))
    return _insert_training(
        db,
        Training(
            account_id=account.id, minutes=minutes, base_version=registry.get_active_version(db, storage)
        ),
    )


def queue_comparison(db: Session, storage: Storage, version: str, account: Account) -> Training:
    """Queue a comparison of `version` with the active model or, if it is active, with the previous one."""
    registry.get_stored_model(db, storage, version)
    base_version = registry.get_active_version(db, storage)
    if base_version == version:
        base_version = registry.get_previous_version(db, storage) or base_version
    existing_training = db.scalar(
        _UNFINISHED_TRAININGS.filter_by(base_version=base_version, model_version=version).limit(1)
    )
    return existing_training or _insert_training(
        db, Training(account_id=account.id, base_version=base_version, model_version=version)
    )


def add_model(db: Session, storage: Storage, staged_model: StagedModel, account: Account) -> Training:
    """Store an uploaded model, and queue its comparison with the active one."""
    model = store_model(db, storage, staged_model, Origin.ADDED)
    return queue_comparison(db, storage, model.version, account)


def list_trainings(db: Session, page: PageRequest) -> Sequence[Training]:
    return db.scalars(page.paginate_query(select(Training), Training.id, descending=True)).all()


def lock_training(db: Session, training_id: int) -> Training:
    training = db.get(Training, training_id, with_for_update=True, populate_existing=True)
    if training is None:
        raise make_not_found_error("training", training_id)
    return training


def cancel_training(training: Training) -> None:
    """Cancel `training` and keep its checkpoint. Idempotent."""
    if training.status in UNFINISHED_STATUSES:
        finish_training(training, Status.CANCELLED)
    elif training.status != Status.CANCELLED:
        raise ConflictError(
            "training_already_ended", t"Training {training.id} has already ended, so it cannot be cancelled."
        )


def resume_training(db: Session, storage: Storage, training: Training) -> None:
    if training.status not in RETRYABLE_STATUSES:
        raise ConflictError(
            "training_not_resumable", t"Training {training.id} has not failed and was not cancelled."
        )
    for version in filter(None, (training.base_version, training.model_version)):
        registry.get_model_directory(db, storage, version)
    if training.model_version is None:
        _check_no_unfinished_training(db)
        readiness.check_readiness(readiness.assess_readiness(db))
    training.status, training.error, training.finished_at, training.attempts = Status.QUEUED, None, None, 0


def has_claimable_training(context: AppContext, has_torch: bool) -> bool:
    with context.database.open_read_session() as db:
        return _find_claimable_training(context, db, has_torch) is not None


def claim_training(context: AppContext, has_torch: bool) -> Training | None:
    """Lease and return a training that is queued or whose lease has expired, or return None."""
    with context.database.open_transaction() as db:
        candidate = _find_claimable_training(context, db, has_torch)
        if candidate is None:
            return None
        expected_state = candidate.status, candidate.lease, candidate.lease_until
        training = lock_training(db, candidate.id)
        if (training.status, training.lease, training.lease_until) != expected_state:
            return None
        if not lease_state.has_attempts_left(context, training):
            finish_training(training, Status.FAILED, PROCESS_EXITED_MESSAGE)
            return None
        if not registry.is_version_available(db, context.storage, training.base_version):
            _restart_from_built_in_model(context.storage, training)
        lease_state.grant_lease(context, db, [training])
        return training


@contextmanager
def open_lease_transaction(
    context: AppContext, claimed_training: Training
) -> Iterator[tuple[Session, Training]]:
    """Open a write transaction and lock the training. Raise `LeaseLostError` if its lease has changed."""
    with context.database.open_transaction() as db:
        training = lock_training(db, claimed_training.id)
        if training.lease != claimed_training.lease:
            raise LeaseLostError
        yield db, training


def renew_lease(context: AppContext, claimed_training: Training) -> None:
    with open_lease_transaction(context, claimed_training) as (db, training):
        lease_state.renew_lease(context, db, [training])


def release_training(context: AppContext, claimed_training: Training, *, count_attempt: bool) -> None:
    with open_lease_transaction(context, claimed_training) as (_, training):
        lease_state.clear_lease(training, Status.QUEUED)
        if not count_attempt:
            lease_state.decrement_attempts(training)


def finish_training(training: Training, status: Status, error: Message | None = None) -> None:
    lease_state.clear_lease(training, status)
    training.error, training.finished_at = error, get_utc_now()


def _restart_from_built_in_model(storage: Storage, training: Training) -> None:
    """Replace a `base_version` that an upgrade removed, and delete the checkpoint that depends on it."""
    training.base_version = registry.get_built_in_version(storage)
    training.phase, training.progress = None, 0
    shutil.rmtree(storage.trainings_directory / str(training.id), ignore_errors=True)


def _find_claimable_training(context: AppContext, db: Session, has_torch: bool) -> Training | None:
    query = _UNFINISHED_TRAININGS.where(
        (Training.status == Status.QUEUED) | lease_state.build_expired_clause(context, db, Training)
    )
    if not has_torch:
        query = query.where(Training.model_version.is_not(None))
    return db.scalar(query.order_by(Training.id).limit(1))


def _check_no_unfinished_training(db: Session) -> None:
    if unfinished_training := db.scalar(_UNFINISHED_TRAININGS.where(Training.minutes.is_not(None)).limit(1)):
        raise ConflictError(
            "training_under_way",
            t"Training {unfinished_training.id} is under way. Wait for it, or cancel it.",
        )


def _insert_training(db: Session, training: Training) -> Training:
    db.add(training)
    db.flush()
    return training
