"""Stored candidates, and their probabilities under the survey's classifier."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import delete, insert, select, union_all
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.images import Detection, Image, Run
from wiltwatch_app.db.ranking import CandidateSet, Ranking
from wiltwatch_app.db.trees import View
from wiltwatch_app.imagery.candidates import Candidates, decode_candidates, normalize_embeddings
from wiltwatch_app.ranking.classifier import Classifier, Features, compute_log_sizes
from wiltwatch_models.core.boxes import (
    Floats,
    compute_ios,
    find_intersecting_pairs,
    make_box_array,
)

# A candidate that shares more than this fraction of the smaller box with a known crown is that crown.
_MAX_OVERLAP_FRACTION = 0.3


class ImageCandidates(NamedTuple):
    image_id: int
    run_id: int
    model_version: str
    gsd_m: float
    records: Candidates


@dataclass(frozen=True)
class CandidateEvidence:
    boxes: Floats  # (N, 4) in the image's pixels
    scores: Floats  # (N,) from the model
    probabilities: Floats  # (N,) from the survey's classifier


def replace_candidates(db: Session, content_by_run: Mapping[int, bytes | None]) -> None:
    """Store each run's encoded candidates, and delete those of its image's earlier runs."""
    image_ids = select(Run.image_id).where(Run.id.in_(content_by_run))
    run_ids = select(Run.id).where(Run.image_id.in_(image_ids.correlate(None)))
    db.execute(delete(CandidateSet).where(CandidateSet.run_id.in_(run_ids)))
    if rows := [
        {"run_id": run_id, "content": content} for run_id, content in content_by_run.items() if content
    ]:
        db.execute(insert(CandidateSet), rows)


def iter_image_candidates(
    db: Session, survey_id: int, image_ids: Collection[int] | None = None
) -> Iterator[ImageCandidates]:
    """Yield the candidates of each image of `survey_id` that has any, limited to `image_ids` if given."""
    query = (
        select(Image.id, Run.id, Run.model_version, Run.gsd_m, CandidateSet.content)
        .join(Run, Run.id == Image.current_run_id)
        .join(CandidateSet, CandidateSet.run_id == Run.id)
        .where(Image.survey_id == survey_id)
        .order_by(Image.id)
    )
    if image_ids is not None:
        query = query.where(build_in_clause(Image.id, image_ids))
    for image_id, run_id, model_version, gsd_m, content in db.execute(query.execution_options(yield_per=100)):
        yield ImageCandidates(image_id, run_id, model_version, gsd_m, decode_candidates(content))


def predict_candidate_probabilities(
    records: Candidates, gsd_m: float, classifier: Classifier | None
) -> Floats:
    scores = records["score"].astype(float)
    # A classifier has no embedding weights if no tree had an embedding when it was fitted.
    if classifier is None or len(classifier.embedding_mean) != records["embedding"].shape[1]:
        return scores
    agreement = np.full(len(records), classifier.candidate_agreement)
    log_sizes = compute_log_sizes(make_box_array(records["box"]), gsd_m)
    return classifier.predict_probabilities(
        Features(scores, agreement, log_sizes, normalize_embeddings(records["embedding"]))
    )


def load_known_boxes(db: Session, image_ids: Collection[int]) -> defaultdict[int, list[list[float]]]:
    """Return, by image id, the boxes of the current detections and of the views, which may be edited."""
    view_query = select(View.image_id, View.x0, View.y0, View.x1, View.y1).where(
        build_in_clause(View.image_id, image_ids)
    )
    detection_query = (
        select(Image.id, Detection.x0, Detection.y0, Detection.x1, Detection.y1)
        .join(Detection, Detection.run_id == Image.current_run_id)
        .where(build_in_clause(Image.id, image_ids))
    )
    boxes_by_image = defaultdict(list)
    for image_id, *box in db.execute(union_all(view_query, detection_query)):
        boxes_by_image[image_id].append(box)
    return boxes_by_image


def compute_unboxed_mask(records: Candidates, known_boxes: list[list[float]]) -> NDArray[np.bool_]:
    """Return a mask of the candidate `records` that are none of the crowns in `known_boxes`."""
    boxes, known_array = make_box_array(records["box"]), make_box_array(known_boxes)
    indices, known_indices = find_intersecting_pairs(boxes, known_array)
    is_overlapping = compute_ios(boxes[indices], known_array[known_indices]) > _MAX_OVERLAP_FRACTION
    return ~np.isin(np.arange(len(records)), indices[is_overlapping])


def load_candidate_evidence(
    db: Session, survey_id: int, image_ids: Collection[int] | None = None
) -> dict[int, CandidateEvidence]:
    """Return, by image id, the candidates that are not trees. An image without candidates is absent."""
    stored_classifiers = db.scalar(select(Ranking.classifiers).where(Ranking.survey_id == survey_id)) or {}
    classifiers = {version: Classifier(**fields) for version, fields in stored_classifiers.items()}
    images = list(iter_image_candidates(db, survey_id, image_ids))
    known_boxes = load_known_boxes(db, [image.image_id for image in images])
    evidence = {}
    for image in images:
        records = image.records[compute_unboxed_mask(image.records, known_boxes[image.image_id])]
        evidence[image.image_id] = CandidateEvidence(
            make_box_array(records["box"]),
            records["score"].astype(float),
            predict_candidate_probabilities(records, image.gsd_m, classifiers.get(image.model_version)),
        )
    return evidence
