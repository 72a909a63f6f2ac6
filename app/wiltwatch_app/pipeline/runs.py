"""Database operations on inference runs, from creation to stored detections."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import shapely
from shapely.geometry import mapping, shape
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session, joinedload

from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.bulk import insert_rows
from wiltwatch_app.db.images import Detection, Image, Run, RunBlock
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.geo.placement import Placement, load_placement
from wiltwatch_app.imagery.georeferencing import ImageMetadata
from wiltwatch_app.imagery.inference import InferenceResult
from wiltwatch_app.ranking.evidence import replace_candidates
from wiltwatch_app.ranking.scheduling import request_ranking
from wiltwatch_app.tasks.queue import Priority
from wiltwatch_app.tiles.derived_files import queue_pyramids
from wiltwatch_app.trees.ingestion import create_views_from_runs
from wiltwatch_app.trees.relocation import relocate_views
from wiltwatch_app.trees.views import build_box_columns

# A photo is not searched again if its measured GSD is within this fraction of its finished run's.
GSD_TOLERANCE = 0.1


class RunPlan(NamedTuple):
    image: Image
    metadata: ImageMetadata
    block_count: int


def start_runs(db: Session, plans: Sequence[RunPlan], model_version: str) -> list[Run]:
    """Return a run for each of `plans`, reusing the image's latest run if its inputs are unchanged.

    A retry therefore keeps its finished blocks.
    """
    run_query = select(Run).where(Run.image_id.in_(plan.image.id for plan in plans)).order_by(Run.id)
    latest_runs = {run.image_id: run for run in db.scalars(run_query)}
    runs = [_get_or_create_run(db, plan, model_version, latest_runs.get(plan.image.id)) for plan in plans]
    new_runs = [run for run in runs if run.id is None]
    if outdated_image_ids := [run.image_id for run in new_runs if run.image_id in latest_runs]:
        db.execute(delete(Run).where(Run.image_id.in_(outdated_image_ids), Run.finished_at.is_(None)))
    db.add_all(new_runs)
    db.flush()
    return runs


def _get_or_create_run(db: Session, plan: RunPlan, model_version: str, latest_run: Run | None) -> Run:
    image, metadata, block_count = plan
    placement = metadata.placement
    placement_json = placement.model_dump(mode="json") if placement else None
    is_moved = image.placement != placement_json
    is_reusable = latest_run is not None and _is_run_reusable(latest_run, plan, model_version, is_moved)
    image.gsd_m, image.gsd_source = metadata.gsd_m, metadata.gsd_source
    image.taken_at, image.note = metadata.taken_at, metadata.note
    if is_moved or not is_reusable:
        image.placement, image.position_source = placement_json, placement.source if placement else None
        _set_footprint(image, placement.compute_footprint() if placement else None)
    if is_moved and image.current_run_id and isinstance(placement, MeasuredPlacement):
        db.get_one(Run, image.current_run_id).ground = image.footprint
        relocate_views(db, image)
    if latest_run and is_reusable:
        return latest_run
    return Run(image_id=image.id, model_version=model_version, gsd_m=metadata.gsd_m, block_count=block_count)


def _is_run_reusable(run: Run, plan: RunPlan, model_version: str, is_moved: bool) -> bool:
    image, metadata, block_count = plan
    # An image of assumed GSD is searched at several scales.
    if run.model_version != model_version or (image.gsd_source == "assumed") != (
        metadata.gsd_source == "assumed"
    ):
        return False
    if run.finished_at and metadata.gsd_source == "measured":
        return math.isclose(run.gsd_m, metadata.gsd_m, rel_tol=GSD_TOLERANCE)
    has_same_blocks = (run.gsd_m, run.block_count) == (metadata.gsd_m, block_count)
    return has_same_blocks and (not is_moved or isinstance(metadata.placement, MeasuredPlacement))


def get_finished_block_numbers(db: Session, run: Run) -> set[int]:
    numbers = select(RunBlock.number).where(RunBlock.run_id == run.id)
    return set(db.scalars(numbers)) if run.block_count > 1 else set()


def save_block_result(db: Session, run: Run, block_number: int, result: InferenceResult) -> bool:
    """Store the `result` of one block. Return whether all blocks of `run` are now stored."""
    db.add(RunBlock(run_id=run.id, number=block_number, findings=result.model_dump(mode="json")))
    return db.scalar(select(func.count()).where(RunBlock.run_id == run.id)) == run.block_count


def load_block_results(db: Session, run_id: int) -> list[InferenceResult]:
    """Return the results in block order, so that merging is independent of which worker finished first."""
    stored_results = db.scalars(
        select(RunBlock.findings).where(RunBlock.run_id == run_id).order_by(RunBlock.number)
    )
    return [InferenceResult.model_validate(result) for result in stored_results]


def finish_runs(db: Session, results: Mapping[int, InferenceResult]) -> None:
    """Make each run its image's current run, and insert its detections and trees, in bulk.

    `results` is keyed by run id. All images must belong to one survey.
    """
    rows = [
        {"run_id": run_id, "label": detection.label, "score": detection.score, "mask": detection.mask}
        | {"predicted_stage": detection.predicted_stage, "embedding": detection.embedding}
        | build_box_columns(detection.box)
        for run_id, result in results.items()
        for detection in result.detections
    ]
    insert_rows(db, Detection, rows)
    replace_candidates(db, {run_id: result.candidates for run_id, result in results.items()})
    db.execute(delete(RunBlock).where(RunBlock.run_id.in_(results)))
    image_loader = joinedload(Run.image).undefer(Image.placement)
    runs = db.scalars(
        select(Run).where(Run.id.in_(results)).options(image_loader).order_by(Run.image_id)
    ).all()
    for run in runs:
        image = run.image
        if footprint := _compute_valid_footprint(load_placement(image.placement), results[run.id]):
            _set_footprint(image, footprint)
            run.ground = image.footprint
        run.finished_at = get_utc_now()
        image.current_run_id, image.status = run.id, Status.DONE
    queue_pyramids(db, [run.image for run in runs])
    create_views_from_runs(db, runs)
    request_ranking(db, runs[0].image.survey_id, Priority.BACKGROUND)


def _compute_valid_footprint(placement: Placement | None, result: InferenceResult) -> shapely.Geometry | None:
    if placement is None or placement.kind != "map":
        return placement.compute_footprint() if placement else None
    # Simplify, since an irregular nodata boundary has a vertex every few pixels.
    return placement.transform_to_ground(shape(result.searched).simplify(0.75 / (placement.gsd_m or 1)))


def _set_footprint(image: Image, footprint: shapely.Geometry | None) -> None:
    image.footprint = mapping(footprint) if footprint else None
    image.west, image.south, image.east, image.north = footprint.bounds if footprint else (None,) * 4
