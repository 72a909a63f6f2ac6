"""The features and labels of a survey's trees, grouped by the model version of their embeddings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import LargeBinary, Row, case, select, type_coerce
from sqlalchemy.orm import Session

from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.images import Detection, Image, Run
from wiltwatch_app.db.trees import Tree, TreeStatus, View, build_live_tree_clauses
from wiltwatch_app.db.verdicts import Reason
from wiltwatch_app.imagery.candidates import normalize_embeddings
from wiltwatch_app.ranking.classifier import Features, compute_agreement, compute_log_sizes
from wiltwatch_app.ranking.evidence import iter_image_candidates
from wiltwatch_models.core.boxes import Floats, make_box_array, match_boxes

# A duplicate is a second box on a crown that may be diseased, so it is no negative example.
_LABEL = case(
    (Tree.status == TreeStatus.CONFIRMED, 1),
    ((Tree.status == TreeStatus.REJECTED) & Tree.reason.is_distinct_from(Reason.DUPLICATE), 0),
)
# Assumed for a tree that no model scored.
_DEFAULT_SCORE = 0.5

_TreeRow = Row[*tuple[Any, ...]]


@dataclass(frozen=True)
class TreeExamples:
    ids: NDArray[np.int64]
    features: Features
    labels: Floats  # 1, 0, or NaN for a tree that is no training example
    is_suspected: NDArray[np.bool_]
    is_undecided: NDArray[np.bool_]  # suspected or unsure
    is_surfaced: NDArray[np.bool_]
    detected_image_counts: Floats


def load_tree_examples(
    db: Session, survey_id: int, missed_counts: Mapping[int, int]
) -> dict[str, TreeExamples]:
    """Return the live trees, grouped by the model version of the current run of their best image."""
    live_clauses = build_live_tree_clauses(survey_id)
    tree_query = (
        select(Tree.id, Run.model_version, Tree.status, Tree.surfaced, Tree.score, _LABEL)
        .add_columns(Tree.detected_image_count, Run.gsd_m, View.x0, View.y0, View.x1, View.y1)
        .join(View, View.id == Tree.best_view_id)
        .join(Image, Image.id == View.image_id)
        .join(Run, Run.id == Image.current_run_id)
        .where(*live_clauses)
    )
    trees_by_version = defaultdict(list)
    for tree in db.connection().execute(tree_query.order_by(Tree.id)):
        trees_by_version[tree[1]].append(tree)
    embedding_query = (
        select(Tree.id, Run.model_version, type_coerce(Detection.embedding, LargeBinary))
        .join(View, View.tree_id == Tree.id)
        .join(Detection, Detection.id == View.detection_id)
        .join(Run, Run.id == Detection.run_id)
        .where(*live_clauses, Detection.embedding.is_not(None))
    )
    embeddings_by_version: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
    for tree_id, version, embedding in db.connection().execute(embedding_query):
        embeddings_by_version[version].append((tree_id, embedding))
    return {
        version: _build_examples(db, survey_id, trees, embeddings_by_version[version], missed_counts)
        for version, trees in trees_by_version.items()
    }


def _build_examples(
    db: Session,
    survey_id: int,
    trees: Sequence[_TreeRow],
    view_embeddings: list[tuple[int, bytes]],
    missed_counts: Mapping[int, int],
) -> TreeExamples:
    tree_ids, _, statuses, is_surfaced, *numeric_columns = zip(*trees, strict=True)
    ids, status_array = np.array(tree_ids), np.array(statuses, object)
    scores, labels, detected_counts, gsd_m, *box_columns = np.array(numeric_columns, float)
    # A tree that was added by hand, or that only an earlier model detected, may be a candidate of this one.
    lacks_embedding = ~np.isin(ids, [tree_id for tree_id, _ in view_embeddings])
    matches = _match_candidates(db, survey_id, ids[lacks_embedding & ~np.isnan(labels)].tolist())
    for tree_id, record in matches.items():
        scores[np.searchsorted(ids, tree_id)] = record["score"]
        if record["embedding"].size:
            view_embeddings.append((tree_id, record["embedding"].tobytes()))
    labels[np.isnan(scores)] = np.nan
    covering_counts = detected_counts + [missed_counts.get(tree_id, 0) for tree_id in tree_ids]
    features = Features(
        np.nan_to_num(scores, nan=_DEFAULT_SCORE),
        compute_agreement(detected_counts, covering_counts),
        compute_log_sizes(np.column_stack(box_columns), gsd_m),
        _average_embeddings(ids, view_embeddings),
    )
    is_suspected = status_array == TreeStatus.SUSPECTED
    is_undecided = is_suspected | (status_array == TreeStatus.UNSURE)
    return TreeExamples(
        ids, features, labels, is_suspected, is_undecided, np.array(is_surfaced), detected_counts
    )


def _match_candidates(db: Session, survey_id: int, tree_ids: list[int]) -> dict[int, np.void]:
    """Return, by tree id, the candidate that matches the best view of each of `tree_ids` that has one."""
    view_query = select(View.image_id, Tree.id, View.x0, View.y0, View.x1, View.y1).join(
        Tree, Tree.best_view_id == View.id
    )
    boxes_by_image: dict[int, dict[int, Any]] = defaultdict(dict)
    for image_id, tree_id, *box in db.execute(view_query.where(build_in_clause(Tree.id, tree_ids))):
        boxes_by_image[image_id][tree_id] = box
    matches = {}
    for image in iter_image_candidates(db, survey_id, boxes_by_image):
        image_tree_ids, boxes = zip(*boxes_by_image[image.image_id].items(), strict=True)
        for index, record_index in match_boxes(boxes, make_box_array(image.records["box"])).items():
            matches[image_tree_ids[index]] = image.records[record_index].copy()
    return matches


def _average_embeddings(
    ids: NDArray[np.int64], view_embeddings: list[tuple[int, bytes]]
) -> NDArray[np.float32]:
    """Return the normalized mean of the `view_embeddings` of each of the sorted tree `ids`."""
    if not view_embeddings:
        return np.zeros((len(ids), 0), np.float32)
    view_tree_ids, contents = zip(*view_embeddings, strict=True)
    embeddings = normalize_embeddings(np.frombuffer(b"".join(contents), np.int8).reshape(len(contents), -1))
    is_member = np.isin(view_tree_ids, ids)
    sums = np.zeros((len(ids), embeddings.shape[1]), np.float32)
    np.add.at(sums, np.searchsorted(ids, view_tree_ids)[is_member], embeddings[is_member])
    return normalize_embeddings(sums)
