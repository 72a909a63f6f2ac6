from dataclasses import replace

import pytest
from shapely.geometry import shape
from sqlalchemy import func, select

from benchmarks.ranking import review_survey
from testing.deployment import fetch_all_items
from tests.scripted_survey import PINE, ROOF, SOIL, get_cell_box, make_detection
from wiltwatch_app.db.ranking import CandidateSet
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.ranking import surfacing
from wiltwatch_app.ranking.evidence import load_candidate_evidence
from wiltwatch_app.ranking.task import rank_survey
from wiltwatch_models.datasets.voc import VocObject

ROOFS, PINES = range(20), range(20, 40)
# The model prefers the roofs.
SERVED = [
    make_detection(cell, 0.8 - cell / 100, ROOF if cell in ROOFS else PINE) for cell in (*ROOFS, *PINES)
]


def decide_examples(survey):
    survey.decide_cells(ROOFS[:10], "rejected")
    survey.decide_cells(PINES[:10], "confirmed")


@pytest.mark.both_databases
def test_verdicts_reorder_queue_and_estimate_remaining_trees(scripted_survey):
    scripted_survey.add_image(SERVED)
    assert scripted_survey.list_queue_cells() == [*ROOFS, *PINES]
    assert scripted_survey.get_json("/ranking")["expected_diseased_count"] is None
    decide_examples(scripted_survey)
    assert scripted_survey.get_json("/ranking")["updating"]
    assert scripted_survey.list_queue_cells() == [*ROOFS[10:], *PINES[10:]]

    scripted_survey.run_tasks()
    cells = scripted_survey.list_queue_cells()
    assert (set(cells[:10]), set(cells[10:])) == (set(PINES[10:]), set(ROOFS[10:]))
    assert scripted_survey.list_queue_cells(order="score") == [*ROOFS[10:], *PINES[10:]]
    assert scripted_survey.get_json("/ranking") == {
        "labelled_tree_count": 20,
        "expected_diseased_count": pytest.approx(10, abs=1.5),
        "updating": False,
    }
    # A tree that is undecided again is handed out before the next ranking too.
    scripted_survey.decide_cells([0], "cleared")
    assert scripted_survey.list_queue_cells() == [*cells, 0]


@pytest.mark.parametrize(("order", "expected"), [("score", 20), ("learned", 5)])
def test_review_survey_counts_rejections_before_90_percent(scripted_survey, order, expected):
    # The first hand-out of ten has five roofs and five pines. The other roofs outscore the other pines.
    cells = [*ROOFS[:5], *PINES[:5], *ROOFS[5:], *PINES[5:]]
    scripted_survey.add_image(
        [replace(SERVED[cell], score=0.6 - rank / 200) for rank, cell in enumerate(cells)]
    )
    labels = {"1.tif": [VocObject("diseased", get_cell_box(cell)) for cell in PINES]}
    result = review_survey(
        scripted_survey.client, scripted_survey.id, labels, order, scripted_survey.run_tasks
    )
    assert (result.true_candidate_count, result.rejections_at_target) == (20, expected)


def test_order_learns_crown_size_without_embeddings(scripted_survey):
    scripted_survey.add_image(
        [make_detection(cell, 0.8 - cell / 200, size_px=10 if cell in ROOFS else 35) for cell in range(40)]
    )
    decide_examples(scripted_survey)
    scripted_survey.run_tasks()
    assert scripted_survey.list_queue_cells() == [*PINES[10:], *ROOFS[10:]]


def test_duplicate_and_unsure_verdicts_are_not_training_examples(scripted_survey):
    scripted_survey.add_image(SERVED)
    scripted_survey.decide_cells(ROOFS[:5], "rejected", reason="duplicate")
    scripted_survey.decide_cells(ROOFS[5:10], "unsure")
    scripted_survey.run_tasks()
    assert scripted_survey.get_json("/ranking")["labelled_tree_count"] == 0
    assert scripted_survey.list_queue_cells() == [*ROOFS[10:], *PINES]


def test_learned_order_is_disjoint_between_devices_and_continues_past_head(scripted_survey, monkeypatch):
    monkeypatch.setattr("wiltwatch_app.ranking.queue._HEAD_SIZE", 12)
    scripted_survey.add_image(SERVED)
    decide_examples(scripted_survey)
    scripted_survey.run_tasks()
    first_cells, second_cells = (scripted_survey.list_queue_cells(limit=10, device=name) for name in "ab")
    assert (set(first_cells), set(second_cells)) == (set(PINES[10:]), set(ROOFS[10:]))


