import io
import math
from datetime import UTC, datetime

import PIL.Image
import pytest

from tests.scripted_survey import make_detection


def get_error(response):
    return response.status_code, response.json()["code"]


@pytest.mark.both_databases
def test_order_progress_follows_field_records(scenario):
    response = scenario.post_order([0, 1, 2, 3, 4, 6], crew="crew a", due_on="2020-01-31", note="北坡")
    assert response.status_code == 201
    url = f"/work-orders/{response.json()['id']}"
    assert [tree["task"] for tree in scenario.list_items(f"{url}/trees")] == ["fell"] * 5 + ["check"]

    for cell, finding in {
        0: "felled",
        1: "other_cause",
        2: "not_found",
        3: "pine_wilt",
        6: "pine_wilt",
    }.items():
        scenario.post_record(cell, finding).raise_for_status()
    scenario.survey.decide_cells([4], "rejected")

    assert scenario.list_states(url) == [
        "felled",
        "other_cause",
        "not_found",
        "pending",
        "cancelled",
        "pine_wilt",
    ]
    [order] = scenario.crew.get("/work-orders").json()["items"]
    assert [order[name] for name in ("crew", "note", "tree_count", "done_count", "overdue_count")] == [
        "Crew A",
        "北坡",
        6,
        4,
        1,
    ]
    order = scenario.office.patch(url, json={"due_on": "2999-01-01"}).json()
    assert (order["overdue_count"], order["note"]) == (0, "北坡")


def test_create_order_rejects_unassignable_trees_and_unknown_crews(scenario, row_factory):
    scenario.create_order([0])
    scenario.post_record(1, client=scenario.office)
    foreign_tree = row_factory.create_tree(status="confirmed")
    assert get_error(scenario.post_order([2, 0], crew="Crew B")) == (409, "work_order_tree_assigned")
    assert get_error(scenario.post_order([1])) == (409, "work_order_tree_finished")
    assert get_error(scenario.post_order([7])) == (409, "work_order_tree_undecided")
    assert get_error(scenario.post_order([], tree_ids=[foreign_tree.id])) == (422, "work_order_tree_unknown")
    assert get_error(scenario.post_order([2], crew="reviewer")) == (422, "crew_unknown")
    assert get_error(scenario.post_order([2], filter={})) == (422, "invalid_request")
    assert len(scenario.list_items(f"{scenario.url}/work-orders")) == 1
    assert scenario.post_order([2, 2]).json()["tree_count"] == 1


def test_create_order_by_filter_takes_unassigned_trees(scenario):
    first_url = scenario.create_order([0, 1])
    scenario.post_record(1, "not_found", client=scenario.office)
    scenario.post_record(2, client=scenario.office)
    expected_ids = [scenario.trees[cell]["id"] for cell in (1, 3, 4, 5)]
    assert [tree["id"] for tree in scenario.list_items(f"{scenario.url}/unassigned-trees")] == expected_ids

    url = scenario.create_order([], crew="Crew B", tree_ids=None, filter={})

    assert [tree["id"] for tree in scenario.list_items(f"{url}/trees")] == expected_ids
    assert get_error(scenario.post_order([], tree_ids=None, filter={})) == (409, "work_order_empty")
    assert scenario.post_order([], tree_ids=None, filter={"status": ["unsure"]}).json()["tree_count"] == 1
    scenario.post_record(1, client=scenario.other_crew).raise_for_status()
    assert scenario.list_states(first_url) == ["pending", "not_found"]


def test_crew_cannot_reach_other_orders_or_trees(scenario):
    url, tree_id = scenario.create_order([0]), scenario.trees[0]["id"]
    other_url = scenario.create_order([1], crew="Crew B")
    [tile, *_] = scenario.crew.get(f"{url}/tiles").json()["tiles"]
    for path in (
        "",
        "/trees",
        f"/trees/{tree_id}/crop",
        "/tiles",
        "/tiles/{}/{}/{}".format(*tile),
        "/tree-reports",
    ):
        statuses = [client.get(url + path).status_code for client in (scenario.crew, scenario.other_crew)]
        assert statuses == [200, 404], path
    assert scenario.other_crew.get(f"{other_url}/trees/{tree_id}/crop").status_code == 404
    assert scenario.other_crew.post(f"{url}/tree-reports", json={"lon": 120, "lat": 36}).status_code == 404
    assert [order["crew"] for order in scenario.other_crew.get("/work-orders").json()["items"]] == ["Crew B"]
    assert [scenario.post_record(cell).status_code for cell in (1, 2)] == [404, 404]
    assert get_error(scenario.post_record(0, "gone")) == (403, "crew_finding_forbidden")


def test_crew_withdraws_only_its_own_records(scenario):
    url = scenario.create_order([0])
    scenario.post_record(0, "pine_wilt", client=scenario.office, id="office")
    scenario.post_record(0, id="own")
    for withdraws in (None, "office"):
        assert get_error(scenario.post_record(0, "cleared", withdraws=withdraws)) == (
            403,
            "crew_withdrawal_forbidden",
        )
    for _ in range(2):
        scenario.post_record(0, "cleared", withdraws="own", id="undo").raise_for_status()
    assert scenario.list_states(url) == ["pending"]


def test_unsure_tree_is_fellable_only_after_ground_check(scenario):
    url = scenario.create_order([6])
    assert get_error(scenario.post_record(6)) == (409, "field_record_unconfirmed")
    scenario.post_record(6, "pine_wilt").raise_for_status()
    scenario.post_record(6).raise_for_status()
    assert scenario.list_states(url) == ["felled"]


