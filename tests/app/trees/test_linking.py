from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import pytest

from testing.flight_simulation import FlightConditions, simulate_flight
from testing.image_rows import add_image, finish_run
from tests.app.trees.conftest import TREE_POSITIONS, SurveyBuilder, make_boxes
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.surveys import lock_survey
from wiltwatch_app.tasks.queue import Handler
from wiltwatch_app.trees import editing, linking
from wiltwatch_worker.handlers.linking import HANDLER

BASE_TIME = datetime(2026, 5, 1, tzinfo=UTC)


def get_view_counts(survey_builder):
    return sorted(tree.view_count for tree in survey_builder.list_live_trees())


def test_link_survey_matches_by_pattern_when_nearest_tree_is_wrong(survey_builder):
    first, second = (
        survey_builder.add_mosaic(TREE_POSITIONS),
        survey_builder.add_mosaic(TREE_POSITIONS, east_m=4, south_m=1),
    )
    survey_builder.run_linking()
    assert len(survey_builder.list_live_trees()) == len(TREE_POSITIONS)
    for position in TREE_POSITIONS:
        assert (
            survey_builder.find_view(first, position).tree_id
            == survey_builder.find_view(second, position).tree_id
        )


def test_link_survey_keeps_adjacent_single_view_trees_separate(survey_builder):
    survey_builder.add_mosaic([*TREE_POSITIONS[2:], (20, 20)])
    survey_builder.add_mosaic([*TREE_POSITIONS[2:], (24, 20)], east_m=-3)
    survey_builder.run_linking()
    assert get_view_counts(survey_builder) == [1, 1, 2, 2, 2, 2]


def test_link_survey_links_only_border_crown_of_adjacent_mosaics(survey_builder, context):
    west, east = survey_builder.add_mosaic([(98, 20)]), survey_builder.add_mosaic([(2, 20)], east_m=100)
    with context.database.open_transaction() as db:
        editing.add_tree(db, db.get(Image, west), (980, 580, 1000, 620), None)
        finish_run(db, db.get(Image, east), [*make_boxes([(2, 20)]), (0, 580, 20, 620)])
    survey_builder.run_linking()
    assert get_view_counts(survey_builder) == [1, 1, 2]
    assert survey_builder.find_view(west, (99, 60)).tree_id == survey_builder.find_view(east, (1, 60)).tree_id


@pytest.mark.parametrize(
    ("days", "counts"),
    [((0, 30), [2]), ((0, 31), [1, 1]), ((0, 20, 40), [1, 2]), ((0, None, 40), [1, 2]), ((None, None), [2])],
)
def test_link_survey_limits_tree_span_to_30_days(survey_builder, days, counts):
    for day in days:
        survey_builder.add_mosaic(
            TREE_POSITIONS, taken_at=None if day is None else BASE_TIME + timedelta(days=day)
        )
    survey_builder.run_linking()
    assert get_view_counts(survey_builder) == sorted(counts * len(TREE_POSITIONS))


def test_link_survey_is_independent_of_upload_order_and_batching(context):
    photos = simulate_flight(10, 7, FlightConditions(miss_rate=0.3, false_positives_per_photo=1)).photos
    single_batch, incremental = SurveyBuilder(context, "at once"), SurveyBuilder(context, "in parts")
    for builder, index_batches in (
        (single_batch, [range(10)]),
        (incremental, [[9, 2], [4, 7, 0], [5, 1, 8, 3, 6]]),
    ):
        for indices in index_batches:
            with context.database.open_transaction() as db:
                for index in indices:
                    add_image(
                        db,
                        builder.id,
                        photos[index].placement,
                        photos[index].boxes[:: -1 if builder is incremental else 1],
                    )
            builder.run_linking()
    assert max(get_view_counts(single_batch)) > 3
    assert incremental.get_detection_groups() == single_batch.get_detection_groups()


@pytest.mark.both_databases
def test_link_survey_preserves_numbers_and_verdicts_after_new_photos(
    context, survey_builder, post_verdict, run_tasks
):
    photos = simulate_flight(10, 3, FlightConditions()).photos

    def add_photos(batch):
        with context.database.open_transaction() as db:
            for photo in batch:
                add_image(db, survey_builder.id, photo.placement, photo.boxes)
        run_tasks()

    add_photos(photos[:6])
    before = survey_builder.list_live_trees()
    for tree in before[::2]:
        post_verdict(tree)
    add_photos(photos[6:])

    after = [survey_builder.get_tree(tree.id) for tree in before]
    assert [tree.number for tree in after] == [tree.number for tree in before]
    assert {(tree.state, tree.status) for tree in after[::2]} == {("live", "confirmed")}
    assert [tree.best_view_id for tree in after[::2]] == [tree.best_view_id for tree in before[::2]]
    assert sum(tree.view_count for tree in after) > sum(tree.view_count for tree in before)
    assert "ray_intersection" in {tree.position_source for tree in after}


