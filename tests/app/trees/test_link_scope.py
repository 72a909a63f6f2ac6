"""Incremental linking, on a row of mosaics that are 100 m wide and 70 m apart."""

import pytest

from wiltwatch_app.trees import link_scope
from wiltwatch_app.trees.link_scope import select_link_scope

# The first three crowns of each mosaic are the last three of the one before it.
SHARED_CROWNS = [(8, 20), (20, 45), (12, 80)]
CROWNS = [*SHARED_CROWNS, *((x + 70, y) for x, y in SHARED_CROWNS)]


def add_row(survey_builder, indices):
    return [survey_builder.add_mosaic(CROWNS, east_m=70 * index) for index in indices]


@pytest.mark.both_databases
def test_link_task_reads_only_neighbours_of_added_image(context, survey_builder):
    image_ids = add_row(survey_builder, range(6))
    survey_builder.run_linking()
    numbers = {tree.id: tree.number for tree in survey_builder.list_live_trees()}

    image_ids += add_row(survey_builder, [6])
    with context.database.open_read_session() as db:
        scope = select_link_scope(db, survey_builder.id)
    assert (scope.solved_ids, scope.interior_ids) == (set(image_ids[-2:]), {image_ids[-1]})
    survey_builder.run_linking()
    trees = survey_builder.list_live_trees()
    assert numbers.items() <= {tree.id: tree.number for tree in trees}.items()
    assert sorted(tree.view_count for tree in trees) == [1] * 6 + [2] * 18


def test_link_task_requeues_itself_until_all_requests_are_served(survey_builder, run_tasks, monkeypatch):
    monkeypatch.setattr(link_scope, "MAX_REQUESTED_IMAGES", 2)
    add_row(survey_builder, range(7))
    run_tasks()
    assert sorted(tree.view_count for tree in survey_builder.list_live_trees()) == [1] * 6 + [2] * 18
