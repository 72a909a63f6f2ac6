import math

import pytest
import shapely
from shapely.geometry import mapping

from tests.app.trees.conftest import TREE_POSITIONS, make_boxes
from wiltwatch_app.db.images import Image, Run
from wiltwatch_app.db.trees import View
from wiltwatch_app.trees import editing
from wiltwatch_app.trees.ingestion import create_views_from_runs


def test_create_views_creates_trees_immediately_for_unlocated_image(db, row_factory, survey_builder):
    image = row_factory.create_image(survey_builder, gsd_m=0.1)
    row_factory.create_detection(image, (0, 0, 40, 20), score=0.7)
    row_factory.create_detection(image, (50, 50, 90, 90), mask=mapping(shapely.box(50, 50, 80, 70)))
    create_views_from_runs(db, [db.get(Run, image.current_run_id)])
    db.commit()

    first, second = survey_builder.list_live_trees()
    assert (first.number, first.score, first.lon, first.position_source) == (1, 0.7, None, None)
    assert first.crown_area_m2 == pytest.approx(math.pi * 2 * 1)
    assert second.crown_area_m2 == pytest.approx(3 * 2)


def test_create_views_defers_trees_and_numbers_for_overlapping_image(survey_builder, db):
    survey_builder.add_mosaic(TREE_POSITIONS)
    second = survey_builder.add_mosaic([*TREE_POSITIONS, (90, 90)])
    assert len(survey_builder.list_live_trees()) == 6
    assert survey_builder.find_view(second, (90, 90)).tree_id is None
    assert not db.get(Image, second).linked

    survey_builder.run_linking()
    db.commit()
    assert [tree.number for tree in survey_builder.list_live_trees()] == [1, 2, 3, 4, 5, 6, 7]
    assert db.get(Image, second).linked


@pytest.mark.both_databases
def test_rerun_supersedes_only_undetected_undecided_trees(survey_builder, post_verdict):
    image = survey_builder.add_mosaic([(20, 20), (40, 40), (60, 60)])
    moved, confirmed, undetected = survey_builder.list_live_trees()
    post_verdict(confirmed)

    survey_builder.rerun_image(image, [(20.5, 20.4), (80, 80)])

    assert [(tree.number, tree.status) for tree in survey_builder.list_live_trees()] == [
        (1, "suspected"),
        (2, "confirmed"),
        (4, "suspected"),
    ]
    assert survey_builder.find_view(image, (20, 20)).box == pytest.approx(make_boxes([(20.5, 20.4)])[0])
    assert survey_builder.get_tree(moved.id).lon > moved.lon
    assert survey_builder.find_view(image, (40, 40)).tree_id == confirmed.id
    assert survey_builder.get_tree(undetected.id).state == "superseded"


def test_rerun_does_not_duplicate_redetected_decided_tree(survey_builder, post_verdict):
    image = survey_builder.add_mosaic([(20, 20)])
    post_verdict(survey_builder.list_live_trees()[0], "rejected")
    survey_builder.rerun_image(image, [])
    survey_builder.rerun_image(image, [(20.3, 20)])
    assert [(tree.number, tree.status, tree.view_count) for tree in survey_builder.list_live_trees()] == [
        (1, "rejected", 1)
    ]


@pytest.mark.both_databases
def test_post_verdict_restores_superseded_tree(survey_builder, post_verdict):
    image = survey_builder.add_mosaic([(20, 20)])
    [tree] = survey_builder.list_live_trees()
    survey_builder.rerun_image(image, [])
    assert survey_builder.list_live_trees() == []

    post_verdict(tree, image_id=image)

    assert [
        (live_tree.id, live_tree.status, live_tree.lon) for live_tree in survey_builder.list_live_trees()
    ] == [(tree.id, "confirmed", tree.lon)]


def test_rerun_keeps_edited_views_without_duplicates(survey_builder, context):
    image = survey_builder.add_mosaic([(20, 20)])
    corrected_box, added_box = make_boxes([(23, 20), (60, 60)])
    with context.database.open_transaction() as db:
        editing.correct_view(
            db, db.get(View, survey_builder.find_view(image, (20, 20)).id), tuple(corrected_box), None
        )
        editing.add_tree(db, db.get(Image, image), tuple(added_box), None)

    survey_builder.rerun_image(image, [(20, 20), (60.4, 60)])

    assert [tree.number for tree in survey_builder.list_live_trees()] == [1, 2]
    assert list(survey_builder.find_view(image, (23, 20)).box) == corrected_box
    assert list(survey_builder.find_view(image, (60, 60)).box) == added_box
    assert survey_builder.find_tree(image, (60, 60)).score == 0.8
