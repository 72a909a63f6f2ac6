"""The training subprocess: collects labels, trains, stores the candidate and compares it with the base."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import WiltwatchError
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.core.subprocesses import exit_when_stdin_closes
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Status
from wiltwatch_app.db.models import Origin, Phase, StoredModel, Training
from wiltwatch_app.registry import files as model_files
from wiltwatch_app.registry import service as registry
from wiltwatch_app.storage import translate_disk_full_errors
from wiltwatch_app.training import comparison
from wiltwatch_app.training import dataset as training_dataset
from wiltwatch_app.training import lifecycle as trainings
from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.model_card import CARD_FILE, read_card, write_card
from wiltwatch_models.datasets.dataset import Dataset

REPORT_EVERY_S = 1
# Reviewers' requests have priority. At an even lower priority, detection would starve the time-limited
# training.
NICENESS = 5

ProgressCallback = Callable[[float], None]


class TrainingProcessArgs(BaseModel):
    """The arguments, sent as JSON on the first line of stdin. The process exits when stdin closes."""

    settings: Settings
    training_id: int
    lease: str


def run_training(context: AppContext, training: Training) -> None:
    """Train and compare a candidate model, reusing each stage that an earlier attempt completed."""
    try:
        with translate_disk_full_errors():
            version = training.model_version or _make_candidate(context, training)
        report_progress = _start_phase(context, training, Phase.COMPARING)
        result = comparison.compare_models(context, training.base_version, version, report_progress)
    except WiltwatchError as error:
        with trainings.open_lease_transaction(context, training) as (_, locked_training):
            return trainings.finish_training(locked_training, Status.FAILED, error.message)
    with trainings.open_lease_transaction(context, training) as (db, locked_training):
        db.get_one(StoredModel, version).comparison = result.model_dump(mode="json")
        locked_training.progress = 1
        return trainings.finish_training(locked_training, Status.DONE)


def _make_candidate(context: AppContext, training: Training) -> str:
    storage = context.storage
    with context.database.open_read_session() as db:
        base_directory = registry.get_model_directory(db, storage, training.base_version)
    _delete_old_training_files(context, training)
    working_directory = storage.trainings_directory / str(training.id)
    working_directory.mkdir(parents=True, exist_ok=True)
    data_directory, output_directory = working_directory / "verdicts", working_directory / "model"
    # A worker that has just lost the lease may still be writing here.
    with FileLock(working_directory / "lock"), storage.create_staging_directory() as staging_directory:
        training_labels = training_dataset.prepare_training_dataset(
            context, data_directory, _start_phase(context, training, Phase.GATHERING)
        )
        if not (output_directory / CARD_FILE).exists():
            train_model(
                data_directory,
                base_directory,
                output_directory,
                training.minutes or 0,
                _start_phase(context, training, Phase.LEARNING),
            )
        staged_model = model_files.stage_model(
            _copy_model_files(output_directory, staging_directory / "model")
        )
        if staged_model.card.version == training.base_version:
            raise ModelError(
                "training_learned_nothing",
                t"The model learned nothing in that time. Retrain with more minutes.",
            )
        # A power failure may have truncated an earlier attempt's files.
        model_files.run_smoke_test(staged_model.directory)
        with trainings.open_lease_transaction(context, training) as (db, locked_training):
            model = db.get(StoredModel, staged_model.card.version) or model_files.store_model(
                db, storage, staged_model, Origin.RETRAINED
            )
            model.learned = model.learned | {
                sha256: sorted({*map(tuple, [*model.learned.get(sha256, ()), *windows])})
                for sha256, windows in training_labels.windows.items()
            }
            locked_training.model_version = model.version
    shutil.rmtree(working_directory, ignore_errors=True)
    return model.version


def train_model(
    data_directory: Path,
    base_directory: Path,
    output_directory: Path,
    minutes: float,
    report_progress: ProgressCallback,
) -> None:
    from wiltwatch_models.training import loop as training_loop

    config = training_loop.TrainingConfig(
        read_card(base_directory).architecture, start=base_directory, minutes=minutes
    )
    training_loop.train_model(
        [Dataset(data_directory)],
        output_directory,
        config,
        lambda _step, _loss, progress: report_progress(progress),
    )


def _copy_model_files(output_directory: Path, target_directory: Path) -> Path:
    target_directory.mkdir(parents=True)
    for name in model_files.list_model_files(output_directory):
        shutil.copyfile(output_directory / name, target_directory / name)
    card = read_card(target_directory)
    # The metrics were measured against labels that are mostly the base model's own boxes and outlines.
    card.validation = {}
    write_card(card, target_directory)
    return target_directory


def _delete_old_training_files(context: AppContext, training: Training) -> None:
    """Delete other finished trainings' checkpoints and label copies, which can take gigabytes."""
    with context.database.open_read_session() as db:
        finished_ids = db.scalars(
            select(Training.id).where(Training.id != training.id, Training.status.not_in(UNFINISHED_STATUSES))
        )
        for training_id in finished_ids.all():
            shutil.rmtree(context.storage.trainings_directory / str(training_id), ignore_errors=True)


def _start_phase(context: AppContext, training: Training, phase: Phase) -> ProgressCallback:
    """Start `phase`, and return a callback that records its progress (0 to 1)."""
    next_report_at = 0.0

    def report_progress(progress: float) -> None:
        nonlocal next_report_at
        if time.monotonic() >= next_report_at or progress >= 1:
            next_report_at = time.monotonic() + REPORT_EVERY_S
            with (
                suppress(DBAPIError),
                trainings.open_lease_transaction(context, training) as (_, locked_training),
            ):
                locked_training.phase, locked_training.progress = phase, min(progress, 1)

    report_progress(training.progress if training.phase is phase else 0)
    return report_progress


def main() -> None:
    arguments = TrainingProcessArgs.model_validate_json(sys.stdin.buffer.readline())
    exit_when_stdin_closes()
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    context = AppContext(arguments.settings)
    with context.database.open_read_session() as db:
        training = db.get_one(Training, arguments.training_id)
    if training.lease == arguments.lease:
        with suppress(trainings.LeaseLostError):
            run_training(context, training)


if __name__ == "__main__":
    main()
