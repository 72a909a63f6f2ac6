import io
import zipfile

import pytest
from playwright.sync_api import expect
from shapely.geometry import Point, shape

from testing.browser import TABLET
from tests.web.page_actions import drag_mouse, get_button, get_center, wait_until_saved


def get_first_view(api, tree):
    return api.get(f"/trees/{tree['id']}").json()["views"][0]


def open_image_at(page, survey, x, y):
    """Open the image page centred on pixel (`x`, `y`) at 2x zoom, and return the centre's screen position."""
    with page.expect_response(f"**/images/{survey.image_id}/trees?*"):
        page.goto(f"/ui/images/{survey.image_id}?x={x}&y={y}")
    return get_center(page.locator("#map"))


def save_draft(page, button_name):
    get_button(page, button_name).click()
    expect(page.locator("#draft")).to_be_hidden()


def test_image_page_adds_trees_by_click_drag_and_keyboard(
    open_page, create_survey, server_admin_client, forest
):
    survey, page = create_survey(0), open_page()
    x0, y0, x1, y1 = forest.crowns[0]
    center = round((x0 + x1) / 2), round((y0 + y1) / 2)
    x, y = open_image_at(page, survey, *center)
    get_button(page, "Add a tree").click()
    page.mouse.click(x, y)
    save_draft(page, "Add as confirmed")
    [added_tree] = survey.list_trees()
    assert (added_tree["status"], added_tree["score"]) == ("confirmed", None)
    assert shape(get_first_view(server_admin_client, added_tree)["mask"]).distance(Point(center)) < 3

    x, y = open_image_at(page, survey, 900, 100)
    get_button(page, "Add a tree").click()
    drag_mouse(page, (x - 40, y - 60), (x + 40, y + 20))
    save_draft(page, "Add as confirmed")
    assert get_first_view(server_admin_client, survey.list_trees()[1])["box"] == pytest.approx(
        [880, 70, 920, 110], abs=1
    )

    open_image_at(page, survey, 900, 700)
    page.keyboard.press("a")
    page.keyboard.press("Enter")
    expect(page.get_by_text("New tree")).to_be_visible()
    page.keyboard.press("s")
    expect(page.locator("#draft")).to_be_hidden()
    assert len(survey.list_trees(status="confirmed")) == 3


def test_image_page_corrects_box_and_outline_and_preserves_detection(
    open_page, create_survey, server_admin_client
):
    survey, page = create_survey(1), open_page()
    [tree] = survey.list_trees()
    x0, y0, x1, y1 = model_box = get_first_view(server_admin_client, tree)["box"]
    x, y = open_image_at(page, survey, (x0 + x1) / 2, (y0 + y1) / 2)
    expect(page.locator(".tree-label")).to_have_count(1)
    page.mouse.click(x, y)
    corner = get_center(page.get_by_title("Corner 3 of the box"))
    drag_mouse(page, corner, (corner[0] + 40, corner[1] + 20))
    page.get_by_title("Corner 1 of the box").focus()
    page.keyboard.press("Shift+ArrowLeft")
    save_draft(page, "Save")
    assert get_first_view(server_admin_client, tree)["box"] == pytest.approx(
        [x0 - 10, y0, x1 + 20, y1 + 10], abs=1
    )

    expect(page.locator(".tree-label")).to_have_count(1)
    page.mouse.click(x, y)
    get_button(page, "Redraw").click()
    drag_mouse(page, (x - 100, y - 100), (x + 100, y - 100), (x + 100, y + 100), (x - 100, y - 90))
    save_draft(page, "Save")
    assert shape(get_first_view(server_admin_client, tree)["mask"]).area == pytest.approx(
        100 * 105 / 2, rel=0.03
    )
    assert server_admin_client.get(f"/jobs/{survey.job.id}/detections").json()["items"][0]["box"] == model_box

    page.goto(f"/ui/trees/{tree['id']}")
    expect(page.locator("#history strong")).to_have_text(["Outline redrawn", "Box corrected"])


def test_empty_area_checked_by_touch_appears_in_voc_export(open_page, create_survey, server_admin_client):
    survey, page = create_survey(0), open_page(**TABLET)
    x, y = open_image_at(page, survey, 500, 400)
    get_button(page, "Mark a checked area").tap()
    page.touchscreen.tap(x - 300, y - 200)
    page.touchscreen.tap(x + 300, y + 200)
    expect(page.locator("#areas li")).to_contain_text("24 \N{MULTIPLICATION SIGN} 16 m · Mei")

    archive = zipfile.ZipFile(
        io.BytesIO(server_admin_client.get(f"/surveys/{survey.id}/exports/voc").content)
    )
    [annotation] = [archive.read(name) for name in archive.namelist() if name.endswith(".xml")]
    assert b"<object>" not in annotation

    get_button(page, "Remove").tap()
    expect(page.locator("#areas li")).to_have_count(0)


def test_tree_page_merges_splits_and_shows_field_record_history(open_page, create_survey):
    survey, page = create_survey(1), open_page()
    create_survey(1, existing_survey=survey, plot=None, name="second.jpg")
    target_tree, merged_tree = sorted(survey.list_trees(), key=lambda tree: tree["number"])
    page.goto(f"/ui/trees/{target_tree['id']}")
    expect(get_button(page, "Felled")).to_be_disabled()
    expect(page.locator("#crown img")).to_be_visible()
    get_button(page, "Red").click()
    wait_until_saved(page)
    page.get_by_label("Note from the field").fill("Sample 12 is positive")
    get_button(page, "Pine wilt").click()
    expect(page.locator("#history li").first).to_contain_text("Sample 12 is positive")
    get_button(page, "Felled").click()
    expect(page.locator("#history strong")).to_have_text(["Felled", "Pine wilt", "Confirmed · Red"])

    page.get_by_label("Same as tree").fill(str(merged_tree["number"]))
    page.keyboard.press("Enter")
    get_button(page.get_by_role("dialog"), "Merge").click()
    expect(page.locator("#views button")).to_have_count(2)
    page.goto(f"/ui/trees/{merged_tree['id']}")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Tree {target_tree['number']}")

    get_button(page, "Split…").click()
    page.get_by_role("dialog").get_by_label("second.jpg").check()
    get_button(page.get_by_role("dialog"), "Split").click()
    expect(get_button(page, "Split…")).to_be_hidden()
    assert sorted((tree["status"], tree["felled"]) for tree in survey.list_trees()) == [
        ("confirmed", True),
        ("suspected", False),
    ]
