import pytest
from playwright.sync_api import expect

from testing.deployment import fetch_all_items
from testing.services import wait_until


def list_checked_boxes(survey):
    return [
        area["box"] for area in fetch_all_items(survey.client, f"/images/{survey.image_id}/checked-areas")
    ]


def wait_until_plot_visible(page, plot):
    expect(page.locator(f"[data-plot='{plot['id']}'] img")).to_be_visible()


def test_audit_works_by_keyboard_offline_and_shows_estimate(open_page, create_survey):
    survey, page = create_survey(2), open_page()
    survey.client.post(f"/trees/{survey.list_trees()[0]['id']}/verdicts", json={"decision": "confirmed"})
    page.goto(f"{survey.url}/missed")
    page.get_by_label("Plots of about 40 m").press("Enter")
    expect(page.locator("#tally")).to_have_text("4 plots left")
    plots = fetch_all_items(survey.client, f"/audits/{page.url.rpartition('=')[2]}/plots")
    page.wait_for_function(
        "() => performance.getEntries().filter((item) => item.name.includes('/crop')).length >= 4"
    )

    page.context.set_offline(True)
    for plot in plots:
        wait_until_plot_visible(page, plot)
        if page.locator("#undecided").is_visible():
            page.keyboard.press("x")
        if plot is plots[0]:
            for key in [*["ArrowDown"] * 4, "a", "a", *["ArrowRight"] * 4, "a", "z", "n", "z"]:
                page.keyboard.press(key)
        page.keyboard.press("n")
    expect(page.locator("#plot-outbox")).to_contain_text("7 changes to plots are kept on this device")
    assert list_checked_boxes(survey) == []

    # Any page sends what another one left.
    browser_context = page.context
    page.close()
    browser_context.set_offline(False)
    page = browser_context.new_page()
    page.goto("/ui/account")
    page.wait_for_function("() => !Object.keys(localStorage).some((key) => key.includes('outbox'))")
    assert list_checked_boxes(survey) == [plot["box"] for plot in plots]
    assert sorted(tree["status"] for tree in survey.list_trees()) == ["confirmed", "confirmed", "rejected"]
    page.goto(f"{survey.url}?language=zh-Hans")
    expect(page.locator("#audit-estimate dd").first).to_have_text("50%")
    expect(page.locator("#audit-estimate")).to_contain_text("其中发现漏检 1 棵")


def test_sweep_adds_tree_with_one_click_and_withdraws_it(open_page, create_survey):
    survey, page = create_survey(0), open_page(viewport={"width": 390, "height": 720})
    page.goto(f"{survey.url}/plots")
    picture = page.locator("#plot .picture")
    picture.click()
    wait_until(lambda: survey.list_trees(status="confirmed"), "the added tree")
    page.get_by_role("button", name="Nothing more here").click()
    wait_until(lambda: list_checked_boxes(survey), "the completion")
    [(x0, y0, x1, y1)] = list_checked_boxes(survey)
    [tree] = fetch_all_items(survey.client, f"/images/{survey.image_id}/trees")
    left, top, right, bottom = tree["views"][0]["box"]
    assert left <= (x0 + x1) / 2 <= right
    assert top <= (y0 + y1) / 2 <= bottom
    assert (x1 - x0, y1 - y0) == pytest.approx((125, 125), abs=5)

    page.keyboard.press("z")
    page.keyboard.press("z")
    wait_until(lambda: survey.list_trees(status="rejected"), "the withdrawal")
    assert list_checked_boxes(survey) == []
