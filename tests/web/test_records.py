"""Records stay with their tree: the tree, compare, image and list pages."""

import re

import pytest
from playwright.sync_api import expect

from tests.web.page_actions import get_button, wait_until_saved


@pytest.fixture
def post_json(server_admin_client):
    def send_request(tree, resource, **body):
        return (
            server_admin_client.post(f"/trees/{tree['id']}/{resource}", json=body).raise_for_status().json()
        )

    return send_request


@pytest.fixture
def distant_trees(create_survey):
    """A survey, and its two trees. Their images are 1,024 px of 8 cm plus a gap of 90 m apart: 172 m."""
    survey = create_survey(1)
    create_survey(1, existing_survey=survey, plot=(1, 0), name="second.jpg")
    return survey, *sorted(survey.list_trees(), key=lambda tree: tree["number"])


def test_tree_page_shows_merge_distance_restores_split_tree_and_withdraws_named_record(
    open_page, distant_trees, post_json
):
    survey, first_tree, second_tree = distant_trees
    for tree, finding in ((first_tree, "pine_wilt"), (second_tree, "felled")):
        post_json(tree, "verdicts", decision="confirmed")
        post_json(tree, "field-records", finding=finding)
    page = open_page()
    dialog = page.get_by_role("dialog")
    page.goto(f"/ui/trees/{first_tree['id']}")
    expect(page.locator("#crown img")).to_be_visible()

    page.get_by_label("Same as tree").fill("2")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("They stand 172 m apart. That is more than their positions can be off")
    get_button(dialog, "Merge").click()
    expect(page.locator("#views button")).to_have_count(2)
    get_button(page, "Withdraw “Pine wilt”").click()
    expect(page.locator("#history strong").first).to_have_text("Withdrawn: Pine wilt")

    get_button(page, "Split…").click()
    get_button(dialog, "Split").click()
    expect(dialog.locator("input:invalid")).to_have_js_property(
        "validationMessage", "Tick at least one photo, but not all."
    )
    dialog.get_by_label("stand.jpg").check()
    get_button(dialog, "Split").click()
    expect(page.locator("#split-result")).to_have_text("Split off: Tree 2 Confirmed · second.jpg")
    assert sorted((tree["number"], tree["felled"], tree["ground_check"]) for tree in survey.list_trees()) == [
        (1, False, None),
        (2, True, None),
    ]


def test_duplicate_rejection_of_just_merged_tree_needs_second_confirmation(
    open_page, distant_trees, post_json
):
    survey, first_tree, second_tree = distant_trees
    page = open_page()
    page.goto(f"/ui/trees/{first_tree['id']}")
    expect(page.locator("#crown img")).to_be_visible()
    post_json(second_tree, "merge", tree_id=first_tree["id"])

    get_button(page, "Duplicate").click()
    expect(page.locator(".conflict")).to_contain_text("Another tree was merged into tree 1")
    assert [tree["status"] for tree in survey.list_trees()] == ["suspected"]

    get_button(page, "Try again").click()
    wait_until_saved(page)
    assert [tree["status"] for tree in survey.list_trees()] == ["rejected"]


def test_equal_verdict_of_second_account_shows_no_conflict(open_page, create_survey, post_json):
    survey, page = create_survey(1), open_page()
    [tree] = survey.list_trees()
    page.goto(f"/ui/trees/{tree['id']}")
    expect(page.locator("#crown img")).to_be_visible()
    post_json(tree, "verdicts", decision="confirmed")
    page.keyboard.press("c")
    wait_until_saved(page)
    assert survey.list_decisions(tree) == ["confirmed", "confirmed"]


def test_compare_page_flags_felled_tree_and_undoes_only_its_own_mark(open_page, create_survey, post_json):
    earlier_survey = create_survey(1, plot=(0, 40))
    [tree] = earlier_survey.list_trees()
    post_json(tree, "verdicts", decision="confirmed")
    post_json(tree, "field-records", finding="felled")
    later_survey, page = create_survey(1, plot=(0, 40)), open_page()
    card = page.locator("#changes li")

    page.goto(f"{later_survey.url}/compare?earlier={earlier_survey.id}&show=felled")
    expect(card).to_contain_text("Recorded as felled, but the later flight still shows a crown here.")
    get_button(card, "Still standing").click()
    expect(card).not_to_contain_text(re.compile("felled", re.IGNORECASE))
    assert "<wpt" in earlier_survey.client.get(f"/surveys/{earlier_survey.id}/exports/gpx").text

    post_json(tree, "field-records", finding="pine_wilt")
    get_button(card, "Undo").click()
    expect(card).to_contain_text("Recorded as felled")
    assert len(earlier_survey.list_trees(felled=True, ground_check="pine_wilt", follow_up=None)) == 1

    page.goto(f"{earlier_survey.url}/compare")
    expect(page.locator(f"select[name=earlier] option[value='{later_survey.id}']")).to_have_count(0)


