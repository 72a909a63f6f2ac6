"""Position refinement: moves a tree to its ray intersection if that is more accurate than every view."""

import math

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import build_in_clause, update_rows
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.geo.camera import CameraPlacement
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.photogrammetry.linking import LinkResult, compute_track_positions
from wiltwatch_app.photogrammetry.scene import SIGMAS_95, Flags, Floats, Indices
from wiltwatch_app.trees import denormalization
from wiltwatch_app.trees.scene_builder import LinkablePlacement, Scene

# This fraction of the GPS error is common to a whole flight, so averaging over photos does not reduce it.
COMMON_GPS_ERROR_FRACTION = 0.75
# About 1 cm in longitude, latitude and accuracy. Smaller changes are not written.
POSITION_TOLERANCE = (1e-7, 1e-7, 0.01)


def refine_tree_positions(
    db: Session, view_ids: set[int], scene: Scene, link_result: LinkResult, ray_view_ids: Indices
) -> None:
    """Move each tree of `view_ids` to its ray intersection where that improves its accuracy.

    `ray_view_ids` is the view id of each ray. Rays are grouped by their current trees, with manual changes.
    """
    located_query = select(View.id, View.tree_id, View.accuracy_m).where(
        build_in_clause(View.id, view_ids), View.tree_id.is_not(None), View.accuracy_m.is_not(None)
    )
    tree_and_accuracy = {
        view_id: (tree_id, accuracy_m) for view_id, tree_id, accuracy_m in db.execute(located_query)
    }
    ray_indices = np.flatnonzero([view_id in tree_and_accuracy for view_id in ray_view_ids.tolist()])
    if not len(ray_indices):
        return
    ray_tree_ids, view_accuracy_m = np.array(
        [tree_and_accuracy[view_id] for view_id in ray_view_ids[ray_indices].tolist()]
    ).T
    tree_ids, track = np.unique(ray_tree_ids.astype(np.intp), return_inverse=True)
    positions, is_improved = intersect_tracks(scene, link_result, ray_indices, track, view_accuracy_m)

    refined_query = select(Tree.id, Tree.lon, Tree.lat, Tree.accuracy_m).where(
        build_in_clause(Tree.id, tree_ids.tolist()), Tree.position_source == denormalization.INTERSECTED
    )
    previous_positions = {tree_id: position for tree_id, *position in db.execute(refined_query)}
    updates = [
        {"id": tree_id, "position_source": denormalization.INTERSECTED}
        | dict(zip(("lon", "lat", "accuracy_m"), position.tolist(), strict=True))
        for tree_id, position in zip(tree_ids[is_improved].tolist(), positions[is_improved], strict=True)
        if not (np.abs(position - previous_positions.pop(tree_id, np.nan)) < POSITION_TOLERANCE).all()
    ]
    update_rows(db, Tree, updates)
    denormalization.refresh_trees(db, previous_positions)


def intersect_tracks(
    scene: Scene, link_result: LinkResult, ray_indices: Indices, track: Indices, view_accuracy_m: Floats
) -> tuple[Floats, Flags]:
    """Intersect the rays at `ray_indices`, grouped by `track`.

    Returns each track's (T, 3) longitude, latitude and accuracy in metres, and a (T,) mask of the tracks for
    which that accuracy is better than the `view_accuracy_m` of each of their rays.
    """
    rays, sizes = link_result.rays[ray_indices], np.bincount(track)
    points, sigma_m = compute_track_positions(scene.frames, rays, track, link_result.poses)
    image_errors_m = np.array([_estimate_common_error_m(image.placement) for image in scene.images])
    common_error_m = np.bincount(track, image_errors_m[scene.frames.image[rays.frame]]) / sizes
    accuracy_m = np.hypot(SIGMAS_95 * sigma_m, common_error_m)
    # Positions from a rotated photo are wrong regardless of their stated accuracy.
    best_accuracy_m = np.full(len(sizes), np.inf)
    np.minimum.at(
        best_accuracy_m, track, np.where(link_result.is_rotated[ray_indices], np.inf, view_accuracy_m)
    )
    is_improved = (accuracy_m < best_accuracy_m) & ((sizes > 1) | np.isinf(best_accuracy_m))
    return np.column_stack([scene.local.convert_to_lonlat(points[:, :2]), accuracy_m]), is_improved


def _estimate_common_error_m(placement: LinkablePlacement) -> float:
    """Return the error bound that an image shares with its neighbours, which averaging does not reduce."""
    if isinstance(placement, MeasuredPlacement):
        return math.hypot(placement.gps_error_m, placement.pointing_error * placement.height_m)
    stated_error_m = placement.gps_error_m if isinstance(placement, CameraPlacement) else placement.accuracy_m
    return COMMON_GPS_ERROR_FRACTION * stated_error_m
