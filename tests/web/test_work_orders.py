import uuid

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.web.test_pages import XSS_PAYLOAD

PHONE_VIEWPORT = {"width": 390, "height": 720}


def assert_no_page_errors(page):
    """Check for serious accessibility violations, injected markup, error banners and horizontal overflow."""
    violations = Axe().run(page).response["violations"]
    assert [item["id"] for item in violations if item["impact"] in ("serious", "critical")] == []
    expect(page.locator("script:not([src], [type]), img[src=x], #problem *")).to_have_count(0)
    viewport = page.viewport_size
    page.set_viewport_size(PHONE_VIEWPORT)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    page.set_viewport_size(viewport)


def click_button(scope, name):
    scope.get_by_role("button", name=name).first.click()


def test_office_assigns_trees_decides_report_and_fails_inspection(
    open_page, create_survey, default_server, forest_jpeg
):
    survey, crew_name = create_survey(4), f"{uuid.uuid4().hex[:6]} {XSS_PAYLOAD}"
    crew, trees = default_server.create_client("crew", crew_name), survey.list_trees()
    for tree in trees[:3]:
        survey.client.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"})
    page = open_page()

    page.goto(f"{survey.url}/work-orders/new")
    expect(page.locator("#selection")).to_have_text("Trees chosen: 3 of 3")
    click_button(page, "Choose none")
    expect(page.locator("#selection")).to_have_text("Trees chosen: 0 of 3")
    click_button(page, "Only those in view")
    page.locator("[name=crew]").select_option(crew_name)
    page.get_by_label("Due date").fill("2020-01-31")
    page.get_by_label("Note for the crew").fill(XSS_PAYLOAD)
    assert_no_page_errors(page)
    click_button(page, "Give the order")
    expect(page.locator("#rows .alert")).to_have_text(["Overdue"] * 3)
    assert_no_page_errors(page)

    order_url, position = page.url.partition("/ui")[2], {name: trees[3][name] for name in ("lon", "lat")}
    body = {"finding": "felled", "lon": 10, "lat": 10, "stump_height_cm": 20, "sample_id": XSS_PAYLOAD}
    record = crew.post(f"/trees/{trees[0]['id']}/field-records", json=body).raise_for_status().json()
    crew.post(f"/field-records/{record['id']}/photos", content=forest_jpeg.read_bytes()).raise_for_status()
    crew.post(f"{order_url}/tree-reports", json=position | {"note": XSS_PAYLOAD}).raise_for_status()
    page.get_by_role("link", name="Crews").click()
    expect(page.locator("#reports")).to_contain_text(XSS_PAYLOAD)
    assert_no_page_errors(page)
    click_button(page, "Accept")
    page.get_by_label("Its number").fill(str(trees[3]["number"]))
    click_button(page.get_by_role("dialog"), "Accept")
    expect(page.locator("#orders")).to_contain_text("1 of 4 done")

    page.get_by_role("link", name="Acceptance").click()
    expect(page.locator("#flagged")).to_contain_text("Far from the tree")
    click_button(page, "Draw a sample")
    click_button(page.get_by_role("dialog"), "Draw a sample")
    expect(page.locator("#waiting img")).to_have_js_property("naturalWidth", 1024)
    assert_no_page_errors(page)
    click_button(page, "Not passed")
    page.get_by_label("What is wrong").select_option("stump_too_high")
    click_button(page.get_by_role("dialog"), "Not passed")
    expect(page.locator("#crews td")).to_contain_text(
        ["4", "1", "4", "3", "1", "0", "1", "1", "0.0%", "Draw"]
    )

    crew_page = open_page(crew_name, "crew")
    crew_page.goto("/ui")
    crew_page.locator("#orders li", has_text="Rework").get_by_role("link", name="Order").first.click()
    expect(crew_page.locator("#rows")).to_contain_text("Stump too high")
    expect(crew_page.locator("#change, .tabs")).to_have_count(0)


def test_tree_page_records_ground_check_of_unsure_tree_with_evidence(open_page, create_survey, forest_jpeg):
    survey, page = create_survey(1), open_page()
    [tree] = survey.list_trees()
    survey.client.post(f"/trees/{tree['id']}/verdicts", json={"decision": "unsure"})
    page.goto(f"/ui/trees/{tree['id']}")
    expect(page.locator("#field [value=pine_wilt]")).to_be_enabled()
    expect(page.locator("#field [value=felled]")).to_be_disabled()
    page.locator("#evidence-fields summary").click()
    page.get_by_label("Trunk diameter").fill("23.5")
    page.get_by_label("Laboratory result").select_option("positive")
    page.get_by_label("Photos from the field").set_input_files(forest_jpeg)

    click_button(page, "Pine wilt")

    expect(page.locator("#history img")).to_have_count(1)
    expect(page.locator("#history dd")).to_contain_text(["23.5 cm", "Nematode found"])
    expect(page.locator("#field [value=felled]")).to_be_enabled()
    assert_no_page_errors(page)