@pytest.fixture
def duplicate_trees(survey_builder, context):
    """Two trees of the same crown, as left by a link task that failed permanently."""
    first, second = (
        survey_builder.add_mosaic(TREE_POSITIONS),
        survey_builder.add_mosaic(TREE_POSITIONS, east_m=1),
    )
    with context.database.open_transaction() as db:
        HANDLER.on_failure(db, Task(survey_id=survey_builder.id))
    return survey_builder.find_tree(first, TREE_POSITIONS[0]), survey_builder.find_tree(
        second, TREE_POSITIONS[0]
    )


@pytest.mark.both_databases
def test_link_survey_keeps_concurrently_decided_tree_as_survivor(
    survey_builder, duplicate_trees, post_verdict
):
    lower, higher = duplicate_trees
    survey_builder.run_linking(before_save=lambda: post_verdict(higher))
    assert survey_builder.get_tree(lower.id).merged_into_id == higher.id
    assert (survey_builder.get_tree(higher.id).status, survey_builder.get_tree(higher.id).view_count) == (
        "confirmed",
        2,
    )


def test_post_verdict_after_linking_merge_applies_to_successor(survey_builder, duplicate_trees, post_verdict):
    lower, higher = duplicate_trees
    survey_builder.run_linking()
    assert post_verdict(higher, image_id=higher.image_id)["tree_id"] == lower.id
    assert survey_builder.get_tree(lower.id).status == "confirmed"


@pytest.mark.both_databases
def test_post_verdict_during_merge_blocks_then_applies_to_successor(
    context, survey_builder, duplicate_trees, post_verdict
):
    lower, higher = duplicate_trees
    save = linking.link_survey(context, survey_builder.id)
    with ThreadPoolExecutor() as pool:
        with context.database.open_transaction() as db:
            lock_survey(db, survey_builder.id)
            future = pool.submit(post_verdict, higher)
            save(db)
            assert not wait([future], timeout=0.5).done
        assert future.result()["tree_id"] == lower.id
    assert survey_builder.get_tree(lower.id).status == "confirmed"


def test_link_survey_never_merges_two_decided_trees(survey_builder, duplicate_trees, post_verdict):
    post_verdict(duplicate_trees[0], "confirmed")
    post_verdict(duplicate_trees[1], "rejected")
    survey_builder.run_linking()
    assert [
        (survey_builder.get_tree(tree.id).state, survey_builder.get_tree(tree.id).status)
        for tree in duplicate_trees
    ] == [
        ("live", "confirmed"),
        ("live", "rejected"),
    ]


def test_link_survey_defers_concurrently_added_image_to_next_run(survey_builder, db):
    survey_builder.add_mosaic(TREE_POSITIONS)
    survey_builder.add_mosaic(TREE_POSITIONS, east_m=1)
    late_image_ids = []
    survey_builder.run_linking(
        before_save=lambda: late_image_ids.append(survey_builder.add_mosaic(TREE_POSITIONS, east_m=2))
    )
    assert get_view_counts(survey_builder) == [2] * 6
    assert not db.get(Image, late_image_ids[0]).linked
    survey_builder.run_linking()
    assert get_view_counts(survey_builder) == [3] * 6


def test_link_survey_assigns_detections_to_manually_added_tree(survey_builder, context):
    first, second = (
        survey_builder.add_mosaic(TREE_POSITIONS[1:]),
        survey_builder.add_mosaic(TREE_POSITIONS, east_m=1),
    )
    with context.database.open_transaction() as db:
        added_tree_id = editing.add_tree(
            db, db.get(Image, first), tuple(make_boxes(TREE_POSITIONS)[0]), None
        ).id
    survey_builder.run_linking()
    assert survey_builder.find_view(second, TREE_POSITIONS[0]).tree_id == added_tree_id


def test_link_task_failure_creates_tree_for_each_detection(survey_builder, run_tasks, db):
    def raise_conflict(context, task):
        raise ConflictError("No.")

    survey_builder.add_mosaic(TREE_POSITIONS)
    second = survey_builder.add_mosaic(TREE_POSITIONS, east_m=1)
    run_tasks({"link": Handler(raise_conflict, HANDLER.on_failure)})
    assert len(survey_builder.list_live_trees()) == 12
    assert db.get(Image, second).linked
