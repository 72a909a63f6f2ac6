"""The stored inputs of registration, and the scheduling of photos whose neighbours have changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from scipy.spatial import KDTree
from sqlalchemy import ColumnElement, exists, or_, select
from sqlalchemy.orm import Session, undefer

from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES, Status
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.geo.camera_prior import CameraPrior
from wiltwatch_app.geo.local_frame import LocalFrame, convert_to_points
from wiltwatch_app.imagery.registration import BlockPhoto
from wiltwatch_app.photogrammetry.registration.neighbourhood import MAX_BLOCK_RADIUS_M, select_block
from wiltwatch_app.photogrammetry.scene import MAX_DAYS_APART
from wiltwatch_app.storage import Storage
from wiltwatch_app.tasks.queue import INSPECT_TASK_KIND, REGISTER_TASK_KIND, Priority, enqueue_tasks
from wiltwatch_app.tiles.derived_files import build_feature_region

# Covers the difference between distances that are computed in two local frames.
_RADIUS_TOLERANCE = 1.001

AWAITS_REGISTRATION = exists().where(
    Task.image_id == Image.id,
    Task.kind.in_((INSPECT_TASK_KIND, REGISTER_TASK_KIND)),
    Task.status.in_(UNFINISHED_STATUSES),
)


@dataclass(frozen=True)
class Block:
    """A photo and the neighbours with which it is registered."""

    photo: BlockPhoto
    members: list[BlockPhoto]
    radius_m: float


def load_block(db: Session, storage: Storage, image: Image) -> Block:
    prior = CameraPrior.model_validate(image.camera_prior)
    candidates = db.execute(
        select(Image.id, Image.camera_lon, Image.camera_lat)
        .where(
            *_build_vicinity_clauses(image.survey_id, [prior.lonlat]), *_build_date_clauses(prior.taken_at)
        )
        .order_by(Image.id != image.id, Image.sha256)
    ).all()
    indices, radius_m = select_block(
        LocalFrame(*prior.lonlat).convert_to_metres(np.array([row[1:] for row in candidates]))
    )
    member_query = select(Image).where(Image.id.in_(candidates[index].id for index in indices))
    members = {
        member.id: BlockPhoto(
            CameraPrior.model_validate(member.camera_prior), build_feature_region(storage, member)
        )
        for member in db.scalars(member_query.options(undefer(Image.camera_prior)).order_by(Image.id))
    }
    return Block(members[image.id], list(members.values()), radius_m)


def save_camera_priors(
    db: Session, images: Sequence[Image], priors: Mapping[int, CameraPrior | None], job_id: int | None
) -> None:
    """Store `priors`, by image id, and queue those images and the photos whose blocks they change."""
    positions = []
    for image in images:
        prior = priors[image.id]
        old_prior = CameraPrior.model_validate(image.camera_prior) if image.camera_prior else None
        # An unchanged prior counts too, because the image may have been moved from another survey.
        positions += [camera.lonlat for camera in (prior, old_prior) if camera]
        if prior != old_prior:
            image.camera_prior = prior.model_dump(mode="json") if prior else None
            image.camera_lon, image.camera_lat = prior.lonlat if prior else (None, None)
            image.taken_at = prior.taken_at if prior else image.taken_at
            image.measurement = image.block_radius_m = None
    survey_id = images[0].survey_id
    enqueue_registration(db, survey_id, [image.id for image in images if priors[image.id]], job_id)
    if positions:
        enqueue_registration(db, survey_id, _list_affected_image_ids(db, survey_id, positions), job_id)


def enqueue_registration(db: Session, survey_id: int, image_ids: Sequence[int], job_id: int | None) -> None:
    """Queue a registration task for each of `image_ids`. A finished image stays finished meanwhile."""
    columns = {
        "kind": REGISTER_TASK_KIND,
        "survey_id": survey_id,
        "job_id": job_id,
        "priority": Priority.NORMAL.value,
    }
    enqueue_tasks(db, [Task(image_id=image_id, **columns) for image_id in image_ids])


def _list_affected_image_ids(
    db: Session, survey_id: int, positions: Sequence[tuple[float, float]]
) -> list[int]:
    """Return the registered photos that have any of `positions` within their block's radius."""
    rows = db.execute(
        select(Image.id, Image.block_radius_m, Image.camera_lon, Image.camera_lat).where(
            *_build_vicinity_clauses(survey_id, positions),
            Image.block_radius_m.is_not(None),
            Image.status.not_in((Status.FAILED, Status.CANCELLED)),
            ~AWAITS_REGISTRATION,
        )
    ).all()
    if not rows:
        return []
    frame = LocalFrame(*positions[0])
    distances_m = KDTree(frame.convert_to_metres(positions)).query(
        frame.convert_to_metres(np.array([row[2:] for row in rows]))
    )[0]
    is_affected = distances_m <= _RADIUS_TOLERANCE * np.array([row.block_radius_m for row in rows])
    return [rows[index].id for index in np.flatnonzero(is_affected).tolist()]


def _build_vicinity_clauses(
    survey_id: int, positions: Sequence[tuple[float, float]]
) -> list[ColumnElement[bool]]:
    """Select the survey's cameras in the bounding box of `positions`, extended by `MAX_BLOCK_RADIUS_M`."""
    lonlat, margin = (
        convert_to_points(positions),
        MAX_BLOCK_RADIUS_M / LocalFrame(*positions[0]).metres_per_degree,
    )
    (west, south), (east, north) = (
        (lonlat.min(axis=0) - margin).tolist(),
        (lonlat.max(axis=0) + margin).tolist(),
    )
    return [
        Image.survey_id == survey_id,
        Image.camera_lat.between(south, north),
        Image.camera_lon.between(west, east),
    ]


def _build_date_clauses(taken_at: datetime | None) -> list[ColumnElement[bool]]:
    if taken_at is None:
        return []
    limit = timedelta(days=MAX_DAYS_APART)
    return [or_(Image.taken_at.is_(None), Image.taken_at.between(taken_at - limit, taken_at + limit))]
