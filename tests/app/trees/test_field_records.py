import pytest


def post_field_record(client, tree, finding, **fields):
    return client.post(f"/trees/{tree.id}/field-records", json={"finding": finding, **fields})


def get_field_columns(client, tree):
    (feature,) = client.get(f"/surveys/{tree.survey_id}/exports/geojson").json()["features"]
    return [feature["properties"][name] for name in ("ground_check", "felled", "follow_up", "field_note")]


@pytest.mark.both_databases
def test_field_records_store_author_and_time_and_persist_after_withdrawal(row_factory, create_role_client):
    tree, crew = row_factory.create_tree(status="confirmed"), create_role_client("reviewer", "Crew 2")
    assert post_field_record(crew, tree, "pine_wilt", note="取样 12").status_code == 201
    post_field_record(crew, tree, "felled", note="wrong tree")
    assert get_field_columns(crew, tree) == ["pine_wilt", True, None, "wrong tree"]
    post_field_record(crew, tree, "cleared")
    post_field_record(crew, tree, "gone", seen_in_survey_id=row_factory.create_survey().id)
    assert get_field_columns(crew, tree) == ["pine_wilt", False, "gone", "取样 12"]
    history = crew.get(f"/trees/{tree.id}/field-records").json()["items"]
    assert [record["finding"] for record in history] == ["pine_wilt", "felled", "cleared", "gone"]
    assert all(record["author"] == "Crew 2" and record["created_at"].endswith("Z") for record in history)


def test_post_field_record_requires_confirmed_tree(row_factory, reviewer_client):
    tree = row_factory.create_tree()
    assert "Confirm it" in post_field_record(reviewer_client, tree, "felled").json()["detail"]
    assert post_field_record(reviewer_client, tree, "cleared").status_code == 409


def test_post_field_record_is_idempotent(row_factory, reviewer_client):
    tree = row_factory.create_tree(status="confirmed")
    assert [post_field_record(reviewer_client, tree, "felled", id="a").status_code for _ in range(2)] == [
        201,
        201,
    ]
    assert post_field_record(reviewer_client, tree, "other_cause", id="a").status_code == 409
    assert len(reviewer_client.get(f"/trees/{tree.id}/field-records").json()["items"]) == 1


def test_merge_keeps_field_records_of_both_trees(row_factory, reviewer_client):
    survey = row_factory.create_survey()
    first, second = (
        row_factory.create_tree(row_factory.create_image(survey), status="confirmed") for _ in range(2)
    )
    post_field_record(reviewer_client, first, "pine_wilt")
    post_field_record(reviewer_client, second, "felled")
    reviewer_client.post(f"/trees/{first.id}/merge", json={"tree_id": second.id}).raise_for_status()
    assert get_field_columns(reviewer_client, first) == ["pine_wilt", True, None, None]
    post_field_record(reviewer_client, first, "cleared")
    assert get_field_columns(reviewer_client, first) == ["pine_wilt", False, None, None]


def test_cleared_record_withdraws_named_record_only_once(row_factory, reviewer_client):
    tree = row_factory.create_tree(status="confirmed")
    gone_id = post_field_record(reviewer_client, tree, "gone").json()["id"]
    post_field_record(reviewer_client, tree, "felled")

    responses = [post_field_record(reviewer_client, tree, "cleared", withdraws=gone_id) for _ in range(2)]

    assert [response.status_code for response in responses] == [201, 409]
    assert responses[0].json()["withdraws"] == gone_id
    assert get_field_columns(reviewer_client, tree) == [None, True, None, None]
    assert post_field_record(reviewer_client, tree, "felled", withdraws=gone_id).status_code == 422


def test_cleared_record_with_survey_id_withdraws_mark_of_that_survey(row_factory, reviewer_client):
    tree, survey_id = row_factory.create_tree(status="confirmed"), row_factory.create_survey().id
    post_field_record(reviewer_client, tree, "gone", seen_in_survey_id=survey_id)
    post_field_record(reviewer_client, tree, "felled")
    post_field_record(reviewer_client, tree, "cleared", seen_in_survey_id=survey_id).raise_for_status()
    assert get_field_columns(reviewer_client, tree) == [None, True, None, None]
