from datetime import UTC, datetime

import pytest

from tests.app.trees.conftest import TREE_POSITIONS, SurveyBuilder


@pytest.fixture
def unlinked_trees(survey_builder):
    """Two trees that linking does not merge, one from each of two mosaics."""
    first, second = (
        survey_builder.add_mosaic([*TREE_POSITIONS, (50, 50)]),
        survey_builder.add_mosaic([*TREE_POSITIONS, (58, 50)], east_m=1),
    )
    survey_builder.run_linking()
    return survey_builder.find_tree(first, (50, 50)), survey_builder.find_tree(second, (58, 50))


def post_merge(reviewer, tree, other_tree):
    return reviewer.post(f"/trees/{tree.id}/merge", json={"tree_id": other_tree.id})


@pytest.mark.both_databases
def test_merge_keeps_decided_tree_and_persists_after_rerun_and_linking(
    survey_builder, unlinked_trees, reviewer_client, post_verdict
):
    lower, higher = unlinked_trees
    post_verdict(higher)

    assert post_merge(reviewer_client, lower, higher).json() == {"id": higher.id, "number": higher.number}
    survey_builder.rerun_image(lower.image_id, [*TREE_POSITIONS, (50.2, 50)])
    survey_builder.run_linking()

    assert survey_builder.get_tree(lower.id).merged_into_id == higher.id
    assert (survey_builder.get_tree(higher.id).status, survey_builder.get_tree(higher.id).view_count) == (
        "confirmed",
        2,
    )
    assert post_merge(reviewer_client, lower, higher).json()["id"] == higher.id


def test_merge_rejects_conflicting_verdicts_unless_one_is_duplicate(
    unlinked_trees, reviewer_client, post_verdict
):
    lower, higher = unlinked_trees
    post_verdict(lower, "rejected")
    post_verdict(higher, "confirmed")
    response = post_merge(reviewer_client, lower, higher)
    assert (response.status_code, "Undo one verdict" in response.text) == (409, True)

    post_verdict(lower, "rejected", reason="duplicate")
    assert post_merge(reviewer_client, lower, higher).json()["id"] == higher.id
    assert len(reviewer_client.get(f"/trees/{higher.id}/verdicts").json()["items"]) == 3


def test_merge_rejects_tree_constraint_violations(context, survey_builder, reviewer_client):
    survey_builder.add_mosaic(TREE_POSITIONS[:2], name="may.tif", taken_at=datetime(2026, 5, 1, tzinfo=UTC))
    survey_builder.add_mosaic(TREE_POSITIONS[:1], taken_at=datetime(2026, 7, 1, tzinfo=UTC))
    survey_builder.run_linking()
    (other_survey := SurveyBuilder(context, "autumn")).add_mosaic(TREE_POSITIONS[:1])
    tree, neighbour, later_tree = survey_builder.list_live_trees()

    for other, expected_message in (
        (neighbour, "both show in may.tif"),
        (later_tree, "more than 30 days apart"),
        (other_survey.list_live_trees()[0], "different surveys"),
        (tree, "with itself"),
    ):
        assert expected_message in post_merge(reviewer_client, tree, other).json()["detail"]
    assert len(survey_builder.list_live_trees()) == 3


@pytest.mark.both_databases
@pytest.mark.parametrize("naming_the_judged_view", [False, True])
def test_split_keeps_verdict_with_reviewed_view_and_persists_after_linking(
    survey_builder, reviewer_client, post_verdict, naming_the_judged_view
):
    reviewed_image, other_image = (
        survey_builder.add_mosaic(TREE_POSITIONS),
        survey_builder.add_mosaic(TREE_POSITIONS, east_m=1),
    )
    survey_builder.run_linking()
    tree = survey_builder.find_tree(reviewed_image, TREE_POSITIONS[2])
    post_verdict(tree, image_id=reviewed_image)
    split_view = survey_builder.find_view(
        reviewed_image if naming_the_judged_view else other_image, TREE_POSITIONS[2]
    )

    body = reviewer_client.post(f"/trees/{tree.id}/split", json={"view_ids": [split_view.id]}).json()
    late_image = survey_builder.add_mosaic(TREE_POSITIONS, east_m=2)
    survey_builder.run_linking()

    assert (body["kept"]["id"], body["new"]["number"]) == (tree.id, 7)
    original_tree, new_tree = (
        survey_builder.find_tree(reviewed_image, TREE_POSITIONS[2]),
        survey_builder.find_tree(other_image, TREE_POSITIONS[2]),
    )
    assert (original_tree.id, original_tree.status, new_tree.number, new_tree.status) == (
        tree.id,
        "confirmed",
        7,
        "suspected",
    )
    assert survey_builder.find_view(late_image, TREE_POSITIONS[2]).tree_id in (original_tree.id, new_tree.id)


