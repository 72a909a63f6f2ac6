"""Accidental gestures, unsent work and stale state on the pages."""

import uuid

from playwright.sync_api import expect

from testing.deployment import fetch_all_items
from tests.web.page_actions import (
    drag_mouse,
    get_button,
    get_center,
    wait_until_saved,
    wait_until_tree_visible,
)
from wiltwatch_app.db.images import Image

PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}


def is_unload_blocked(page):
    return page.evaluate("!dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def test_double_click_and_held_enter_decide_one_tree(open_page, create_survey):
    survey, page = create_survey(4), open_page()
    trees = survey.list_trees()
    page.goto(f"{survey.url}/review")
    wait_until_tree_visible(page, trees[0])
    x, y = get_center(get_button(page, "Confirm"))
    page.mouse.click(x, y)
    wait_until_tree_visible(page, trees[1])
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    get_button(page, "Reject").focus()
    page.keyboard.down("Enter")
    wait_until_tree_visible(page, trees[2])
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    wait_until_saved(page)
    assert [tree["status"] for tree in survey.list_trees()] == ["confirmed", "rejected", *["suspected"] * 2]


def test_double_click_rolls_back_one_model(open_page):
    page, rollback_urls = open_page("Root", "admin"), []

    def list_models(route):
        index = 3 - len(rollback_urls)
        route.fulfill(json={"items": [], "active": f"v{index}", "previous": f"v{index - 1}"})

    def roll_back(route):
        rollback_urls.append(route.request.url)
        route.fulfill(json={})

    page.route(lambda url: url.endswith("/models") and "/ui/" not in url, list_models)
    page.route("**/rollback", roll_back)
    page.goto("/ui/models")
    get_button(page, "Roll back to v2").click()
    get_button(page, "Roll back to v1").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.evaluate("fetch('/me').then(() => null)")
    assert [url.split("/")[-2] for url in rollback_urls] == ["v3"]


def test_admin_page_confirms_role_change_and_clears_stale_banner(open_page, server_admin_client):
    name, page = uuid.uuid4().hex[:8], open_page("Root", "admin")
    user = {"name": name, "role": "reviewer", "password": "a long password"}
    user_id = server_admin_client.post("/users", json=user).json()["id"]

    def get_role():
        return next(
            row["role"] for row in fetch_all_items(server_admin_client, "/users") if row["id"] == user_id
        )

    page.goto("/ui/admin")
    row = page.locator("#users tr", has_text=name)
    row.get_by_role("combobox").press("ArrowDown")
    expect(get_button(row, "Change the role")).to_be_visible()
    assert get_role() == "reviewer"

    page.route(f"**/users/{user_id}", lambda route: route.continue_(post_data='{"role": "x"}'), times=1)
    get_button(row, "Change the role").click()
    expect(page.locator("#problem p")).to_have_text("A value cannot be used. Check “Role”.")
    get_button(row, "Change the role").click()
    expect(page.locator("#problem")).to_be_empty()
    assert get_role() == "admin"


def test_move_asks_before_creating_survey(open_page, create_survey):
    survey, target_name, page = create_survey(0), uuid.uuid4().hex, open_page("Root", "admin")
    target = create_survey(0, survey=target_name)
    page.goto(survey.url)
    get_button(page, "Move").click()
    page.get_by_label("Survey name").fill(f"{target_name}x")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(f"No survey is named “{target_name}x”.")
    page.keyboard.press("Escape")
    page.get_by_label("Survey name").fill(target_name)
    with page.expect_response("**/move") as response:
        page.keyboard.press("Enter")
    assert response.value.json()["survey_id"] == target.id


def test_phone_shows_crown_under_offline_banner_and_count_updates_after_reload(open_page, create_survey):
    survey, page = create_survey(3), open_page("Root", "admin", **PHONE)
    trees = survey.list_trees()
    page.route("**/verdicts", lambda route: route.abort())
    page.goto(f"{survey.url}/review")
    wait_until_tree_visible(page, trees[0])
    get_button(page, "Confirm").tap()
    expect(page.locator("#unsent")).to_be_visible()
    wait_until_tree_visible(page, trees[1])
    for element in (page.locator("#crown img"), get_button(page, "Confirm")):
        expect(element).to_be_in_viewport(ratio=0.99)
    assert page.locator("#crown img").bounding_box()["height"] >= 240
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]

    page.reload()
    expect(page.locator("#tally")).to_have_text("0 of 3 reviewed")
    page.unroute_all()
    page.evaluate("dispatchEvent(new Event('online'))")
    # The timeout is below the 60 s interval at which the hand-out is renewed.
    expect(page.locator("#tally")).to_have_text("1 of 3 reviewed", timeout=30_000)


def test_image_editor_keeps_unfinished_outline_and_unsent_area(open_page, create_survey, server_admin_client):
    survey, page = create_survey(1), open_page()
    page.goto(f"/ui/images/{survey.image_id}?tree={survey.list_trees()[0]['id']}")
    get_button(page, "Redraw").click()
    x, y = get_center(page.locator("#map"))
    page.mouse.click(x, y)
    assert is_unload_blocked(page)
    for key in ("m", "Escape", "k"):
        page.keyboard.press(key)
        get_button(page.get_by_role("dialog"), "Discard" if key == "k" else "Cancel").click()
        expect(page.locator("dialog")).to_have_count(0)

    expect(get_button(page, "Mark a checked area")).to_have_attribute("aria-pressed", "true")
    page.context.set_offline(True)
    drag_mouse(page, (x - 80, y - 80), (x + 80, y + 80))
    expect(page.locator("#areas")).to_contain_text("Not sent yet")
    assert is_unload_blocked(page)
    page.context.set_offline(False)
    expect(page.locator("#areas")).to_contain_text("Mei")
    expect(page.locator("#problem")).to_be_empty()
    assert not is_unload_blocked(page)
    assert len(fetch_all_items(server_admin_client, f"/images/{survey.image_id}/checked-areas")) == 1


def test_resolution_applies_to_one_upload_and_failure_is_translated(open_page, create_survey):
    survey, page = create_survey(0), open_page()
    page.goto(survey.url)
    page.get_by_text("Resolution, coordinate system and elevation").click()
    page.get_by_label("Centimetres a pixel").fill("800")
    page.locator("#files-input").set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b""})
    expect(page.locator(".upload")).to_contain_text("enter a number from 0.05 to 100, such as 8.")
    page.get_by_label("Centimetres a pixel").fill("8")
    get_button(page.locator(".upload"), "Try again").click()
    expect(page.locator("#jobs > li")).to_have_count(2)
    expect(page.get_by_label("Centimetres a pixel")).to_have_value("")

    page.goto(f"{survey.url}?language=zh-Hans")
    expect(page.locator(".files li").first).to_contain_text("a.jpg 是空文件。")


def test_overview_reports_cancelled_images(open_page, create_survey, default_server):
    survey, page = create_survey(0), open_page()
    with default_server.context.database.open_transaction() as db:
        db.add(Image(survey_id=survey.id, sha256="0" * 64, name="b.jpg", size_bytes=1, status="cancelled"))
    page.goto(survey.url)
    expect(page.locator("#images")).to_have_text("2 images · 1 cancelled")
    expect(page.locator("#unsearched")).to_contain_text("Images not searched: 1 of 2.")
    expect(page.locator("#next-step")).to_contain_text("The survey is incomplete.")
