from playwright.sync_api import expect

from tests.elevation_inputs import PORTUGAL, write_dem
from tests.web.page_actions import get_button


def test_elevation_page_adds_lists_and_removes_model(open_page, tmp_path):
    page = open_page()
    page.goto("/ui/elevation-models")
    file_input = page.get_by_label("GeoTIFF file")
    file_input.set_input_files({"name": "notes.tif", "mimeType": "image/tiff", "buffer": b"text"})
    get_button(page, "Add the model").click()
    expect(page.locator("#refusal")).to_contain_text("notes.tif")

    file_input.set_input_files(write_dem(tmp_path / "崂山 #1.tif", PORTUGAL, 400, 30))
    page.get_by_label("Its heights are").select_option("geoid")
    get_button(page, "Add the model").click()
    expect(page.locator("#result")).to_contain_text("The model was added")
    expect(page.get_by_text("Cells of 30 m, heights from 400 to 400 m")).to_contain_text("Above sea level")

    get_button(page, "Remove 崂山 #1.tif").click()
    get_button(page.get_by_role("dialog"), "Remove").click()
    expect(page.get_by_text("There is no elevation model yet.")).to_be_visible()
