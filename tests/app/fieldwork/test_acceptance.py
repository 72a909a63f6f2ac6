import pytest

from wiltwatch_app.fieldwork import acceptance


def post_draw(scenario, **fields):
    return scenario.office.post(f"{scenario.url}/acceptance-samples", json={"crew": "Crew A"} | fields)


def post_result(scenario, inspection, result, **fields):
    return scenario.office.post(f"/inspections/{inspection['id']}/result", json={"result": result} | fields)


def test_draw_takes_each_felled_tree_of_the_crew_once(scenario):
    scenario.create_order(range(5))
    scenario.create_order([5], crew="Crew B")
    scenario.post_record(5, client=scenario.other_crew)
    scenario.post_record(0)
    scenario.post_record(0, id="repeat")
    scenario.post_record(1, client=scenario.office)
    scenario.post_record(2, id="mistake")
    scenario.post_record(2, "cleared", withdraws="mistake")

    draw = post_draw(scenario).json()

    assert (draw["felling_count"], len(draw["inspections"])) == (2, 1)
    assert (
        scenario.post_record(0, "cleared", withdraws="repeat").json()["code"] == "crew_withdrawal_inspected"
    )
    scenario.post_record(0)
    assert post_draw(scenario).json()["code"] == "acceptance_no_fellings"
    scenario.post_record(3)
    assert [item["record"]["tree_number"] for item in post_draw(scenario).json()["inspections"]] == [4]
    assert post_draw(scenario, percent=0).status_code == 422


def test_draw_is_random_and_rounds_the_count_up(scenario, db):
    scenario.create_order(range(6))
    for cell in range(6):
        scenario.post_record(cell)
    sampled_numbers = set()
    # A given tree is missed by all 30 draws with probability 2**-30.
    for _ in range(30):
        draw = acceptance.draw_sample(db, scenario.survey.id, acceptance.DrawIn(crew="Crew A", percent=34))
        db.rollback()
        assert len(draw.inspections) == 3
        sampled_numbers |= {inspection.record.tree_number for inspection in draw.inspections}
    assert sampled_numbers == {1, 2, 3, 4, 5, 6}


@pytest.mark.both_databases
def test_failed_fellings_return_as_rework_and_lower_the_pass_rate(scenario):
    scenario.create_order(range(6), due_on="2020-01-01")
    for cell in range(5):
        scenario.post_record(cell)
    inspections = post_draw(scenario, percent=100).json()["inspections"]
    for index in (0, 1):
        post_result(scenario, inspections[index], "passed").raise_for_status()
    for _ in range(2):
        post_result(
            scenario, inspections[2], "failed", defect="stump_too_high", note="20 cm"
        ).raise_for_status()
    post_result(scenario, inspections[3], "failed", defect="still_standing").raise_for_status()
    assert post_result(scenario, inspections[2], "passed").status_code == 409

    rework_order, _ = scenario.crew.get("/work-orders").json()["items"]
    rework_url = f"/work-orders/{rework_order['id']}"
    assert [
        (tree["number"], tree["task"], tree["state"], tree["rework_reason"], tree["rework_note"])
        for tree in scenario.crew.get(f"{rework_url}/trees").json()["items"]
    ] == [
        (3, "rework", "pending", "stump_too_high", "20 cm"),
        (4, "rework", "pending", "still_standing", None),
    ]
    assert scenario.list_items(f"{scenario.url}/crews") == [
        {
            "crew": "Crew A",
            "assigned_count": 6,
            "pending_count": 3,
            "overdue_count": 2,
            "rework_count": 2,
            "felled_count": 4,
            "undrawn_count": 0,
            "sampled_count": 5,
            "passed_count": 2,
            "failed_count": 2,
            "pass_rate": 0.5,
        }
    ]

    for cell in (2, 3):
        scenario.post_record(cell).raise_for_status()

    assert scenario.list_states(rework_url) == ["felled", "felled"]
    [totals] = scenario.list_items(f"{scenario.url}/crews")
    assert [totals[name] for name in ("felled_count", "rework_count", "undrawn_count")] == [5, 0, 2]
