import pytest
from playwright.sync_api import expect

from testing.browser import TABLET
from tests.web.page_actions import get_button, press_verdict_keys, wait_until_saved, wait_until_tree_visible


def test_review_shortcuts_decide_annotate_skip_and_undo(open_page, create_survey):
    survey, page = create_survey(7), open_page()
    trees = survey.list_trees()
    page.goto(f"{survey.url}/review")
    press_verdict_keys(page, trees, ["c", "2", "8", "u", "ArrowRight"])
    wait_until_tree_visible(page, trees[5])
    page.keyboard.press("n")
    page.keyboard.type("a red car")
    page.keyboard.press("Enter")
    press_verdict_keys(page, trees[5:], "4c")
    expect(page.get_by_text("1 tree was left open.")).to_be_visible()
    page.keyboard.press("z")
    wait_until_tree_visible(page, trees[6])
    wait_until_saved(page)

    assert [(tree["status"], tree["stage"] or tree["reason"]) for tree in survey.list_trees()] == [
        ("confirmed", None),
        ("confirmed", "red"),
        ("rejected", "duplicate"),
        ("unsure", None),
        ("suspected", None),
        ("rejected", "roof_or_vehicle"),
        ("suspected", None),
    ]
    assert [verdict["note"] for verdict in survey.list_verdicts(trees[5])] == ["a red car"]
    assert survey.list_decisions(trees[6]) == ["confirmed", "cleared"]
    expect(page.locator("#tally")).to_have_text("5 of 7 reviewed")

    page.get_by_label("Show").select_option("unsure")
    press_verdict_keys(page, [trees[3]], "c")
    page.keyboard.press("z")
    wait_until_saved(page)
    assert survey.list_decisions(trees[3]) == ["unsure", "confirmed", "unsure"]


def test_review_ignores_key_repeat(open_page, create_survey):
    survey, page = create_survey(4), open_page()
    page.goto(f"{survey.url}/review?order=uncertainty")
    trees = sorted(survey.list_trees(), key=lambda tree: abs(tree["score"] - 0.5))
    wait_until_tree_visible(page, trees[0])
    for tree in trees[1], trees[1], trees[1]:
        page.keyboard.down("c")
        wait_until_tree_visible(page, tree)
    wait_until_saved(page)
    assert [tree["id"] for tree in survey.list_trees(status="confirmed")] == [trees[0]["id"]]


def test_review_blocks_verdict_until_crop_loads(open_page, create_survey):
    survey, page = create_survey(1), open_page()
    page.route("**/crop?*", lambda route: route.abort())
    page.goto(f"{survey.url}/review")
    expect(page.get_by_text("The picture could not be loaded.")).to_be_visible()
    page.keyboard.press("c")
    page.unroute("**/crop?*")
    press_verdict_keys(page, survey.list_trees(), "x")
    wait_until_saved(page)
    assert survey.list_decisions(survey.list_trees()[0]) == ["rejected"]


def test_review_toggles_outline_and_scale_bar_is_accurate_at_each_zoom(open_page, create_survey):
    survey, page = create_survey(1), open_page()
    page.goto(f"{survey.url}/review")
    outline, scale = page.locator("#crown .outline"), page.locator("#scale")
    for key, scale_m in ("Shift", 5), ("+", 2), ("-", 5), ("-", 10):
        wait_until_tree_visible(page, survey.list_trees()[0])
        page.keyboard.press(key)
        expect(scale).to_have_text(f"{scale_m} m")
        crown_px = outline.evaluate("path => path.getBBox().width * path.getScreenCTM().a")
        # The crown is 44 pixels of 8 cm across.
        assert crown_px / scale.bounding_box()["width"] * scale_m == pytest.approx(3.52, rel=0.02)
    page.keyboard.press("o")
    expect(outline).to_be_hidden()


def test_touch_verdict_records_selected_image(open_page, create_survey, server_admin_client):
    survey, page = create_survey(1), open_page(**TABLET)
    second_image = create_survey(1, existing_survey=survey, plot=None, name="second.jpg")
    first_tree, second_tree = survey.list_trees()
    server_admin_client.post(
        f"/trees/{first_tree['id']}/merge", json={"tree_id": second_tree["id"]}
    ).raise_for_status()
    [tree] = survey.list_trees()
    alternate_image, name = (
        (second_image, "second.jpg") if tree["image_id"] == survey.image_id else (survey, "stand.jpg")
    )

    page.goto(f"{survey.url}/review")
    wait_until_tree_visible(page, tree)
    get_button(page, name).tap()
    expect(page.locator(f"#crown img[src^='/images/{alternate_image.image_id}/']")).to_be_visible()
    get_button(page, "Grey").tap()
    wait_until_saved(page)

    [verdict] = survey.list_verdicts(tree)
    assert (verdict["decision"], verdict["stage"], verdict["image_id"]) == (
        "confirmed",
        "grey",
        alternate_image.image_id,
    )


def test_grid_rejects_selected_confirms_others_and_undoes_batch(open_page, create_survey):
    survey, page = create_survey(27), open_page()
    trees = survey.list_trees()
    page.goto(f"{survey.url}/grid")
    expect(get_button(page, "Confirm all 24")).to_be_enabled()
    get_button(page, f"Tree {trees[1]['number']} is wrong").click()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Space")
    get_button(page, "Reject 2, confirm 22").click()
    expect(get_button(page, "Confirm all 3")).to_be_enabled()
    wait_until_saved(page)
    assert [tree["status"][0] for tree in survey.list_trees()] == list("crcccccr" + "c" * 16 + "sss")

    page.keyboard.press("z")
    expect(get_button(page, "Reject 2, confirm 22")).to_be_visible()
    wait_until_saved(page)
    assert len(survey.list_trees(status="suspected")) == 27
