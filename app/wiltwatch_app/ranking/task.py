"""The ranking task: counts agreement, fits a survey's classifiers, orders its queue and surfaces candidates.

It changes no verdict and removes no tree.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.db.bulk import build_in_clause
from wiltwatch_app.db.ranking import Ranking
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.db.trees import Tree, build_live_tree_clauses
from wiltwatch_app.ranking import surfacing
from wiltwatch_app.ranking.agreement import count_missed_images
from wiltwatch_app.ranking.classifier import Classifier, fit_classifier
from wiltwatch_app.ranking.examples import TreeExamples, load_tree_examples
from wiltwatch_app.ranking.queue import encode_tree_ids
from wiltwatch_app.ranking.scheduling import request_ranking
from wiltwatch_app.tasks.queue import SaveCallback


def rank_survey(context: AppContext, task: Task) -> SaveCallback:
    survey_id = task.survey_id
    with context.database.open_read_session() as db:
        missed_counts = count_missed_images(db, survey_id)
        changed_tree_ids = _group_changed_counts(db, survey_id, missed_counts)
        ranking = Ranking(
            survey_id=survey_id, classifiers={}, labelled_tree_count=0, expected_diseased_count=0
        )
        probability_by_tree: dict[int, float] = {}
        surfacing_classifiers, pending_count = {}, 0
        for version, examples in load_tree_examples(db, survey_id, missed_counts).items():
            classifier = _fit_examples(examples)
            probabilities = classifier.predict_probabilities(examples.features)
            is_undecided = examples.is_undecided
            probability_by_tree.update(
                zip(examples.ids[is_undecided].tolist(), probabilities[is_undecided].tolist(), strict=True)
            )
            ranking.labelled_tree_count += int(np.isfinite(examples.labels).sum())
            ranking.expected_diseased_count += float(probabilities[examples.is_suspected].sum())
            is_pending = examples.is_surfaced & examples.is_suspected
            pending_count += int((probabilities[is_pending] >= surfacing.MIN_PROBABILITY).sum())
            ranking.classifiers[version] = classifier.model_dump()
            if np.nansum(examples.labels) >= surfacing.MIN_CONFIRMED_COUNT:
                surfacing_classifiers[version] = classifier
        selected = surfacing.select_candidates(db, survey_id, surfacing_classifiers, pending_count)
    ranking.tree_ids = encode_tree_ids(
        sorted(probability_by_tree, key=lambda tree_id: -probability_by_tree[tree_id])
    )

    def save_ranking(db: Session) -> None:
        db.merge(ranking)
        for missed_count, tree_ids in changed_tree_ids.items():
            db.execute(
                update(Tree)
                .where(build_in_clause(Tree.id, tree_ids), Tree.survey_id == survey_id)
                .values(missed_image_count=missed_count),
                execution_options={"synchronize_session": False},
            )
        if surfacing.surface_candidates(db, survey_id, selected):
            request_ranking(db, survey_id)

    return save_ranking


def _fit_examples(examples: TreeExamples) -> Classifier:
    classifier = fit_classifier(examples.features, examples.labels)
    if (is_detected_once := examples.detected_image_counts == 1).any():
        classifier.candidate_agreement = float(np.median(examples.features.agreement[is_detected_once]))
    return classifier


def _group_changed_counts(
    db: Session, survey_id: int, missed_counts: Mapping[int, int]
) -> dict[int, list[int]]:
    """Return the ids of the trees whose stored `missed_image_count` is outdated, by their new count."""
    query = select(Tree.id, Tree.missed_image_count).where(*build_live_tree_clauses(survey_id))
    tree_ids_by_count = defaultdict(list)
    for tree_id, stored_count in db.connection().execute(query):
        if (count := missed_counts.get(tree_id, 0)) != stored_count:
            tree_ids_by_count[count].append(tree_id)
    return tree_ids_by_count
