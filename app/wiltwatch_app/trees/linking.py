"""The task that links the views of a survey into trees.

A task regroups the images that requested linking, together with those that overlap them. Groups are computed
from the images and boxes alone, in a canonical order, outside any transaction. The result is then reconciled
with the current trees and verdicts under the survey lock.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from shapely.geometry import shape
from sqlalchemy import select, update
from sqlalchemy.orm import Session, undefer

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.photogrammetry.linking import LinkResult, link_rays
from wiltwatch_app.photogrammetry.scene import Indices
from wiltwatch_app.tasks.queue import SaveCallback
from wiltwatch_app.tiles.derived_files import build_feature_region
from wiltwatch_app.trees import denormalization, lifecycle, propagation
from wiltwatch_app.trees.imported_trees import merge_imported_trees
from wiltwatch_app.trees.link_scope import LinkScope, select_link_scope
from wiltwatch_app.trees.regrouping import ViewState, convert_to_epoch_days, plan_regrouping
from wiltwatch_app.trees.scene_builder import ImageObservations, LinkablePlacement, Scene
from wiltwatch_app.trees.scheduling import enqueue_link_task
from wiltwatch_app.trees.tie_points import TiePointFinder
from wiltwatch_app.trees.triangulation import refine_tree_positions
from wiltwatch_app.trees.views import reassign_views


@dataclass(frozen=True)
class SurveySnapshot:
    """The state of the images in `scope` when linking started."""

    scope: LinkScope
    interior_views: set[int]
    images: list[Image]  # linkable images only
    observations: list[ImageObservations]
    linkable_views: list[int]  # the view id of each box in `observations`


@dataclass(frozen=True)
class LinkSolution:
    scene: Scene
    link_result: LinkResult
    views: Indices  # the view id of each ray


def link_survey(context: AppContext, survey_id: int) -> SaveCallback:
    with context.database.open_read_session() as db:
        snapshot = _load_snapshot(db, survey_id)
    solution = None
    if len(snapshot.observations) > 1:
        scene = Scene(snapshot.observations)
        if len(scene.rays):
            regions = [build_feature_region(context.storage, image) for image in snapshot.images]
            link_result = link_rays(scene.frames, scene.rays, TiePointFinder(scene, regions))
            solution = LinkSolution(scene, link_result, np.array(snapshot.linkable_views)[scene.box])
    return partial(_save_solution, survey_id=survey_id, snapshot=snapshot, solution=solution)


def _load_snapshot(db: Session, survey_id: int) -> SurveySnapshot:
    scope = select_link_scope(db, survey_id)
    rows = db.execute(
        select(View.image_id, View.id, View.y0, View.x0, View.y1, View.x1, View.lon.is_not(None)).where(
            build_in_clause(View.image_id, scope.solved_ids)
        )
    ).all()
    image_query = select(Image).where(build_in_clause(Image.id, {row.image_id for row in rows}))
    images = db.scalars(image_query.options(undefer(Image.placement))).all()
    boxes_by_image: dict[int, list[tuple[float, float, float, float, int]]] = {
        image.id: [] for image in images
    }
    for image_id, view_id, y0, x0, y1, x1, is_located in rows:
        if is_located and image_id in boxes_by_image:
            boxes_by_image[image_id].append((y0, x0, y1, x1, view_id))

    interior_views = {row.id for row in rows if row.image_id in scope.interior_ids}
    snapshot = SurveySnapshot(scope, interior_views, [], [], [])
    for image in sorted(images, key=lambda image: image.sha256):
        boxes = sorted(boxes_by_image[image.id])
        placement = load_placement(image.placement) if boxes else None
        if isinstance(placement, LinkablePlacement) and image.footprint:
            corners = np.array(boxes)[:, [1, 0, 3, 2]]
            snapshot.images.append(image)
            snapshot.observations.append(
                ImageObservations(
                    placement, shape(image.footprint), convert_to_epoch_days(image.taken_at), corners
                )
            )
            snapshot.linkable_views.extend(box[4] for box in boxes)
    return snapshot


def _save_solution(
    db: Session, survey_id: int, snapshot: SurveySnapshot, solution: LinkSolution | None
) -> None:
    regrouped_view_ids = _apply_regrouping(db, survey_id, snapshot, solution) if solution else set()
    create_trees_for_unassigned_views(db, survey_id, snapshot.interior_views)
    if solution:
        refine_tree_positions(db, regrouped_view_ids, solution.scene, solution.link_result, solution.views)
    propagation.copy_records_to_survey(db, survey_id)
    # An image that requested linking again after the snapshot stays unlinked until the next task.
    request_counts = snapshot.scope.request_counts
    requests = db.execute(
        select(Image.id, Image.link_request_count).where(
            Image.survey_id == survey_id, Image.link_request_count > 0
        )
    ).all()
    served_ids = [image_id for image_id, count in requests if request_counts.get(image_id) == count]
    db.execute(
        update(Image).where(build_in_clause(Image.id, served_ids)).values(linked=True, link_request_count=0)
    )
    if len(served_ids) < len(requests):
        enqueue_link_task(db, survey_id, max_defer_s=0)


def _load_affected_views(
    db: Session, survey_id: int, view_ids: set[int], group_by_view: dict[int, int]
) -> tuple[list[ViewState], dict[int, int]]:
    """Return the states of `view_ids` and of the other views of their trees, and those trees' numbers by id.

    A tree with a view outside `view_ids` keeps all its views, because not all of them were solved.
    """
    query = select(
        View.id,
        View.image_id,
        View.tree_id,
        (View.pinned | View.edited).label("is_modified"),
        Image.taken_at,
        Image.survey_id,
    ).join(Image, Image.id == View.image_id)
    # An image may have been moved to another survey since the snapshot.
    views = {
        row.id: row
        for row in db.execute(query.where(build_in_clause(View.id, view_ids)))
        if row.survey_id == survey_id
    }
    tree_ids = {view.tree_id for view in views.values() if view.tree_id}
    views |= {row.id: row for row in db.execute(query.where(build_in_clause(View.tree_id, tree_ids)))}
    trees = db.execute(
        select(Tree.id, Tree.number, Tree.best_view_id).where(build_in_clause(Tree.id, tree_ids))
    ).all()
    best_view_ids = {tree.best_view_id for tree in trees}
    reviewed_view_ids = lifecycle.load_reviewed_view_ids(db, survey_id, tree_ids)
    partial_tree_ids = {view.tree_id for view in views.values() if view.id not in view_ids}
    members = [
        ViewState(
            view=view.id,
            image=view.image_id,
            day=convert_to_epoch_days(view.taken_at),
            tree=view.tree_id,
            group=group_by_view.get(view.id) if view.id in view_ids else None,
            anchored=view.is_modified or view.id in reviewed_view_ids or view.tree_id in partial_tree_ids,
            best=view.id in best_view_ids,
        )
        for _, view in sorted(views.items())
    ]
    return members, {tree.id: tree.number for tree in trees}


def _apply_regrouping(
    db: Session, survey_id: int, snapshot: SurveySnapshot, solution: LinkSolution
) -> set[int]:
    """Regroup the crowns that the interior images show, and return the ids of their views."""
    group_by_view = dict(
        zip(solution.views.tolist(), _rank_groups_north_to_south(solution).tolist(), strict=True)
    )
    groups = {group_by_view[view_id] for view_id in snapshot.interior_views & group_by_view.keys()}
    view_ids = snapshot.interior_views | {
        view_id for view_id, group in group_by_view.items() if group in groups
    }
    members, tree_numbers = _load_affected_views(db, survey_id, view_ids, group_by_view)
    members = merge_imported_trees(db, survey_id, members)
    plan = plan_regrouping(members, tree_numbers)

    moved_view_ids = plan.moves.keys() | {view_id for group in plan.new_trees for view_id in group}
    changed_tree_ids = {member.tree for member in members if member.tree and member.view in moved_view_ids}
    reassign_views(db, dict(plan.moves))
    lifecycle.create_trees(db, survey_id, plan.new_trees)
    lifecycle.mark_trees_merged(db, plan.successors)
    denormalization.refresh_trees(db, changed_tree_ids | set(plan.moves.values()))
    return {member.view for member in members}


def _rank_groups_north_to_south(solution: LinkSolution) -> Indices:
    """Return each ray's group, numbered north to south so that close tree numbers are close on the map."""
    track = solution.link_result.track
    mean_northing = np.bincount(track, solution.scene.rays.ground[:, 1]) / np.bincount(track)
    return np.argsort(np.argsort(-mean_northing, kind="stable"))[track]


def create_trees_for_unassigned_views(db: Session, survey_id: int, view_ids: set[int] | None) -> None:
    """Create a tree for each view that has none, limited to `view_ids` unless that is None."""
    unassigned_ids = db.scalars(
        select(View.id)
        .join(Image, Image.id == View.image_id)
        .where(Image.survey_id == survey_id, View.tree_id.is_(None))
        .order_by(View.id)
    )
    lifecycle.create_trees(
        db, survey_id, [[view_id] for view_id in unassigned_ids if view_ids is None or view_id in view_ids]
    )
