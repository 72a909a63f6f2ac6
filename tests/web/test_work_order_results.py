from playwright.sync_api import expect

from tests.web.page_actions import get_button

MARKUP_NOTE = "<img src=x>松"


def test_order_page_previews_and_records_a_results_file(open_page, create_survey):
    survey = create_survey(2)
    first_tree, second_tree = trees = survey.list_trees()
    for tree in trees:
        survey.client.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"}).raise_for_status()
    page = open_page("File crew", "crew", viewport={"width": 390, "height": 720})
    body = {"crew": "File crew", "tree_ids": [tree["id"] for tree in trees]}
    order = survey.client.post(f"/surveys/{survey.id}/work-orders", json=body).raise_for_status().json()
    url = f"/work-orders/{order['id']}"

    page.goto(f"/ui{url}")
    expect(page.get_by_role("link", name="GeoPackage")).to_have_attribute("href", f"{url}/exports/gpkg")
    content = (
        "number,finding,observed_at,note,foreman\n"
        f"{first_tree['number']},felled,03/04/2026,{MARKUP_NOTE},Li\n{second_tree['number']},maybe,,,\n"
    )
    file = {"name": "day 1.csv", "mimeType": "text/csv", "buffer": content.encode()}
    page.get_by_label("File with results").set_input_files(file)
    get_button(page, "Preview the results").click()
    preview = page.locator("#results-preview")
    expect(preview).to_contain_text("could be 2026-03-04 or 2026-04-03")

    page.get_by_label("How the dates are written").select_option("dmy")
    expect(preview).to_be_hidden()
    get_button(page, "Preview the results").click()
    expect(preview.get_by_role("status")).to_have_text("1 result will be recorded. 1 row cannot be used.")
    for text in ("To do → Felled", "Apr", MARKUP_NOTE, "not read: foreman", "'maybe' is not one of"):
        expect(preview).to_contain_text(text)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert survey.client.get(url).json()["done_count"] == 0

    get_button(page, "Record 1 result").click()
    expect(preview.get_by_role("status")).to_contain_text("1 result was recorded.")
    assert survey.client.get(url).json()["done_count"] == 1