def test_late_records_are_accepted_only_if_observed_before_the_office_changed_the_order(scenario):
    url = scenario.create_order([0, 1, 2, 3])
    scenario.post_record(3, id="sent").raise_for_status()
    observed_at = datetime.now(UTC).isoformat()
    scenario.survey.decide_cells([0], "rejected")
    assert get_error(scenario.post_record(0)) == (409, "field_record_unconfirmed")
    scenario.office.patch(url, json={"closed": True}).raise_for_status()

    assert (scenario.crew.get(url).status_code, scenario.crew.get("/work-orders").json()["items"]) == (
        404,
        [],
    )
    assert get_error(scenario.post_record(2)) == (409, "work_order_closed")
    assert [scenario.post_record(cell, observed_at=observed_at).status_code for cell in (0, 1)] == [201, 201]
    assert scenario.post_record(3, id="sent").status_code == 201
    scenario.create_order([2], crew="Crew B")
    scenario.post_record(2, client=scenario.other_crew).raise_for_status()
    assert scenario.list_states(url) == ["felled", "felled", "cancelled", "felled"]
    assert get_error(scenario.office.patch(url, json={"closed": False})) == (409, "work_order_reopened")


def test_order_imagery_covers_only_the_surroundings_of_its_trees(scenario):
    url, tree = scenario.create_order([0]), scenario.trees[0]
    crops = [scenario.crew.get(f"{url}/trees/{tree['id']}/crop").content for _ in range(2)]
    assert (PIL.Image.open(io.BytesIO(crops[0])).size, crops[1]) == ((200, 200), crops[0])
    column = int((tree["lon"] + 180) / 360 * 2**20)
    row = int((1 - math.asinh(math.tan(math.radians(tree["lat"]))) / math.pi) / 2 * 2**20)
    tiles = scenario.crew.get(f"{url}/tiles").json()["tiles"]
    assert [20, column, row] in tiles
    assert {scenario.crew.get("{}/tiles/{}/{}/{}".format(url, *tile)).status_code for tile in tiles} == {200}
    for path in (f"20/{column + 3}/{row}", f"12/{column >> 8}/{row >> 8}"):
        assert scenario.crew.get(f"{url}/tiles/{path}").status_code == 404


@pytest.mark.both_databases
def test_reported_tree_exists_only_after_the_office_accepts_it(scenario):
    url = scenario.create_order([0])
    position = scenario.office.get(f"/images/{scenario.trees[0]['image_id']}/locate?x=300&y=400").json()
    report = {
        "id": "new",
        "lon": position["lon"],
        "lat": position["lat"],
        "observed_at": "2026-05-01T08:00:00+08:00",
    }
    assert [scenario.crew.post(f"{url}/tree-reports", json=report).status_code for _ in range(2)] == [
        201,
        201,
    ]
    assert scenario.crew.post(f"{url}/tree-reports", json=report | {"lon": 1}).status_code == 409
    assert len(scenario.list_items(f"{scenario.url}/tree-reports?status=pending")) == 1
    assert len(scenario.list_items(f"{scenario.url}/trees")) == 8

    for _ in range(2):
        decided = scenario.office.post("/tree-reports/new/decision", json={"status": "accepted"}).json()

    _, added_tree = scenario.list_items(f"{url}/trees")
    assert (added_tree["id"], added_tree["status"], added_tree["number"]) == (
        decided["tree_id"],
        "confirmed",
        9,
    )
    assert (added_tree["lon"], added_tree["lat"]) == pytest.approx((report["lon"], report["lat"]), abs=1e-7)
    assert scenario.office.post("/tree-reports/new/decision", json={"status": "rejected"}).status_code == 409


def test_report_outside_imagery_can_be_rejected_or_matched_to_a_known_tree(scenario):
    url = scenario.create_order([0])
    scenario.crew.post(f"{url}/tree-reports", json={"id": "far", "lon": 10, "lat": 10}).raise_for_status()

    def post_decision(status, **fields):
        return scenario.office.post("/tree-reports/far/decision", json={"status": status} | fields)

    assert get_error(post_decision("accepted")) == (409, "tree_report_outside_imagery")
    assert post_decision("rejected").json()["status"] == "rejected"
    post_decision("accepted", tree_id=scenario.trees[7]["id"]).raise_for_status()
    assert [tree["number"] for tree in scenario.list_items(f"{url}/trees")] == [1, 8]


def test_order_items_follow_merge_split_and_job_move(scenario, admin_client):
    job = scenario.survey.add_image([make_detection(20, 0.9)], east_m=500)
    scenario.survey.decide_cells([20], "confirmed")
    scenario.trees = trees = scenario.survey.get_trees_by_cell()
    url, survivor_url = scenario.create_order([1, 20]), f"/trees/{trees[0]['id']}"

    def list_tree_ids(order_url):
        return [tree["id"] for tree in scenario.list_items(f"{order_url}/trees")]

    scenario.office.post(f"{survivor_url}/merge", json={"tree_id": trees[20]["id"]}).raise_for_status()
    assert list_tree_ids(url) == [trees[0]["id"], trees[1]["id"]]
    scenario.post_record(20).raise_for_status()
    scenario.office.post(
        f"{survivor_url}/split", json={"view_ids": [trees[20]["views"][0]["id"]]}
    ).raise_for_status()
    assert (list_tree_ids(url), scenario.list_states(url)) == (
        [trees[1]["id"], trees[20]["id"]],
        ["pending", "felled"],
    )

    admin_client.post(f"/jobs/{job['id']}/move", json={"survey": "T"}).raise_for_status()

    orders = scenario.crew.get("/work-orders").json()["items"]
    assert [(order["survey_name"], order["tree_count"], order["done_count"]) for order in orders] == [
        ("T", 1, 1),
        ("S", 1, 0),
    ]
    assert "trees in work orders (1)" in admin_client.delete(f"/jobs/{job['id']}").json()["detail"]
