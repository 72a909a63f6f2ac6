from concurrent.futures import ThreadPoolExecutor

import pytest


def post_verdict(client, tree, decision="confirmed", **fields):
    return client.post(f"/trees/{tree.id}/verdicts", json={"decision": decision, **fields})


def get_verdicts(client, tree):
    return client.get(f"/trees/{tree.id}/verdicts").json()["items"]


def test_cleared_verdict_is_appended_and_preserves_history(reviewer_client, row_factory):
    tree = row_factory.create_tree()
    assert (
        post_verdict(reviewer_client, tree, "rejected", reason="bare_ground", note="a landing").status_code
        == 201
    )
    tree_json = reviewer_client.get(f"/trees/{tree.id}").json()
    assert (tree_json["status"], tree_json["reason"]) == ("rejected", "bare_ground")

    post_verdict(reviewer_client, tree, "cleared")

    tree_json = reviewer_client.get(f"/trees/{tree.id}").json()
    assert (tree_json["status"], tree_json["reason"]) == ("suspected", None)
    assert [
        (verdict["decision"], verdict["note"], verdict["author"])
        for verdict in get_verdicts(reviewer_client, tree)
    ] == [
        ("rejected", "a landing", "reviewer"),
        ("cleared", None, "reviewer"),
    ]


@pytest.mark.both_databases
def test_post_verdict_retry_is_idempotent_and_keeps_newer_verdict(reviewer_client, row_factory):
    tree = row_factory.create_tree()
    first = post_verdict(reviewer_client, tree, id="a", supersedes=None)
    post_verdict(reviewer_client, tree, "rejected", id="b", supersedes="a")

    repeat = post_verdict(reviewer_client, tree, id="a", supersedes=None)

    assert (repeat.status_code, repeat.json()) == (201, first.json())
    assert [verdict["id"] for verdict in get_verdicts(reviewer_client, tree)] == ["a", "b"]
    assert reviewer_client.get(f"/trees/{tree.id}").json()["status"] == "rejected"


def test_post_verdict_rejects_reused_id(reviewer_client, row_factory):
    first_tree, second_tree = row_factory.create_tree(), row_factory.create_tree()
    post_verdict(reviewer_client, first_tree, id="a")
    assert post_verdict(reviewer_client, second_tree, id="a").status_code == 409
    assert post_verdict(reviewer_client, first_tree, "rejected", id="a").status_code == 409


@pytest.mark.both_databases
def test_post_verdict_accepts_one_of_concurrent_requests_with_same_supersedes(
    create_role_client, row_factory
):
    tree = row_factory.create_tree()
    clients = [create_role_client("reviewer", f"reviewer {number}") for number in range(4)]
    reasons = ["roof_or_vehicle", "bare_ground", "broadleaf", "other"]
    with ThreadPoolExecutor(4) as pool:
        status_codes = pool.map(
            lambda client, reason: (
                post_verdict(client, tree, "rejected", reason=reason, supersedes=None).status_code
            ),
            clients,
            reasons,
        )
    assert sorted(status_codes) == [201, 409, 409, 409]
    assert len(get_verdicts(clients[0], tree)) == 1


def test_post_verdict_records_reviewed_image_id(reviewer_client, row_factory):
    survey = row_factory.create_survey()
    best, second, unrelated = (row_factory.create_image(survey) for _ in range(3))
    tree = row_factory.create_tree(best)
    row_factory.create_view(tree, second)
    assert post_verdict(reviewer_client, tree).json()["image_id"] == best.id
    assert post_verdict(reviewer_client, tree, image_id=second.id).json()["image_id"] == second.id
    assert post_verdict(reviewer_client, tree, image_id=unrelated.id).status_code == 409


def test_post_verdict_on_merged_tree_applies_to_successor(reviewer_client, row_factory):
    image = row_factory.create_image()
    successor = row_factory.create_tree(image)
    merged = row_factory.create_tree(image, state="merged", merged_into_id=successor.id)
    assert post_verdict(reviewer_client, merged).json()["tree_id"] == successor.id


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"decision": "maybe"}, "decision"),
        ({"decision": "confirmed", "reason": "duplicate"}, "only a rejected tree"),
        ({"decision": "rejected", "stage": "red"}, "only a confirmed tree"),
        ({"decision": "rejected", "supercedes": "a"}, "supercedes"),
        ({"decision": "unsure", "note": "x" * 2001}, "note"),
    ],
)
def test_post_verdict_rejects_invalid_body_with_message(reviewer_client, row_factory, body, cause):
    response = reviewer_client.post(f"/trees/{row_factory.create_tree().id}/verdicts", json=body)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def get_status(client, tree):
    return client.get(f"/trees/{tree.id}").json()["status"]


@pytest.mark.parametrize("undo_order", [("a", "b"), ("b", "a")])
def test_equal_verdicts_do_not_conflict_and_each_undo_withdraws_only_its_own(
    create_role_client, row_factory, undo_order
):
    tree = row_factory.create_tree()
    clients = {name: create_role_client("reviewer", name) for name in "ab"}
    assert post_verdict(clients["a"], tree, id="a", stage="red", supersedes=None).status_code == 201
    assert post_verdict(clients["b"], tree, id="b", note="by the road", supersedes=None).status_code == 201
    assert clients["a"].get(f"/trees/{tree.id}").json()["stage"] == "red"
    assert [verdict["note"] for verdict in get_verdicts(clients["a"], tree)] == [None, "by the road"]
    assert post_verdict(clients["b"], tree, "rejected", supersedes="b").status_code == 409

    statuses = []
    for name in undo_order:
        post_verdict(clients[name], tree, "cleared", supersedes=name).raise_for_status()
        statuses.append(get_status(clients[name], tree))
    assert statuses == ["confirmed", "suspected"]


@pytest.fixture
def merged_trees(reviewer_client, row_factory):
    """The survivor and the merged tree of a merge of two suspected trees."""
    survey = row_factory.create_survey()
    survivor, merged = (row_factory.create_tree(row_factory.create_image(survey)) for _ in range(2))
    reviewer_client.post(f"/trees/{survivor.id}/merge", json={"tree_id": merged.id}).raise_for_status()
    return survivor, merged


@pytest.mark.parametrize("fields", [{}, {"supersedes": None}])
def test_duplicate_rejection_of_merged_tree_and_its_undo_leave_survivor_unchanged(
    reviewer_client, merged_trees, fields
):
    survivor, merged = merged_trees
    post_verdict(reviewer_client, merged, "rejected", reason="duplicate", id="a", **fields).raise_for_status()
    assert get_status(reviewer_client, survivor) == "suspected"

    post_verdict(reviewer_client, survivor)
    post_verdict(reviewer_client, merged, "cleared", supersedes="a").raise_for_status()
    assert get_status(reviewer_client, survivor) == "confirmed"
    assert len(get_verdicts(reviewer_client, survivor)) == 3


@pytest.mark.parametrize(
    ("fields", "expected_status_code"), [({"view_count": 1}, 409), ({}, 409), ({"view_count": 2}, 201)]
)
def test_duplicate_rejection_of_survivor_requires_view_count_after_merge(
    reviewer_client, merged_trees, fields, expected_status_code
):
    response = post_verdict(
        reviewer_client, merged_trees[0], "rejected", reason="duplicate", supersedes=None, **fields
    )
    assert response.status_code == expected_status_code
