"""Inserts georeferenced images and their detections into a database, as a worker does when a run finishes."""

import hashlib
from collections.abc import Iterable
from typing import Any

from shapely.geometry import mapping
from sqlalchemy.orm import Session

from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.images import Detection, Image, Run
from wiltwatch_app.db.jobs import Status
from wiltwatch_app.geo.placement import Placement
from wiltwatch_app.trees.ingestion import create_views_from_runs
from wiltwatch_app.trees.views import build_box_columns


def add_image(
    db: Session, survey_id: int, placement: Placement, boxes: Iterable[Any], **columns: Any
) -> Image:
    """Insert an image and a finished run, without a file. Equal placements give equal SHA-256 values."""
    sha256 = hashlib.sha256(placement.model_dump_json().encode()).hexdigest()
    defaults = {"sha256": sha256, "name": f"{sha256[:8]}.JPG", "size_bytes": 1, "status": Status.DONE}
    db.add(image := Image(survey_id=survey_id, **defaults | columns))
    finish_run(db, image, boxes, placement)
    return image


def finish_run(db: Session, image: Image, boxes: Iterable[Any], placement: Placement | None = None) -> None:
    if placement:
        set_image_georeference(image, placement)
    db.add(
        run := Run(
            image=image, model_version="generated", gsd_m=image.gsd_m or 0.08, finished_at=get_utc_now()
        )
    )
    db.flush()
    image.current_run_id = run.id
    for x0, y0, x1, y1 in boxes:
        db.add(
            Detection(
                run_id=run.id, score=0.8, **build_box_columns((float(x0), float(y0), float(x1), float(y1)))
            )
        )
    create_views_from_runs(db, [run])


def set_image_georeference(image: Image, placement: Placement) -> None:
    image.width, image.height, image.gsd_m = placement.width, placement.height, placement.gsd_m
    image.placement, image.position_source = placement.model_dump(mode="json"), placement.source
    if footprint := placement.compute_footprint():
        image.footprint = mapping(footprint)
        image.west, image.south, image.east, image.north = footprint.bounds
