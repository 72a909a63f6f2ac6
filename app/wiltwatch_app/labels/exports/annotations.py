"""Loading of the reviewed annotations of each image in a survey."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray
from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from wiltwatch_app.db.corrections import CheckedArea
from wiltwatch_app.db.database import Database
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, TreeStatus, View, build_live_tree_clauses
from wiltwatch_app.db.verdicts import Reason, Verdict
from wiltwatch_app.geo.placement import Placement, load_placement
from wiltwatch_app.labels.exports.crowns import LABEL_BY_CLASS, AnnotationClass, Crown, CrownIndex
from wiltwatch_app.labels.exports.tiling import SplitLookup
from wiltwatch_app.labels.splits import Split, get_split_for_position, get_split_for_unlocated
from wiltwatch_models.core.source import Window

_DEFAULT_CROWN_AREA_M2 = 20.0
# Without this cap, one tree with an inaccurate position would mask out entire tiles.
_MAX_UNCERTAINTY_M = 10.0
# Exceeds `_MAX_UNCERTAINTY_M` plus a large crown, at any latitude where pines grow.
_SEARCH_MARGIN_DEGREES = 0.0005


@dataclass(frozen=True)
class ReviewedImage:
    image: Image
    crowns: CrownIndex
    checked_areas: list[Window]
    get_splits: SplitLookup


def iter_reviewed_images(database: Database, survey_id: int) -> Iterator[ReviewedImage]:
    """Yield each image in which a tree was decided or corrected, or an area was checked."""
    decided_clauses = [
        *build_live_tree_clauses(survey_id),
        Tree.status.in_((TreeStatus.CONFIRMED, TreeStatus.REJECTED)),
    ]
    verdict_view = aliased(View)
    # After a merge or split, a tree may no longer have the view on which it was reviewed.
    verdict_image_query = select(verdict_view.image_id).where(
        verdict_view.tree_id == Tree.id, verdict_view.image_id == Verdict.image_id
    )
    reviewed_query = (
        select(View.image_id, View.id)
        .join(Tree, Tree.id == View.tree_id)
        .outerjoin(Verdict, Verdict.client_id == Tree.verdict_id)
        .where(*decided_clauses)
        .where(
            View.edited
            | (View.image_id == func.coalesce(verdict_image_query.limit(1).scalar_subquery(), Tree.image_id))
        )
    )
    checked_query = select(CheckedArea.image_id).join(Image).where(Image.survey_id == survey_id)
    with database.open_read_session() as db:
        views = db.execute(reviewed_query).all()
        image_ids = {view.image_id for view in views} | set(db.scalars(checked_query))
        confirmed_positions = _load_confirmed_positions(db, survey_id)
    reviewed_view_ids = {view.id for view in views}

    for image_id in sorted(image_ids):
        # A transaction for each image, so that a slow download holds no connection.
        with database.open_read_session() as db:
            if (image := db.get(Image, image_id)) is None:
                continue
            reviewed = _load_reviewed_image(db, image, reviewed_view_ids, confirmed_positions)
        yield reviewed


def _load_reviewed_image(
    db: Session, image: Image, reviewed_view_ids: set[int], confirmed_positions: NDArray[np.float64]
) -> ReviewedImage:
    placement = load_placement(image.placement)
    fallback_split = get_split_for_unlocated(image.sha256, image.split)
    views = db.execute(
        select(View.id, View.tree_id, View.x0, View.y0, View.x1, View.y1, View.mask)
        .add_columns(Tree.status, Tree.reason, Tree.stage, Tree.lon, Tree.lat)
        .outerjoin(Tree, Tree.id == View.tree_id)
        .where(View.image_id == image.id)
        .order_by(View.id)
    ).all()
    crowns = []
    for view in views:
        annotation_class = _get_annotation_class(view.status, view.reason)
        crowns.append(
            Crown(
                (max(view.x0, 0), max(view.y0, 0), min(view.x1, image.width), min(view.y1, image.height)),
                annotation_class,
                split=fallback_split if view.lon is None else get_split_for_position(view.lon, view.lat),
                judged=view.id in reviewed_view_ids and annotation_class in LABEL_BY_CLASS,
                mask=shapely.geometry.shape(view.mask)
                if view.mask and annotation_class is AnnotationClass.DISEASED
                else None,
                tree_id=view.tree_id,
                stage=view.stage and view.stage.value,
            )
        )
    if placement and (footprint := placement.compute_footprint()):
        west, south, east, north = footprint.buffer(_SEARCH_MARGIN_DEGREES).bounds
        nearby = confirmed_positions[
            (
                (confirmed_positions[:, 1:3] > (west, south)) & (confirmed_positions[:, 1:3] < (east, north))
            ).all(axis=1)
        ]
        crowns += _project_unseen_crowns(
            placement, nearby[~np.isin(nearby[:, 0], [view.tree_id or 0 for view in views])]
        )
    crowns = _exclude_unmarked_duplicates(db, image, crowns)
    area_query = select(CheckedArea).where(CheckedArea.image_id == image.id).order_by(CheckedArea.id)
    checked_areas = [Window(*map(round, area.box)) for area in db.scalars(area_query)]
    checked_areas = [area for area in checked_areas if area.width and area.height]
    return ReviewedImage(
        image, CrownIndex(crowns), checked_areas, partial(_get_splits_at_pixels, placement, fallback_split)
    )


def _exclude_unmarked_duplicates(db: Session, image: Image, crowns: list[Crown]) -> list[Crown]:
    """Mark as undecided each detection rejected with no reason whose centre is on a confirmed tree's crown.

    The grid has no reasons, so a second box on a diseased crown is often rejected in this way.
    """
    query = select(Tree.id).join(Tree.views).where(View.image_id == image.id, ~View.edited)
    tree_ids = set(db.scalars(query.where(Tree.status == TreeStatus.REJECTED, Tree.reason.is_(None))))
    confirmed_classes = (AnnotationClass.DISEASED, AnnotationClass.UNSEEN)
    confirmed_index = shapely.STRtree(
        [shapely.box(*crown.box) for crown in crowns if crown.annotation_class in confirmed_classes]
    )
    return [
        replace(crown, annotation_class=AnnotationClass.UNDECIDED, judged=False)
        if crown.tree_id in tree_ids and confirmed_index.query(shapely.box(*crown.box).centroid).size
        else crown
        for crown in crowns
    ]


def _get_annotation_class(status: TreeStatus | None, reason: Reason | None) -> AnnotationClass:
    if status is TreeStatus.CONFIRMED:
        return AnnotationClass.DISEASED
    # A duplicate is a second box on a crown that may be diseased, so it is not a negative example.
    if status is TreeStatus.REJECTED and reason is not Reason.DUPLICATE:
        return AnnotationClass.LOOKALIKE
    return AnnotationClass.UNDECIDED


def _load_confirmed_positions(db: Session, survey_id: int) -> NDArray[np.float64]:
    """Return an (N, 5) array of id, lon, lat, accuracy in metres and crown area in square metres."""
    area_m2 = func.coalesce(Tree.crown_area_m2, _DEFAULT_CROWN_AREA_M2)
    query = select(Tree.id, Tree.lon, Tree.lat, func.coalesce(Tree.accuracy_m, 0), area_m2).where(
        *build_live_tree_clauses(survey_id),
        Tree.status == TreeStatus.CONFIRMED,
        Tree.lon.is_not(None),
        Tree.position_source.is_distinct_from("camera_position"),
    )
    return np.array([tuple(row) for row in db.execute(query)], float).reshape(-1, 5)


def _project_unseen_crowns(placement: Placement, trees: NDArray[np.float64]) -> list[Crown]:
    """Return the possible boxes in this image of `trees`, confirmed in other images but missed here."""
    pixels = placement.project_lonlat(trees[:, 1:3]) if len(trees) else np.empty((0, 2))
    is_projected = ~np.isnan(pixels[:, 0])
    if not is_projected.any():
        return []
    pixels, (_, _, _, accuracy_m, area_m2) = pixels[is_projected], trees[is_projected].T
    clipped_pixels = np.clip(pixels, 0, (placement.width, placement.height))
    uncertainty_m = np.minimum(
        np.fmax(accuracy_m, placement.locate_pixels(clipped_pixels).accuracy_m), _MAX_UNCERTAINTY_M
    )
    radii_px = (np.sqrt(area_m2 / np.pi) + uncertainty_m) / placement.compute_gsd(clipped_pixels)
    return [
        Crown((x - radius, y - radius, x + radius, y + radius), AnnotationClass.UNSEEN)
        for (x, y), radius in zip(pixels.tolist(), radii_px.tolist(), strict=True)
        if radius > 0
    ]


def _get_splits_at_pixels(
    placement: Placement | None, fallback_split: Split, pixels: NDArray[np.float64]
) -> set[Split]:
    positions = placement.locate_pixels(pixels).lonlat if placement else np.empty((0, 2))
    valid_positions = positions[~np.isnan(positions[:, 0])]
    return {get_split_for_position(lon, lat) for lon, lat in valid_positions.tolist()} or {fallback_split}