def test_list_page_states_what_downloads_hold_and_applies_restored_options(
    open_page, create_survey, post_json
):
    survey, page = create_survey(5, plot=(0, 50)), open_page()
    create_survey(1, existing_survey=survey, plot=None, name="unlocated.jpg")
    trees = sorted(survey.list_trees(), key=lambda tree: tree["number"])
    for index, decision in (
        (0, "confirmed"),
        (1, "unsure"),
        (2, "confirmed"),
        (3, "confirmed"),
        (5, "confirmed"),
    ):
        post_json(trees[index], "verdicts", decision=decision)
    post_json(trees[2], "field-records", finding="gone")
    post_json(trees[3], "field-records", finding="other_cause")

    page.goto(f"{survey.url}/list?felled=false")
    expect(page.locator("#rows tr").nth(2)).to_contain_text("Gone")
    expect(page.locator("#crew-counts")).to_contain_text(
        re.compile(
            "hold: Confirmed 2 · Unsure 1. Suspected and rejected trees are left out.* 1 has no position"
        )
    )
    gpx = survey.client.get(page.get_by_role("link", name="GPX").get_attribute("href")).text
    assert re.findall(r"<name>(\d+)</name>", gpx) == ["1", "2"]

    page.get_by_text("Outlines and coordinate system").click()
    page.get_by_label("Crown outlines").check()
    page.get_by_role("link", name="Crew sheet").click()
    expect(page.locator(".crew-trees h2")).to_have_text(["1", "2 Unsure", "6"])
    page.go_back()
    expect(page.locator("#export-outlines")).to_be_checked()
    expect(page.get_by_role("link", name="GeoJSON")).to_have_attribute("href", re.compile("geometry=outline"))


def test_image_page_asks_before_replacing_concurrent_correction_and_confirms_tree(
    open_page, create_survey, post_json
):
    survey, page = create_survey(1), open_page()
    [tree] = survey.list_trees()

    def get_box():
        return survey.client.get(f"/trees/{tree['id']}").json()["views"][0]["box"]

    x0, y0, x1, y1 = get_box()
    page.goto(f"/ui/images/{survey.image_id}?tree={tree['id']}")
    page.get_by_title("Corner 1 of the box").focus()
    page.keyboard.press("Shift+ArrowLeft")
    post_json(tree, "corrections", image_id=survey.image_id, box=[x0, y0, x1 + 20, y1])

    get_button(page, "Confirm").click()
    expect(page.get_by_role("dialog")).to_contain_text("checker has changed the box or outline of tree 1")
    assert get_box() == [x0, y0, x1 + 20, y1]
    get_button(page, "Use mine").click()
    wait_until_saved(page)
    assert (get_box(), survey.list_decisions(tree)) == ([x0 - 10, y0, x1, y1], ["confirmed"])


def test_image_page_retries_adjusted_tree_after_lost_response(open_page, create_survey):
    survey, page = create_survey(0), open_page()
    with page.expect_response(f"**/images/{survey.image_id}/trees?*"):
        page.goto(f"/ui/images/{survey.image_id}?x=900&y=700")
    page.keyboard.press("a")
    page.keyboard.press("Enter")
    expect(page.get_by_text("New tree")).to_be_visible()

    def drop_response(route):
        route.fetch()
        route.abort()

    page.route(f"**/images/{survey.image_id}/trees", drop_response, times=1)
    page.keyboard.press("s")
    expect(page.locator("#problem")).to_contain_text("The server cannot be reached")
    page.get_by_title("Corner 1 of the box").focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("s")

    expect(page.locator("#draft")).to_be_hidden()
    [tree] = survey.list_trees()
    first, second = survey.client.get(f"/trees/{tree['id']}/corrections").json()["items"]
    assert second["box"][0] == pytest.approx(first["box"][0] - 1)
