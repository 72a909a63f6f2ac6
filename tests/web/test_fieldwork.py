import json

import shapely
from playwright.sync_api import expect

from tests.web.page_actions import get_button

MARKUP_NAME = "<script>一林班</script>"


def confirm_trees(api, *trees):
    for tree in trees:
        api.post(f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed"}).raise_for_status()


def test_crew_sheet_lists_confirmed_unfelled_trees(open_page, create_survey, server_admin_client):
    survey = create_survey(3)
    standing_tree, felled_tree, _ = survey.list_trees()
    confirm_trees(server_admin_client, standing_tree, felled_tree)
    server_admin_client.post(
        f"/trees/{standing_tree['id']}/field-records", json={"finding": "pine_wilt", "note": MARKUP_NAME}
    )
    server_admin_client.post(f"/trees/{felled_tree['id']}/field-records", json={"finding": "felled"})

    page = open_page()
    page.goto(f"{survey.url}/crew-sheet")
    expect(get_button(page, "Print")).to_be_enabled()
    card = page.locator(".crew-trees li")
    expect(card.locator("h2")).to_have_text([str(standing_tree["number"])])
    for text in (f"{standing_tree['lat']:.5f}"[:-1], "Within 3.0 m", "☒ Pine wilt", MARKUP_NAME):
        expect(card).to_contain_text(text)
    assert card.locator("img").evaluate("image => image.naturalWidth") > 100
    page.emulate_media(media="print")
    expect(page.get_by_role("banner")).to_be_hidden()
    page.goto(f"{survey.url}/crew-sheet?language=zh-Hans")
    expect(card).to_contain_text("误差 3.0 米以内")


def test_compartments_page_imports_reports_and_removes_boundaries(
    open_page, create_survey, server_admin_client
):
    survey = create_survey(2)
    tree, other_tree = survey.list_trees()
    confirm_trees(server_admin_client, tree)
    centers = {MARKUP_NAME: (tree["lon"], tree["lat"]), "far": (other_tree["lon"] + 1, other_tree["lat"])}
    features = [
        {
            "type": "Feature",
            "properties": {"stand": name, "owner": "state"},
            "geometry": shapely.geometry.mapping(shapely.Point(center).buffer(2e-5)),
        }
        for name, center in centers.items()
    ]
    file = {"name": "林场 #1.geojson", "mimeType": "", "buffer": json.dumps({"features": features}).encode()}

    page = open_page()
    page.goto(f"{survey.url}/compartments")
    page.get_by_label("Boundary file").set_input_files(file)
    get_button(page, "Import").click()
    expect(page.locator("#refusal")).to_contain_text("from: stand, owner")
    page.get_by_label("Name columns").fill("stand")
    get_button(page, "Import").click()
    expect(page.get_by_role("row").filter(has_text=MARKUP_NAME)).to_contain_text("Diseased trees")
    expect(page.get_by_role("row").filter(has_text="far")).to_contain_text("Not flown")

    page.locator("[data-remove='林场 #1.geojson']").click()
    get_button(page.get_by_role("dialog"), "Remove").click()
    expect(page.get_by_text(MARKUP_NAME)).to_have_count(0)


def test_compare_page_marks_undetected_tree_gone_only_on_user_action(
    open_page, create_survey, server_admin_client
):
    earlier_survey, later_survey = create_survey(1), create_survey(0)
    create_survey(1, existing_survey=later_survey, plot=(3, 0))
    (tree,) = earlier_survey.list_trees()
    confirm_trees(server_admin_client, tree)

    def list_findings():
        return [
            record["finding"]
            for record in server_admin_client.get(f"/trees/{tree['id']}/field-records").json()["items"]
        ]

    page = open_page()
    page.goto(f"{later_survey.url}/compare")
    page.get_by_label("Earlier survey").select_option(str(earlier_survey.id))
    card = page.locator("#changes li")
    expect(card).to_contain_text("Not detected now")
    expect(card.locator("img")).to_have_count(2)
    assert list_findings() == []
    get_button(card, "Gone").click()
    expect(get_button(card, "Gone")).to_have_attribute("aria-pressed", "true")
    get_button(card, "Undo").click()
    expect(get_button(card, "Gone")).to_have_attribute("aria-pressed", "false")
    assert list_findings() == ["gone", "cleared"]

    page.get_by_label("Show").select_option("new")
    expect(page.locator("#summary")).to_have_text(
        "1 tree is new. 1 stands on ground that was not searched before."
    )
    expect(card).to_contain_text("No image shows this place")
