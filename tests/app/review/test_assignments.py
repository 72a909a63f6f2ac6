from datetime import timedelta

import pytest
from sqlalchemy import update

from wiltwatch_app.db.base import get_utc_now
from wiltwatch_app.db.trees import Tree


def request_assignment(client, image, **body):
    return client.post(f"/surveys/{image.survey_id}/hand-outs", json=body).raise_for_status().json()


def get_tree_ids(assignment):
    return [tree["id"] for tree in assignment["items"]]


@pytest.mark.both_databases
def test_assign_trees_sorts_by_requested_order(reviewer_client, row_factory):
    image = row_factory.create_image()
    # Two latitude strips: the northern is ordered west to east, and the southern east to west.
    positions = [(120.002, 36.0002), (120.001, 36.0012), (120.001, 36.0002), (120.002, 36.0012)]
    a, b, c, d = (
        row_factory.create_tree(image, score=score, lon=lon, lat=lat + 0.001).id
        for score, (lon, lat) in zip((0.7, 0.95, 0.35, 0.52), positions, strict=True)
    )
    unlocated = row_factory.create_tree(image, score=0.8).id
    assert get_tree_ids(request_assignment(reviewer_client, image, order="score")) == [b, unlocated, a, d, c]
    assert get_tree_ids(request_assignment(reviewer_client, image, order="uncertainty")) == [
        d,
        c,
        a,
        unlocated,
        b,
    ]
    assert get_tree_ids(request_assignment(reviewer_client, image, order="place")) == [b, d, a, c, unlocated]


@pytest.mark.both_databases
def test_assign_trees_is_disjoint_per_reviewer_and_device_until_lease_expires(
    create_role_client, row_factory, context
):
    image = row_factory.create_image()
    all_ids = {row_factory.create_tree(image).id for _ in range(6)}
    mei, jon = create_role_client("reviewer", "Mei"), create_role_client("reviewer", "Jon")

    assignments = [
        request_assignment(mei, image, limit=2),
        request_assignment(mei, image, limit=2, device="tablet"),
        request_assignment(jon, image),
    ]
    assert sorted(tree for assignment in assignments for tree in get_tree_ids(assignment)) == sorted(all_ids)

    with context.database.open_transaction() as db:
        db.execute(update(Tree).values(held_until=get_utc_now() - timedelta(seconds=1)))
    assert set(get_tree_ids(request_assignment(jon, image))) == all_ids
    assert request_assignment(mei, image, keep=get_tree_ids(assignments[0])) == {
        "items": [],
        "lost": get_tree_ids(assignments[0]),
    }


def test_assign_trees_renews_kept_trees_and_releases_others(create_role_client, row_factory):
    image = row_factory.create_image()
    first, second, third = (row_factory.create_tree(image, score=score).id for score in (0.9, 0.8, 0.7))
    mei, jon = create_role_client("reviewer", "Mei"), create_role_client("reviewer", "Jon")
    request_assignment(mei, image)
    assert get_tree_ids(request_assignment(mei, image, keep=[first], limit=1)) == [second]
    assert get_tree_ids(request_assignment(jon, image)) == [third]


def test_tree_card_lists_view_with_complete_surroundings_first(reviewer_client, row_factory):
    survey = row_factory.create_survey()
    corner, middle = row_factory.create_image(survey), row_factory.create_image(survey)
    row_factory.create_view(
        row_factory.create_tree(corner, box=(10, 10, 60, 60), score=0.9),
        middle,
        box=(500, 500, 550, 550),
        score=0.8,
    )
    [tree] = request_assignment(reviewer_client, corner)["items"]
    assert [view["image_id"] for view in tree["views"]] == [middle.id, corner.id]


def test_assign_trees_returns_only_live_trees_with_requested_status(reviewer_client, row_factory):
    image = row_factory.create_image()
    suspected, unsure = row_factory.create_tree(image), row_factory.create_tree(image, status="unsure")
    (
        row_factory.create_tree(image, status="confirmed"),
        row_factory.create_tree(image, state="superseded"),
        row_factory.create_tree(),
    )
    assert get_tree_ids(request_assignment(reviewer_client, image)) == [suspected.id]
    assert get_tree_ids(request_assignment(reviewer_client, image, status="unsure")) == [unsure.id]