def test_split_requires_proper_subset_of_tree_views(survey_builder, reviewer_client):
    first, second = (
        survey_builder.add_mosaic(TREE_POSITIONS),
        survey_builder.add_mosaic(TREE_POSITIONS, east_m=1),
    )
    survey_builder.run_linking()
    views = [survey_builder.find_view(image, TREE_POSITIONS[0]) for image in (first, second)]
    url = f"/trees/{views[0].tree_id}/split"
    assert (
        "leave at least one" in reviewer_client.post(url, json={"view_ids": [view.id for view in views]}).text
    )
    assert (
        reviewer_client.post(
            url, json={"view_ids": [survey_builder.find_view(first, TREE_POSITIONS[1]).id]}
        ).status_code
        == 409
    )
    assert len(survey_builder.list_live_trees()) == 6


def get_tree_state(client, tree):
    """Return the tree, and the findings and decisions in its history."""
    histories = (
        client.get(f"/trees/{tree.id}/{name}").json()["items"] for name in ("verdicts", "field-records")
    )
    entries = [item.get("decision") or item["finding"] for history in histories for item in history]
    return client.get(f"/trees/{tree.id}").json(), entries


@pytest.mark.both_databases
@pytest.mark.parametrize("named_index", [0, 1])
def test_split_after_merge_restores_both_trees(unlinked_trees, reviewer_client, post_verdict, named_index):
    standing, felled = unlinked_trees
    post_verdict(standing, stage="red")
    post_verdict(felled)
    reviewer_client.post(f"/trees/{felled.id}/field-records", json={"finding": "felled"}).raise_for_status()
    expected_states = [get_tree_state(reviewer_client, tree) for tree in unlinked_trees]

    post_merge(reviewer_client, standing, felled).raise_for_status()
    view_ids = [unlinked_trees[named_index].best_view_id]
    body = reviewer_client.post(f"/trees/{standing.id}/split", json={"view_ids": view_ids}).json()

    assert (body["kept"]["number"], body["new"]["number"]) == (standing.number, felled.number)
    assert [get_tree_state(reviewer_client, tree) for tree in unlinked_trees] == expected_states


def test_records_sent_to_merged_tree_follow_its_view_in_split(unlinked_trees, reviewer_client, post_verdict):
    survivor, merged = unlinked_trees
    post_verdict(survivor)
    post_merge(reviewer_client, survivor, merged).raise_for_status()
    post_verdict(merged, stage="grey")
    reviewer_client.post(f"/trees/{merged.id}/field-records", json={"finding": "felled"}).raise_for_status()

    reviewer_client.post(f"/trees/{survivor.id}/split", json={"view_ids": [merged.best_view_id]})

    states = [get_tree_state(reviewer_client, tree) for tree in unlinked_trees]
    assert [(tree["status"], tree["stage"], tree["felled"], entries) for tree, entries in states] == [
        ("confirmed", None, False, ["confirmed"]),
        ("confirmed", "grey", True, ["confirmed", "felled"]),
    ]


def test_number_of_merged_tree_finds_successor(unlinked_trees, reviewer_client):
    survivor, merged = unlinked_trees
    post_merge(reviewer_client, survivor, merged).raise_for_status()
    items = reviewer_client.get(f"/surveys/{merged.survey_id}/trees?number={merged.number}").json()["items"]
    assert [tree["id"] for tree in items] == [survivor.id]


def test_splits_reverse_nested_merges_after_undo(row_factory, reviewer_client, post_verdict):
    survey = row_factory.create_survey()
    outer, middle, inner = trees = [
        row_factory.create_tree(row_factory.create_image(survey)) for _ in range(3)
    ]
    for tree in trees:
        post_verdict(tree)
    post_merge(reviewer_client, middle, inner).raise_for_status()
    post_verdict(middle, "cleared")
    post_merge(reviewer_client, outer, middle).raise_for_status()

    for merged_tree, restored, detached in ((outer, middle, [middle, inner]), (middle, inner, [inner])):
        body = {"view_ids": [tree.best_view_id for tree in detached]}
        assert (
            reviewer_client.post(f"/trees/{merged_tree.id}/split", json=body).json()["new"]["id"]
            == restored.id
        )
    statuses = [reviewer_client.get(f"/trees/{tree.id}").json()["status"] for tree in trees]
    assert statuses == ["confirmed", "suspected", "confirmed"]


def test_split_restores_survivor_whose_own_image_was_deleted(row_factory, admin_client):
    survey = row_factory.create_survey()
    images = [row_factory.create_image(survey) for _ in range(3)]
    survivor, first_merged, second_merged = (row_factory.create_tree(image) for image in images)
    jobs = [row_factory.create_job(image) for image in images]
    post_merge(admin_client, survivor, first_merged).raise_for_status()
    admin_client.delete(f"/jobs/{jobs[0].id}?discard_verdicts=true").raise_for_status()
    post_merge(admin_client, survivor, second_merged).raise_for_status()

    response = admin_client.post(
        f"/trees/{survivor.id}/split", json={"view_ids": [first_merged.best_view_id]}
    )

    assert response.json()["new"]["id"] == second_merged.id
    assert admin_client.get(f"/trees/{survivor.id}").json()["image_id"] == first_merged.image_id
