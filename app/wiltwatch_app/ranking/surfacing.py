"""Promotion of the candidates that resemble a survey's confirmed trees to suspected trees."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry import mapping
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from wiltwatch_app.db.images import Detection, Image
from wiltwatch_app.db.trees import Tree, View, build_live_tree_clauses
from wiltwatch_app.db.verdicts import Stage
from wiltwatch_app.geo.local_frame import LocalFrame
from wiltwatch_app.imagery.candidates import Candidates, decode_detection
from wiltwatch_app.ranking.classifier import Classifier
from wiltwatch_app.ranking.evidence import (
    ImageCandidates,
    compute_unboxed_mask,
    iter_image_candidates,
    load_known_boxes,
    predict_candidate_probabilities,
)
from wiltwatch_app.trees import lifecycle
from wiltwatch_app.trees.scheduling import has_neighbours, request_linking
from wiltwatch_app.trees.views import build_box_columns, build_position_columns, build_view_columns

MIN_CONFIRMED_COUNT = 5
MIN_PROBABILITY = 0.3
# More candidates surface only as these are reviewed, so a wrong classifier is corrected before it adds many.
MAX_PENDING_COUNT = 20
# A candidate this close to a tree of another photo is that tree.
_SAME_TREE_RADIUS_M = 2.0


class SelectedCandidate(NamedTuple):
    probability: float
    image_id: int
    run_id: int
    record: np.void


def select_candidates(
    db: Session, survey_id: int, classifiers: Mapping[str, Classifier], pending_tree_count: int
) -> list[SelectedCandidate]:
    """Return the most probable candidates that are no known tree, within `MAX_PENDING_COUNT`."""
    unlinked_query = (
        select(func.count())
        .select_from(View)
        .join(Detection, Detection.id == View.detection_id)
        .join(Image, Image.id == View.image_id)
        .where(View.tree_id.is_(None), Detection.surfaced, Image.survey_id == survey_id)
    )
    limit = MAX_PENDING_COUNT - pending_tree_count - db.scalars(unlinked_query).one()
    if limit <= 0 or not classifiers:
        return []
    shortlists = []
    for image in iter_image_candidates(db, survey_id):
        if (classifier := classifiers.get(image.model_version)) and image.records["embedding"].size:
            probabilities = predict_candidate_probabilities(image.records, image.gsd_m, classifier)
            if (is_probable := probabilities >= MIN_PROBABILITY).any():
                shortlists.append(
                    (probabilities[is_probable], image._replace(records=image.records[is_probable]))
                )
    selected: list[SelectedCandidate] = []
    for probabilities, image in sorted(shortlists, key=lambda shortlist: -shortlist[0].max()):
        if len(selected) == limit and probabilities.max() <= selected[-1].probability:
            break
        selected += [
            SelectedCandidate(probabilities[index], image.image_id, image.run_id, image.records[index])
            for index in _find_new_crowns(db, image)
        ]
        selected = sorted(selected, key=lambda candidate: -candidate.probability)[:limit]
    return selected


def surface_candidates(db: Session, survey_id: int, selected: Sequence[SelectedCandidate]) -> int:
    """Add a detection and a view for each of `selected` that is still new. Return the number of views.

    The caller holds the survey lock. A view that another image may overlap gets its tree from linking.
    """
    records_by_run = defaultdict(list)
    for candidate in selected:
        records_by_run[candidate.run_id].append(candidate.record)
    image_query = select(Image).where(Image.survey_id == survey_id, Image.current_run_id.in_(records_by_run))
    view_count = 0
    for image in db.scalars(image_query.order_by(Image.id)).all():
        records = np.array(records_by_run[image.current_run_id or 0])
        records = records[compute_unboxed_mask(records, load_known_boxes(db, [image.id])[image.id])]
        db.add_all(detections := [_build_detection(image, record) for record in records])
        db.flush()
        db.add_all(views := [View(**columns) for columns in build_view_columns(image, detections)])
        db.flush()
        view_count += len(views)
        if views and has_neighbours(db, image):
            request_linking(db, survey_id, [image.id])
        else:
            lifecycle.create_trees(db, survey_id, [[view.id] for view in views])
    return view_count


def _find_new_crowns(db: Session, candidates: ImageCandidates) -> list[int]:
    """Return the indices of the `candidates` that are neither a view of their image nor another's tree."""
    known_boxes = load_known_boxes(db, [candidates.image_id])[candidates.image_id]
    indices = np.flatnonzero(compute_unboxed_mask(candidates.records, known_boxes))
    if len(indices):
        image = db.get_one(Image, candidates.image_id)
        indices = np.delete(indices, _find_trees_of_other_images(db, image, candidates.records[indices]))
    return list(indices.tolist())


def _find_trees_of_other_images(db: Session, image: Image, records: Candidates) -> list[int]:
    """Return the indices of the `records` that are at the position of a tree with no view in `image`."""
    if image.west is None or image.south is None:
        return []
    tree_query = select(Tree.lon, Tree.lat).where(
        *build_live_tree_clauses(image.survey_id),
        Tree.lon.between(image.west, image.east),
        Tree.lat.between(image.south, image.north),
        ~Tree.views.any(View.image_id == image.id),
    )
    tree_lonlat = np.array([tuple(row) for row in db.execute(tree_query)], float).reshape(-1, 2)
    positions = build_position_columns(image, [(box, None) for box in records["box"].tolist()])
    lonlat = np.array([(position["lon"], position["lat"]) for position in positions], float)
    frame = LocalFrame(image.west, image.south)
    tree_points, points = (
        shapely.points(frame.convert_to_metres(values)) for values in (tree_lonlat, lonlat)
    )
    # A pixel above the horizon has no position.
    points[np.isnan(lonlat[:, 0])] = None
    return list(shapely.STRtree(tree_points).query(points, "dwithin", _SAME_TREE_RADIUS_M)[0].tolist())


def _build_detection(image: Image, record: np.void) -> Detection:
    detection = decode_detection(record)
    return Detection(
        run_id=image.current_run_id,
        score=detection.score,
        mask=mapping(detection.mask) if detection.mask else None,
        predicted_stage=Stage(detection.stage) if detection.stage else None,
        embedding=record["embedding"].tobytes(),
        surfaced=True,
        **build_box_columns(detection.box),
    )