@pytest.mark.both_databases
def test_candidates_resembling_confirmed_trees_surface_once_as_suspects(scripted_survey, context):
    pine, roof = make_detection(50, 0.1, PINE, "grey"), make_detection(51, 0.25, ROOF)
    job = scripted_survey.add_image([*SERVED, pine, roof, make_detection(52, 0.01, PINE)])
    assert len(scripted_survey.get_trees_by_cell()) == 40
    decide_examples(scripted_survey)
    scripted_survey.run_tasks()

    trees = scripted_survey.get_trees_by_cell()
    assert [cell for cell, tree in trees.items() if tree["surfaced"]] == [50] and len(trees) == 41
    assert (trees[50]["status"], trees[50]["predicted_stage"]) == ("suspected", "grey")
    assert (shape(trees[50]["views"][0]["mask"]) ^ pine.mask).area < 0.03 * pine.mask.area
    assert scripted_survey.list_queue_cells().index(50) <= 10
    assert len(fetch_all_items(scripted_survey.client, f"/jobs/{job['id']}/detections")) == 40
    with context.database.open_read_session() as db:
        [evidence] = load_candidate_evidence(db, scripted_survey.id).values()
    assert evidence.boxes.tolist() == [list(roof.box)] and evidence.probabilities[0] < 0.1

    correction = {"image_id": job["images"][0]["id"], "box": get_cell_box(70)}
    scripted_survey.client.post(f"/trees/{trees[50]['id']}/corrections", json=correction).raise_for_status()
    scripted_survey.decide_cells([70], "confirmed")
    scripted_survey.run_tasks()
    assert len(scripted_survey.get_trees_by_cell()) == 41


def test_surfacing_waits_for_review_of_pending_trees(scripted_survey, monkeypatch):
    monkeypatch.setattr(surfacing, "MAX_PENDING_COUNT", 3)
    scripted_survey.add_image([*SERVED, *(make_detection(cell, 0.2, PINE) for cell in range(50, 60))])
    decide_examples(scripted_survey)
    scripted_survey.run_tasks()
    surfaced_cells = scripted_survey.get_trees_by_cell().keys() - {*ROOFS, *PINES}
    assert len(surfaced_cells) == 3
    scripted_survey.decide_cells(surfaced_cells, "confirmed")
    scripted_survey.run_tasks()
    assert len(scripted_survey.get_trees_by_cell()) == 46


def test_trees_added_by_hand_teach_the_embeddings_of_their_candidates(scripted_survey):
    missed = [make_detection(cell, 0.1, SOIL) for cell in range(50, 57)]
    image_id = scripted_survey.add_image([*SERVED, *missed])["images"][0]["id"]
    scripted_survey.decide_cells(ROOFS[:10], "rejected")
    for detection in missed[:6]:
        scripted_survey.client.post(
            f"/images/{image_id}/trees", json={"box": detection.box}
        ).raise_for_status()
    scripted_survey.run_tasks()
    assert [cell for cell, tree in scripted_survey.get_trees_by_cell().items() if tree["surfaced"]] == [56]


def test_candidate_in_two_images_surfaces_as_one_tree(scripted_survey):
    for served in (SERVED, SERVED[1:]):
        weak_detections = [make_detection(50, 0.2, PINE), make_detection(0, 0.2, PINE)]
        scripted_survey.add_image(served + weak_detections)
    decide_examples(scripted_survey)
    scripted_survey.run_tasks()
    trees = scripted_survey.get_trees_by_cell()
    assert scripted_survey.get_json("/summary")["trees"] == 41
    assert (trees[50]["view_count"], trees[0]["view_count"]) == (2, 1)


def test_save_ranking_skips_candidate_that_was_boxed_meanwhile(scripted_survey, context, list_tasks):
    image_id = scripted_survey.add_image([*SERVED, make_detection(50, 0.2, PINE)])["images"][0]["id"]
    decide_examples(scripted_survey)
    [task] = list_tasks()
    save_ranking = rank_survey(context, task)
    scripted_survey.client.post(
        f"/images/{image_id}/trees", json={"box": get_cell_box(50)}
    ).raise_for_status()
    with context.database.open_transaction() as db:
        save_ranking(db)
        assert db.scalar(select(func.count(Tree.id))) == 41


def test_embeddings_of_different_model_versions_are_not_compared(
    scripted_survey, context, admin_client, monkeypatch
):
    scripted_survey.add_image([*SERVED, make_detection(51, 0.2, ROOF)])
    decide_examples(scripted_survey)
    # In the next model's embeddings, the two appearances are exchanged.
    monkeypatch.setattr("wiltwatch_app.registry.service.get_built_in_version", lambda storage: "next")
    next_card = scripted_survey.model.card.model_copy(update={"version": "next"})
    monkeypatch.setattr("wiltwatch_worker.handlers.images.read_card", lambda directory: next_card)
    exchanged = [make_detection(cell, 0.5, PINE if cell in ROOFS else ROOF) for cell in (*ROOFS, *PINES)]
    scripted_survey.script_detections([*exchanged, make_detection(51, 0.05, PINE)])
    admin_client.post(f"{scripted_survey.url}/rerun").raise_for_status()
    scripted_survey.run_tasks()
    assert set(scripted_survey.list_queue_cells()[:10]) == set(PINES[10:])
    with context.database.open_read_session() as db:
        assert db.scalar(select(func.count()).select_from(CandidateSet)) == 1
