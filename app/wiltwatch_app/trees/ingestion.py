"""Creation of views and trees from a finished run, and transfer of the image's existing views to it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from wiltwatch_app.core.batches import iter_id_batches
from wiltwatch_app.db.bulk import insert_rows, update_rows
from wiltwatch_app.db.images import Detection, Image, Run
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.tasks import progress
from wiltwatch_app.trees import denormalization, lifecycle, propagation
from wiltwatch_app.trees.scheduling import has_neighbours, request_linking
from wiltwatch_app.trees.views import Columns, build_position_columns, build_view_columns
from wiltwatch_models.core.boxes import (
    SAME_CROWN_IOS,
    SAME_CROWN_IOU,
    compute_box_areas,
    compute_intersection_area,
    compute_iou,
    find_intersecting_pairs,
    make_box_array,
    match_boxes,
)
from wiltwatch_models.core.detection import DISEASED, Box


def create_views_from_runs(db: Session, runs: Sequence[Run]) -> None:
    """Create views and trees from the detections of `runs`, which must belong to one survey.

    Call in the transaction that makes each run its image's current run. A detection that matches an existing
    view of the image updates that view. The others become trees immediately, unless another image may
    overlap: then they wait for linking, so that no tree is reviewed twice.
    """
    db.flush()
    survey_id = lock_survey(db, runs[0].image.survey_id).id
    detections_by_run, views_by_image = defaultdict(list), defaultdict(list)
    detection_query = select(Detection).where(
        Detection.run_id.in_(run.id for run in runs), Detection.label == DISEASED
    )
    for detection in db.scalars(detection_query.order_by(Detection.y0, Detection.x0, Detection.id)):
        detections_by_run[detection.run_id].append(detection)
    view_query = select(View).where(View.image_id.in_(run.image_id for run in runs))
    for view in db.scalars(view_query.order_by(View.id)):
        views_by_image[view.image_id].append(view)
    existing_tree_ids = {
        view.tree_id for image_views in views_by_image.values() for view in image_views if view.tree_id
    }

    images_to_link = [
        run.image
        for run in runs
        if (detections_by_run[run.id] or views_by_image[run.image_id]) and has_neighbours(db, run.image)
    ]
    isolated_image_ids = [run.image_id for run in runs if run.image not in images_to_link]
    new_views_by_image = {
        run.image_id: _transfer_views(db, run.image, views_by_image[run.image_id], detections_by_run[run.id])
        for run in runs
    }
    insert_rows(db, View, list(chain(*new_views_by_image.values())))
    if images_to_link:
        for image in images_to_link:
            image.linked = False
        request_linking(db, survey_id, [image.id for image in images_to_link])
        progress.reopen_jobs(db, [image.id for image in images_to_link if new_views_by_image[image.id]])
    if existing_tree_ids:
        denormalization.refresh_trees(db, existing_tree_ids)
    unassigned_query = (
        select(View.id).where(View.image_id.in_(isolated_image_ids), View.tree_id.is_(None)).order_by(View.id)
    )
    lifecycle.create_trees(db, survey_id, [[view] for view in db.scalars(unassigned_query)])
    isolated_views = chain(*(new_views_by_image[image_id] for image_id in isolated_image_ids))
    propagation.copy_records_near(db, survey_id, [(view["lon"], view["lat"]) for view in isolated_views])


def _transfer_views(
    db: Session, image: Image, existing_views: Sequence[View], detections: Sequence[Detection]
) -> list[Columns]:
    """Update `existing_views` from matching `detections`, and return view columns for the unmatched
    detections.

    An additional detection of a manually boxed crown is deleted.
    """
    new_columns = build_view_columns(image, detections)
    if not existing_views:
        return new_columns
    tree_ids = {view.tree_id for view in existing_views if view.tree_id}
    reviewed_view_ids = lifecycle.load_reviewed_view_ids(db, image.survey_id, tree_ids)
    matches = match_boxes([view.box for view in existing_views], [item.box for item in detections])
    _match_by_original_box(db, existing_views, detections, matches)
    relocated_columns = build_position_columns(image, [(view.box, view.mask) for view in existing_views])

    edited_boxes = [view.box for view in existing_views if view.edited]
    updates, unmatched_views = [], []
    for index, view in enumerate(existing_views):
        if index in matches:
            columns = new_columns[matches[index]]
            if view.edited:
                columns = relocated_columns[index] | {
                    name: columns[name] for name in ("detection_id", "score")
                }
            updates.append({"id": view.id} | columns)
        elif view.edited or view.id in reviewed_view_ids:
            updates.append({"id": view.id} | relocated_columns[index])
        else:
            unmatched_views.append(view)
    update_rows(db, View, updates)
    _delete_views(db, unmatched_views)
    unmatched_indices = sorted(set(range(len(detections))) - set(matches.values()))
    duplicate_indices = {
        unmatched_indices[item]
        for item in _find_duplicate_views(edited_boxes, [new_columns[index] for index in unmatched_indices])
    }
    for batch in iter_id_batches(new_columns[index]["detection_id"] for index in duplicate_indices):
        db.execute(delete(Detection).where(Detection.id.in_(batch)))
    return [new_columns[index] for index in unmatched_indices if index not in duplicate_indices]


def _find_duplicate_views(edited_boxes: Sequence[Box], views: Sequence[Columns]) -> list[int]:
    """Return the indices of `views` that duplicate any of `edited_boxes` by the model's suppression rule."""
    edited_array = make_box_array(edited_boxes)
    view_array = make_box_array([[view[column] for column in ("x0", "y0", "x1", "y1")] for view in views])
    view_indices, edited_indices = find_intersecting_pairs(view_array, edited_array)
    a, b = view_array[view_indices], edited_array[edited_indices]
    is_contained = compute_intersection_area(a, b) > SAME_CROWN_IOS * compute_box_areas(a)
    return [int(index) for index in view_indices[is_contained | (compute_iou(a, b) > SAME_CROWN_IOU)]]


def _match_by_original_box(
    db: Session, existing_views: Sequence[View], detections: Sequence[Detection], matches: dict[int, int]
) -> None:
    """Add to `matches` the unmatched edited views whose original detection box matches a new detection."""
    moved_indices = [
        i for i, view in enumerate(existing_views) if view.edited and view.detection_id and i not in matches
    ]
    unmatched_indices = sorted(set(range(len(detections))) - set(matches.values()))
    original_boxes = [
        db.get_one(Detection, existing_views[index].detection_id).box for index in moved_indices
    ]
    for old_index, new_index in match_boxes(
        original_boxes, [detections[index].box for index in unmatched_indices]
    ).items():
        matches[moved_indices[old_index]] = unmatched_indices[new_index]


def _delete_views(db: Session, views: Sequence[View]) -> None:
    """Delete views, and supersede the trees that are left with none."""
    last_detection_by_tree = {view.tree_id: view.detection_id for view in views if view.tree_id}
    for batch in iter_id_batches(view.id for view in views):
        db.execute(delete(View).where(View.id.in_(batch)))
    for batch in iter_id_batches(last_detection_by_tree):
        empty_tree_ids = db.scalars(select(Tree.id).where(Tree.id.in_(batch), ~Tree.views.any()))
        lifecycle.supersede_trees(
            db, {tree_id: last_detection_by_tree[tree_id] for tree_id in empty_tree_ids}
        )
