"""Selection of the images for one link task, so that its cost does not depend on the size of the survey."""

from dataclasses import dataclass

import numpy as np
import shapely
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Image
from wiltwatch_app.geo.local_frame import FloatArray, LocalFrame
from wiltwatch_app.photogrammetry.scene import Indices

MAX_REQUESTED_IMAGES = 1000
# Images whose bounds are this close may show the same crown.
OVERLAP_MARGIN_M = 20.0

_BOUNDS = (Image.west, Image.south, Image.east, Image.north)


@dataclass(frozen=True)
class LinkScope:
    request_counts: dict[int, int]
    """`Image.link_request_count` of the images whose requests this task serves, by image id."""
    solved_ids: set[int]
    """The requested images and those that overlap them."""
    interior_ids: set[int]
    """The solved images that overlap only solved images. Only the trees that these show are regrouped."""


def select_link_scope(db: Session, survey_id: int) -> LinkScope:
    rows = db.execute(
        select(Image.id, Image.link_request_count, *_BOUNDS)
        .where(Image.survey_id == survey_id, Image.link_request_count > 0)
        .order_by(Image.id)
    ).all()
    located = [row for row in rows if row.west is not None]
    bounds = np.array([row[2:] for row in located]).reshape(-1, 4)
    indices = _select_compact_part(bounds)
    requested = [located[index] for index in indices] + [row for row in rows if row.west is None]
    requested_ids = {row.id for row in requested}
    solved = _find_overlapping_images(db, survey_id, bounds[indices])
    solved_bounds = np.array(list(solved.values())).reshape(-1, 4)
    outer = _find_overlapping_images(db, survey_id, solved_bounds)
    outer_bounds = np.array([outer[image_id] for image_id in outer.keys() - solved.keys()]).reshape(-1, 4)
    border_ids = {*np.array(list(solved), np.intp)[_find_overlaps(solved_bounds, outer_bounds)].tolist()}
    return LinkScope(
        request_counts={row.id: row.link_request_count for row in requested},
        solved_ids=requested_ids | solved.keys(),
        interior_ids=requested_ids | (solved.keys() - border_ids),
    )


def _select_compact_part(bounds: FloatArray) -> Indices:
    """Halve the (N, 4) `bounds` along their longer axis, keeping the west or north, until few remain."""
    indices, centres = np.arange(len(bounds)), (bounds[:, :2] + bounds[:, 2:]) / 2 * (1, -1)
    while len(indices) > MAX_REQUESTED_IMAGES:
        extent_m = np.ptp(centres[indices], axis=0) * LocalFrame(*bounds[0, :2]).metres_per_degree
        order = np.argsort(centres[indices, extent_m.argmax()], kind="stable")
        indices = indices[order[: max(len(indices) // 2, MAX_REQUESTED_IMAGES)]]
    return indices


def _add_margin(bounds: FloatArray) -> FloatArray:
    margin = OVERLAP_MARGIN_M / LocalFrame(*bounds[0, :2]).metres_per_degree
    return np.asarray(bounds + np.concatenate([-margin, margin]))


def _find_overlaps(candidates: FloatArray, bounds: FloatArray) -> Indices:
    """Return the indices of the (N, 4) `candidates` that overlap any of the (M, 4) `bounds`."""
    if not len(bounds):
        return np.empty(0, np.intp)
    index = shapely.STRtree(shapely.box(*candidates.T))
    return np.unique(index.query(shapely.box(*_add_margin(bounds).T))[1])


def _find_overlapping_images(db: Session, survey_id: int, bounds: FloatArray) -> dict[int, FloatArray]:
    """Return the bounds, by id, of the survey's images that overlap any of the (N, 4) `bounds`."""
    if not len(bounds):
        return {}
    extended = _add_margin(bounds)
    (west, south), (east, north) = extended[:, :2].min(axis=0).tolist(), extended[:, 2:].max(axis=0).tolist()
    rows = db.execute(
        select(Image.id, *_BOUNDS).where(
            Image.survey_id == survey_id,
            Image.north > south,
            Image.south < north,
            Image.east > west,
            Image.west < east,
        )
    ).all()
    candidates = np.array([row[1:] for row in rows]).reshape(-1, 4)
    return {rows[index].id: candidates[index] for index in _find_overlaps(candidates, bounds)}
