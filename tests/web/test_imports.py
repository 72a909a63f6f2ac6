import uuid

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from testing.deployment import fetch_all_items
from tests.label_datasets import make_test_png, make_voc_xml, make_zip
from tests.synthetic_images import make_test_image, write_oriented_jpeg
from tests.web.page_actions import get_button

A, B = (100, 80, 148, 128), (300, 200, 340, 250)
MARKUP = "<img src=x onerror=alert(1)>"


def test_import_page_maps_classes_and_resolves_disagreement(open_page, server_admin_client):
    page, survey_name = open_page(), uuid.uuid4().hex
    escaped = MARKUP.replace("<", "&lt;")
    labels = make_zip(
        {
            "a.png": make_test_png([A, B]),
            "a.xml": make_voc_xml(("枯死松", A), (escaped, B)),
            "b.png": make_test_png(),
        }
    )

    def upload_archive(content):
        page.get_by_label("A zip of").set_input_files({"name": "may.zip", "mimeType": "", "buffer": content})

    def import_labels(meaning):
        upload_archive(labels)
        expect(page.locator("#contents")).to_contain_text("1 image has no label file")
        page.get_by_label("枯死松").select_option("diseased")
        page.get_by_label(MARKUP).select_option(meaning)
        page.get_by_label("Survey name").fill(survey_name)
        page.get_by_label("Centimetres").fill("5")
        assert Axe().run(page).violations_count == 0
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Imported")).to_be_focused()

    def list_statuses():
        survey_url = page.locator("#open").get_attribute("href").removeprefix("/ui")
        return [tree["status"] for tree in fetch_all_items(server_admin_client, f"{survey_url}/trees")]

    page.goto("/ui")
    page.get_by_role("link", name="Import labels").click()
    upload_archive(labels[:-30])
    expect(page.locator("#problem")).to_contain_text("may.zip is neither a folder nor a whole zip")
    import_labels("lookalike")
    expect(page.locator("#counts")).to_have_text("New trees2")

    import_labels("diseased")
    expect(page.locator("#rows td")).to_have_text(["#2", "a.png", "Rejected", "Confirmed"])
    assert list_statuses() == ["confirmed", "rejected"]
    get_button(page, "Follow the labels instead").click()
    get_button(page.get_by_role("dialog"), "Replace").click()
    expect(page.locator("#counts")).to_contain_text("Overwritten1")
    assert list_statuses() == ["confirmed", "confirmed"]
    page.get_by_role("link", name="Open the survey").click()
    expect(page.locator("#count-confirmed")).to_have_text("2")


def test_import_page_asks_for_orientation_and_background(open_page, server_admin_client, tmp_path):
    page, survey_name = open_page(), uuid.uuid4().hex

    def submit_archive(files):
        archive = {"name": f"{survey_name}.zip", "mimeType": "", "buffer": make_zip(files)}
        page.get_by_label("A zip of").set_input_files(archive)
        expect(page.get_by_role("heading", name="What does each class mean?")).to_be_focused()
        expect(page.get_by_label("Centimetres")).to_have_value("")
        page.get_by_label("Centimetres").fill("5")
        page.keyboard.press("Enter")

    page.goto("/ui/import")
    photo = write_oriented_jpeg(tmp_path / "a.jpg", make_test_image(boxes=[A]), orientation=3).read_bytes()
    submit_archive({"a & b.jpg": photo, "a & b.xml": make_voc_xml(("diseased", (452, 272, 500, 320)))})
    expect(page.get_by_label("on the upright photo")).to_be_focused()
    for orientation in ("upright", "stored"):
        expect(page.locator(f"img[data-orientation={orientation}]")).to_have_js_property("naturalWidth", 240)
    assert Axe().run(page).violations_count == 0
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#counts")).to_have_text("New trees1")
    survey_url = page.locator("#open").get_attribute("href").removeprefix("/ui")
    [tree] = fetch_all_items(server_admin_client, f"{survey_url}/trees")
    assert tuple(server_admin_client.get(f"/trees/{tree['id']}").json()["views"][0]["box"]) == A

    submit_archive({"c.png": make_test_png(), "c.txt": "", "c.pgw": "1 0 0 -1 0 0"})
    expect(page.locator("#contents")).to_contain_text("world files and position lists are left out")
    expect(page.get_by_label("really show no diseased tree")).to_be_focused()
    expect(page.locator("#orientation")).to_be_hidden()
    page.keyboard.press("Space")
    page.keyboard.press("Enter")
    expect(page.locator("#counts")).to_have_text("New trees0")
