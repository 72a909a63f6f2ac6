"""Field records across surveys of the same ground."""

from datetime import timedelta

import pytest

from tests.app.trees.conftest import TREE_POSITIONS, SurveyBuilder
from wiltwatch_app.db.base import get_utc_now

FELLED_INDEX = 0


@pytest.fixture
def add_flight(context, post_verdict):
    """A function that creates a survey flown `day` days from now, and returns its confirmed trees."""

    def create_survey(day, image_count=1):
        builder = SurveyBuilder(context, f"day {day}")
        for index in range(image_count):
            taken_at = get_utc_now() + timedelta(days=day)
            image_id = builder.add_mosaic(TREE_POSITIONS, east_m=day / 30 + index, taken_at=taken_at)
        if image_count > 1:
            builder.run_linking()
        trees = [builder.find_tree(image_id, position) for position in TREE_POSITIONS]
        for tree in trees:
            post_verdict(tree)
        return trees

    return create_survey


@pytest.fixture
def post_record(reviewer_client):
    def send_record(tree, finding, **fields):
        body = {"finding": finding} | fields
        return reviewer_client.post(f"/trees/{tree.id}/field-records", json=body).raise_for_status().json()

    return send_record


@pytest.fixture
def list_omitted_indices(reviewer_client):
    """A function that returns the indices of the trees that are missing from their survey's GPX."""

    def find_omitted_indices(trees):
        gpx = reviewer_client.get(f"/surveys/{trees[0].survey_id}/exports/gpx").text
        return [index for index, tree in enumerate(trees) if f"<name>{tree.number}</name>" not in gpx]

    return find_omitted_indices


@pytest.mark.both_databases
@pytest.mark.parametrize("source_index", [0, 1])
def test_felling_and_its_withdrawal_reach_same_tree_in_other_survey(
    add_flight, post_record, list_omitted_indices, reviewer_client, source_index
):
    flights = [add_flight(-60), add_flight(-30)]
    source, target = flights[source_index][FELLED_INDEX], flights[1 - source_index][FELLED_INDEX]

    record = post_record(source, "felled", note="burnt")
    assert [list_omitted_indices(trees) for trees in flights] == [[FELLED_INDEX], [FELLED_INDEX]]
    [copy] = reviewer_client.get(f"/trees/{target.id}/field-records").json()["items"]
    assert (copy["source_tree_id"], copy["note"]) == (source.id, "burnt")

    post_record(source, "cleared", withdraws=record["id"])
    assert [list_omitted_indices(trees) for trees in flights] == [[], []]


@pytest.mark.parametrize("image_count", [1, 2])
def test_felling_reaches_survey_flown_before_it_and_uploaded_after(
    add_flight, post_record, list_omitted_indices, image_count
):
    post_record(add_flight(-60)[FELLED_INDEX], "felled")
    assert list_omitted_indices(add_flight(-30, image_count)) == [FELLED_INDEX]


def test_felling_reaches_tree_that_was_rejected_once_it_is_confirmed(
    add_flight, post_record, post_verdict, list_omitted_indices
):
    earlier, later = add_flight(-60), add_flight(-30)
    post_verdict(later[FELLED_INDEX], "rejected")
    post_record(earlier[FELLED_INDEX], "felled")
    post_verdict(later[FELLED_INDEX])
    assert list_omitted_indices(later) == [FELLED_INDEX]


def test_withdrawn_copy_leaves_original_and_is_not_copied_again(
    add_flight, post_record, post_verdict, list_omitted_indices, reviewer_client
):
    earlier, later = add_flight(-60), add_flight(-30)
    post_record(earlier[FELLED_INDEX], "felled")
    [copy] = reviewer_client.get(f"/trees/{later[FELLED_INDEX].id}/field-records").json()["items"]

    post_record(later[FELLED_INDEX], "cleared", withdraws=copy["id"])
    for decision in ("rejected", "confirmed"):
        post_verdict(later[FELLED_INDEX], decision)

    assert [list_omitted_indices(trees) for trees in (earlier, later)] == [[FELLED_INDEX], []]


def test_standing_mark_cancels_only_felling_before_that_flight(add_flight, post_record, list_omitted_indices):
    first, before_felling = add_flight(-60), add_flight(-30)
    post_record(first[FELLED_INDEX], "felled")
    after_felling = add_flight(30)
    assert list_omitted_indices(after_felling) == []

    post_record(first[FELLED_INDEX], "standing", seen_in_survey_id=before_felling[0].survey_id)
    assert list_omitted_indices(first) == [FELLED_INDEX]
    post_record(first[FELLED_INDEX], "standing", seen_in_survey_id=after_felling[0].survey_id)
    assert [list_omitted_indices(trees) for trees in (first, before_felling)] == [[], []]


def test_comparison_and_mark_reject_later_survey_as_earlier(add_flight, reviewer_client):
    later, earlier = add_flight(-30)[0], add_flight(-60)[0]
    mark = {"finding": "gone", "seen_in_survey_id": earlier.survey_id}
    for response in (
        reviewer_client.get(f"/surveys/{earlier.survey_id}/comparison/{later.survey_id}/new"),
        reviewer_client.post(f"/trees/{later.id}/field-records", json=mark),
    ):
        assert (response.status_code, response.json()["code"]) == (422, "comparison_wrong_order")


def test_comparison_flags_felled_tree_and_shows_marks_only_against_their_survey(
    add_flight, post_record, reviewer_client
):
    earlier = add_flight(-60)[FELLED_INDEX]
    post_record(earlier, "felled")
    second, third = add_flight(30)[FELLED_INDEX], add_flight(60)[FELLED_INDEX]

    def list_pairs(later, **parameters):
        url = f"/surveys/{later.survey_id}/comparison/{earlier.survey_id}/earlier"
        return reviewer_client.get(url, params=parameters).json()["items"]

    [pair] = list_pairs(second, detected_after_felling=True)
    assert (pair["tree"]["id"], pair["match"]["id"]) == (earlier.id, second.id)

    post_record(earlier, "gone", seen_in_survey_id=third.survey_id)
    pairs = [
        pair for later in (second, third) for pair in list_pairs(later) if pair["tree"]["id"] == earlier.id
    ]
    assert [(pair["follow_up"], pair["detected_after_felling"]) for pair in pairs] == [
        (None, True),
        ("gone", False),
    ]
