import pytest
from sqlalchemy import delete, update

from tests.app.trees.conftest import TREE_POSITIONS, SurveyBuilder
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.trees import removal


@pytest.mark.both_databases
def test_delete_image_views_keeps_trees_with_other_views(survey_builder, context, post_verdict, run_tasks):
    deleted_id, remaining_id = (
        survey_builder.add_mosaic([*TREE_POSITIONS, (90, 90)]),
        survey_builder.add_mosaic(TREE_POSITIONS, east_m=1),
    )
    survey_builder.run_linking()
    shared_tree = survey_builder.find_tree(deleted_id, TREE_POSITIONS[0])
    post_verdict(shared_tree, image_id=deleted_id)

    with context.database.open_transaction() as db:
        removal.delete_image_views(db, [deleted_id])
        db.execute(delete(Image).where(Image.id == deleted_id))
    run_tasks()

    assert {(tree.image_id, tree.view_count) for tree in survey_builder.list_live_trees()} == {
        (remaining_id, 1)
    }
    assert len(survey_builder.list_live_trees()) == 6
    assert (
        survey_builder.get_tree(shared_tree.id).number,
        survey_builder.get_tree(shared_tree.id).status,
    ) == (shared_tree.number, "confirmed")


@pytest.mark.both_databases
def test_move_image_trees_moves_trees_reviewed_in_or_exclusive_to_image(
    survey_builder, context, post_verdict, run_tasks
):
    moved_id, remaining_id = (
        survey_builder.add_mosaic([*TREE_POSITIONS, (90, 90)]),
        survey_builder.add_mosaic(TREE_POSITIONS, east_m=1),
    )
    survey_builder.run_linking()
    (target := SurveyBuilder(context, "elsewhere")).add_mosaic([(10, 10)], east_m=5000)
    reviewed_in_moved, reviewed_in_remaining = (
        survey_builder.find_tree(moved_id, TREE_POSITIONS[0]),
        survey_builder.find_tree(moved_id, TREE_POSITIONS[1]),
    )
    only_in_moved = survey_builder.find_tree(moved_id, (90, 90))
    post_verdict(reviewed_in_moved, image_id=moved_id)
    post_verdict(reviewed_in_remaining, image_id=remaining_id)

    with context.database.open_transaction() as db:
        removal.move_image_trees(db, [moved_id], db.get(Survey, target.id))
        db.execute(update(Image).where(Image.id == moved_id).values(survey_id=target.id))
    run_tasks()

    assert (len(survey_builder.list_live_trees()), len(target.list_live_trees())) == (6, 8)
    assert [tree.id for tree in target.list_live_trees() if tree.status == "confirmed"] == [
        reviewed_in_moved.id
    ]
    assert [tree.id for tree in survey_builder.list_live_trees() if tree.status == "confirmed"] == [
        reviewed_in_remaining.id
    ]
    assert survey_builder.get_tree(only_in_moved.id).number == only_in_moved.number
    assert survey_builder.find_tree(remaining_id, TREE_POSITIONS[0]).survey_id == survey_builder.id
