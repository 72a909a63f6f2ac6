"""Handlers for the tasks that process an image from file to trees.

An `inspect` task reads the header. For a photo with a GPS position it queues `register`, which measures the
photo against its neighbours. Either queues a `detect` task for each block. A single-block run is finished
by its `detect` task; a mosaic's last block queues `finish`. The `pyramid` task runs when no job is waiting.

Small images arrive in bundles, so each query here covers all of them instead of running in a loop.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload, undefer

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.imagery.colour import require_natural_colour
from wiltwatch_app.imagery.georeferencing import (
    ImageMetadata,
    MetadataOverrides,
    resolve_camera_prior,
    resolve_image_metadata,
)
from wiltwatch_app.imagery.inference import (
    InferenceResult,
    detect_in_window,
    merge_block_results,
    plan_blocks,
    require_valid_data,
)
from wiltwatch_app.imagery.model_cache import get_cached_model
from wiltwatch_app.imagery.readers import ImageReader, open_image
from wiltwatch_app.imagery.registration import measure_placement
from wiltwatch_app.pipeline import metadata_overrides, name_conflicts, registration, runs, sidecar_records
from wiltwatch_app.pipeline.scheduling import SIDECAR_TASK_KIND, enqueue_images
from wiltwatch_app.registry import service as registry
from wiltwatch_app.tasks.queue import (
    INSPECT_TASK_KIND,
    REGISTER_TASK_KIND,
    SMALL_IMAGE_PIXELS,
    Handler,
    Priority,
    SaveCallback,
    delete_image_tasks,
    enqueue_tasks,
)
from wiltwatch_app.tiles import derived_files
from wiltwatch_models.core.model_card import ModelCard, read_card
from wiltwatch_models.core.source import Window
from wiltwatch_models.core.threads import get_thread_count
from wiltwatch_models.inference.model import Model


class _DetectionPlan(NamedTuple):
    metadata: ImageMetadata
    windows: list[Window]


def inspect_images(context: AppContext, *tasks: Task) -> SaveCallback:
    with context.database.open_read_session() as db:
        inspected_images = _load_images(db, tasks)
        overrides_by_image = metadata_overrides.load_metadata_overrides(db, context.storage, inspected_images)
        card = read_card(registry.get_active_directory(db, context.storage))
    sizes, priors, plans = {}, {}, {}
    for image in inspected_images:
        overrides = overrides_by_image[image.id].overrides
        with open_image(context.storage.get_original_path(image.sha256), image.name) as reader:
            priors[image.id] = resolve_camera_prior(reader, overrides)
            if priors[image.id] is None:
                plans[image.id] = _plan_detection(reader, overrides, card)
            derived_files.ensure_tiled_copy(context.storage, image, reader)
        sizes[image.id] = reader.width, reader.height

    def save_inspection(db: Session) -> None:
        task, images = _reload_task(db, tasks[0]), _load_images(db, tasks)
        new_images = [image for image in images if not image.width]
        for image in images:
            metadata_overrides.bind_records(db, overrides_by_image[image.id].unbound_record_ids, image)
        for image in images:
            image.width, image.height = sizes[image.id]
        registration.save_camera_priors(db, images, priors, task.job_id)
        if plans:
            _start_detection(
                db, task, [(image, plans[image.id]) for image in images if image.id in plans], card
            )
        # Runs last, since it may replace the tasks of an image in this bundle.
        name_conflicts.requeue_conflicting_images(db, new_images, task.job_id)

    return save_inspection


def register_photo(context: AppContext, task: Task) -> SaveCallback:
    with context.database.open_read_session() as db:
        [image] = _load_images(db, [task])
        overrides = metadata_overrides.load_metadata_overrides(db, context.storage, [image])[
            image.id
        ].overrides
        card = read_card(registry.get_active_directory(db, context.storage))
        block, previous_measurement = registration.load_block(db, context.storage, image), image.measurement
    measurement = measure_placement(block.photo, block.members)
    if measurement is None and previous_measurement:
        measurement = MeasuredPlacement.model_validate(previous_measurement)
    with open_image(context.storage.get_original_path(image.sha256), image.name) as reader:
        plan = _plan_detection(reader, replace(overrides, measurement=measurement), card)

    def save_registration(db: Session) -> None:
        current_task, [image] = _reload_task(db, task), _load_images(db, [task])
        if registration.load_block(db, context.storage, image) != block:
            registration.enqueue_registration(db, image.survey_id, [image.id], current_task.job_id)
            return
        image.measurement = measurement.model_dump(mode="json") if measurement else None
        image.block_radius_m = block.radius_m
        # A late neighbour may have queued this task while the photo was waiting for detection.
        delete_image_tasks(db, [image.id])
        _start_detection(db, current_task, [(image, plan)], card)

    return save_registration


def _plan_detection(reader: ImageReader, overrides: MetadataOverrides, card: ModelCard) -> _DetectionPlan:
    metadata = resolve_image_metadata(reader, overrides)
    return _DetectionPlan(metadata, plan_blocks(reader, metadata.gsd_m, card))


def _start_detection(
    db: Session, task: Task, plans: Sequence[tuple[Image, _DetectionPlan]], card: ModelCard
) -> None:
    run_plans = [runs.RunPlan(image, plan.metadata, len(plan.windows)) for image, plan in plans]
    next_tasks = []
    for run, (image, plan) in zip(runs.start_runs(db, run_plans, card.version), plans, strict=True):
        if run.finished_at:
            image.status = Status.DONE
        else:
            next_tasks += _build_remaining_tasks(db, task, run, plan.windows, card)
    enqueue_tasks(db, next_tasks)


def _build_remaining_tasks(
    db: Session, task: Task, run: Run, windows: Sequence[Window], card: ModelCard
) -> list[Task]:
    finished_numbers = runs.get_finished_block_numbers(db, run)
    # A low-resolution image is upsampled to the model's GSD.
    pixel_count = run.image.width * run.image.height * max(run.gsd_m / card.architecture.gsd_m, 1) ** 2
    small = run.block_count == 1 and pixel_count <= SMALL_IMAGE_PIXELS
    return [
        _build_next_task(task, run, "detect", small=small, number=number, window=window)
        for number, window in enumerate(windows)
        if number not in finished_numbers
    ] or [_build_next_task(task, run, "finish")]


def detect_blocks(context: AppContext, *tasks: Task) -> SaveCallback:
    windows = {task.payload["run"]: Window(*task.payload["window"]) for task in tasks}
    with context.database.open_read_session() as db:
        run_query = select(Run).where(Run.id.in_(windows)).order_by(Run.image_id)
        active_runs = db.scalars(run_query.options(joinedload(Run.image))).all()
        versions = {run.model_version for run in active_runs}
        # An upgrade replaces the built-in model, possibly after these runs were started with it.
        if not all(registry.is_version_available(db, context.storage, version) for version in versions):
            return partial(_restart_images, tasks)
        model_directories = {
            version: registry.get_model_directory(db, context.storage, version) for version in versions
        }
    models = {version: get_cached_model(directory) for version, directory in model_directories.items()}
    # A small image is a single tile, which keeps only one core busy.
    with ThreadPoolExecutor(get_thread_count(), "image") as pool:
        results = pool.map(
            lambda run: _detect_in_block(context, models[run.model_version], run, windows[run.id]),
            active_runs,
        )
        results_by_run = {run.id: result for run, result in zip(active_runs, results, strict=True)}
    if all(run.block_count == 1 for run in active_runs):
        return lambda db: runs.finish_runs(db, results_by_run)
    return partial(_save_block, tasks[0], results_by_run[active_runs[0].id])


def _restart_images(tasks: Sequence[Task], db: Session) -> None:
    enqueue_images(db, _load_images(db, tasks), _reload_task(db, tasks[0]).job_id)


def _detect_in_block(context: AppContext, model: Model, run: Run, window: Window) -> InferenceResult:
    image = run.image
    with derived_files.open_original(context.storage, image) as reader:
        result = detect_in_window(
            model, reader, run.gsd_m, window, gsd_source=image.gsd_source, with_candidates=True
        )
        if window.x0 == window.y0 == 0:
            require_natural_colour(reader)
        if run.block_count == 1:
            require_valid_data(result, image.name)
    return result


def _save_block(task: Task, result: InferenceResult, db: Session) -> None:
    run = db.get_one(Run, task.payload["run"])
    if runs.save_block_result(db, run, task.payload["number"], result):
        enqueue_tasks(db, [_build_next_task(_reload_task(db, task), run, "finish")])


def finish_mosaic(context: AppContext, task: Task) -> SaveCallback:
    with context.database.open_read_session() as db:
        name = db.get_one(Image, task.image_id).name
        block_results = runs.load_block_results(db, task.payload["run"])
    result = merge_block_results(block_results)
    require_valid_data(result, name)
    return lambda db: runs.finish_runs(db, {task.payload["run"]: result})


def build_pyramids(context: AppContext, *tasks: Task) -> SaveCallback:
    """Extend each image's pyramid. A mosaic takes many tasks, so a new job waits for at most one of them."""
    with context.database.open_read_session() as db:
        images = _load_images(db, tasks)
    unfinished_image_ids = [
        image.id for image in images if not derived_files.extend_pyramid(context.storage, image)
    ]
    return lambda db: derived_files.queue_pyramids(
        db, [db.get_one(Image, image_id) for image_id in unfinished_image_ids]
    )


