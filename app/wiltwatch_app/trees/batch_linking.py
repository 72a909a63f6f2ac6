"""Linking of local images' detections into trees without a database, for `wiltwatch detect --trees`."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from wiltwatch_app.imagery.batch_detection import GeoreferencedDetection, ImageResult
from wiltwatch_app.photogrammetry.linking import link_rays
from wiltwatch_app.photogrammetry.scene import split_indices_by_group
from wiltwatch_app.trees.denormalization import INTERSECTED
from wiltwatch_app.trees.regrouping import convert_to_epoch_days
from wiltwatch_app.trees.scene_builder import ImageObservations, LinkablePlacement, Scene
from wiltwatch_app.trees.tie_points import TiePointFinder
from wiltwatch_app.trees.triangulation import intersect_tracks
from wiltwatch_models.core.detection import DISEASED, Stage


class BatchTree(BaseModel):
    """One crown. Its position is that of its rays' intersection, or else of its most accurate detection."""

    number: int = 0
    lon: float | None
    lat: float | None
    accuracy_m: float | None
    position_source: str | None
    score: float
    predicted_stage: Stage | None
    view_count: int
    detections: list[GeoreferencedDetection]


def link_batch(results: Sequence[ImageResult]) -> list[BatchTree]:
    """Group the diseased crowns in `results` into trees, numbered from north to south."""
    observations, regions, linkable, unlinked = [], [], [], []
    for result in results:
        detections = [detection for detection in result.detections if detection.label == DISEASED]
        placement = result.metadata.placement if result.metadata and detections else None
        footprint = placement.compute_footprint() if placement else None
        if isinstance(placement, LinkablePlacement) and footprint and result.metadata and result.region:
            located = [detection for detection in detections if detection.lon is not None]
            boxes = np.reshape([detection.box for detection in located], (-1, 4))
            day = convert_to_epoch_days(result.metadata.taken_at)
            observations.append(ImageObservations(placement, footprint, day, boxes))
            regions.append(result.region)
            linkable += located
            unlinked += [detection for detection in detections if detection.lon is None]
        else:
            unlinked += detections

    trees, linked_indices = [], set()
    if len(observations) > 1 and linkable and len((scene := Scene(observations)).rays):
        link_result = link_rays(scene.frames, scene.rays, TiePointFinder(scene, regions))
        accuracy_m = np.array([linkable[index].accuracy_m for index in scene.box])
        positions, is_improved = intersect_tracks(
            scene, link_result, np.arange(len(scene.rays)), link_result.track, accuracy_m
        )
        for track, rays in enumerate(split_indices_by_group(link_result.track, len(positions))):
            trees.append(tree := _build_tree([linkable[index] for index in scene.box[rays]]))
            if is_improved[track]:
                lon, lat, tree_accuracy_m = positions[track].tolist()
                tree.lon, tree.lat, tree.accuracy_m = round(lon, 8), round(lat, 8), round(tree_accuracy_m, 1)
                tree.position_source = INTERSECTED
        linked_indices = set(scene.box.tolist())
    unlinked += [detection for index, detection in enumerate(linkable) if index not in linked_indices]
    trees += [_build_tree([detection]) for detection in unlinked]
    trees.sort(key=lambda tree: (tree.lat is None, -(tree.lat or 0)))
    return [tree.model_copy(update={"number": number}) for number, tree in enumerate(trees, 1)]


def _build_tree(detections: list[GeoreferencedDetection]) -> BatchTree:
    most_accurate = min(detections, key=lambda detection: detection.accuracy_m or 0)
    best_detection = max(detections, key=lambda detection: detection.score)
    return BatchTree(
        **most_accurate.model_dump(include={"lon", "lat", "accuracy_m", "position_source"}),
        score=best_detection.score,
        predicted_stage=best_detection.predicted_stage,
        view_count=len(detections),
        detections=detections,
    )
