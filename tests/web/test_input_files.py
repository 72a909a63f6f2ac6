import json

import shapely
from playwright.sync_api import expect

from testing.deployment import submit_job
from tests.web.page_actions import get_button


def test_pages_report_unmatched_position_list_and_skipped_boundary(open_page, server_admin_client):
    position_list = ("positions.csv", b"name,lon,lat\nDJI_0001.JPG,120.500000,36.250000\n")
    job = submit_job(server_admin_client, [position_list], survey="Waiting for photos")
    page = open_page()
    page.goto(f"/ui/surveys/{job['survey_id']}")
    expect(page.locator("#jobs .state")).to_have_text("Matches no image yet", timeout=60_000)
    expect(page.locator("#jobs .files")).to_contain_text("such as dji_0001.jpg")

    geometries = {"stand": shapely.geometry.mapping(shapely.box(10, 10, 10.01, 10.01)), "blank": None}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": geometry}
        for name, geometry in geometries.items()
    ]
    file = {"name": "blank.geojson", "mimeType": "", "buffer": json.dumps({"features": features}).encode()}
    page.goto(f"/ui/surveys/{job['survey_id']}/compartments")
    page.get_by_label("Boundary file").set_input_files(file)
    get_button(page, "Import").click()
    expect(page.locator("#skipped")).to_contain_text("were skipped: 1")
    server_admin_client.delete("/compartment-files/blank.geojson").raise_for_status()