def _load_images(db: Session, tasks: Sequence[Task]) -> Sequence[Image]:
    image_query = select(Image).where(Image.id.in_(task.image_id for task in tasks)).order_by(Image.id)
    return db.scalars(image_query.options(undefer(Image.placement), undefer(Image.camera_prior))).all()


def _reload_task(db: Session, claimed_task: Task) -> Task:
    """Reload `claimed_task`: since the claim, its job may be cancelled or moved, and the task reassigned."""
    return db.get(Task, claimed_task.id) or claimed_task


def _build_next_task(task: Task, run: Run, kind: str, *, small: bool = False, **payload: object) -> Task:
    return Task(
        kind=kind,
        survey_id=task.survey_id,
        job_id=task.job_id,
        image_id=run.image_id,
        priority=Priority.NORMAL.value,
        small=small,
        payload={"run": run.id, **payload},
    )


HANDLERS = {
    SIDECAR_TASK_KIND: Handler(sidecar_records.read_sidecars),
    INSPECT_TASK_KIND: Handler(inspect_images, accepts_batches=True),
    REGISTER_TASK_KIND: Handler(register_photo),
    "detect": Handler(detect_blocks, accepts_batches=True),
    "finish": Handler(finish_mosaic),
    derived_files.PYRAMID: Handler(build_pyramids, accepts_batches=True),
}
