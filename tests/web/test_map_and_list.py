import csv
import io

import shapely
from playwright.sync_api import expect
from shapely.geometry import mapping

from testing.browser import TABLET
from testing.deployment import Deployment
from testing.survey_factory import add_image_with_trees, create_finished_job
from tests.web.page_actions import get_button, get_center, wait_until_saved

CENTER_COLORS_SCRIPT = """() => {
  const map = document.getElementById("map").getBoundingClientRect();
  const [x, y] = [map.x + map.width / 2, map.y + map.height / 2];
  const found = new Set();
  for (const tile of document.querySelectorAll(".tree-layer canvas")) {
    const at = tile.getBoundingClientRect();
    const { data } = tile.getContext("2d").getImageData(x - at.x - 20, y - at.y - 20, 40, 40);
    for (let i = 0; i < data.length; i += 4) if (data[i + 3] === 255) found.add(data.slice(i, i + 3).join());
  }
  return [...found];
}"""
YELLOW, RED = "245,197,24", "217,56,30"


def test_map_draws_tree_markers_and_supports_keyboard(open_page, create_survey):
    survey, page = create_survey(6), open_page()
    tree = survey.list_trees()[0]
    hosts = set()
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]) if "://" in request.url else None)
    page.goto(f"{survey.url}/map")
    expect(page.locator("#shown")).to_have_text("6 trees on the map.")
    expect(page.locator(f"img.leaflet-tile-loaded[src^='/surveys/{survey.id}/tiles/']").first).to_be_visible()
    with page.expect_response("**/footprints"):
        page.get_by_label("Footprints").check()
    expect(page.locator(".leaflet-overlay-pane canvas")).to_be_visible()

    page.get_by_label("Tree number").fill(str(tree["number"]))
    page.keyboard.press("Enter")
    expect(page.locator("#map")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#chosen")).to_be_hidden()
    assert YELLOW in page.evaluate(CENTER_COLORS_SCRIPT)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=f"Tree {tree['number']}")).to_be_visible()
    page.keyboard.press("c")
    wait_until_saved(page)
    colors = page.evaluate(CENTER_COLORS_SCRIPT)
    assert (RED in colors, YELLOW in colors) == (True, False)

    get_button(page, "Close").click()
    page.get_by_label("Suspected").uncheck()
    expect(page.locator("#shown")).to_have_text("1 tree on the map.")
    assert [confirmed_tree["id"] for confirmed_tree in survey.list_trees(status="confirmed")] == [tree["id"]]
    assert len(hosts) == 1
    expect(page.get_by_label("Base map")).to_have_count(0)


def test_map_filters_by_compartment_and_links_tap_to_image(open_page, create_survey, server_admin_client):
    survey, page = create_survey(2, plot=(40, 40)), open_page(**TABLET)
    tree = survey.list_trees()[0]
    boundary = mapping(shapely.Point(tree["lon"], tree["lat"]).buffer(0.00005))
    feature = {"type": "Feature", "properties": {"name": "7-<b>a"}, "geometry": boundary}
    server_admin_client.put(
        "/compartment-files/map.geojson", json={"type": "FeatureCollection", "features": [feature]}
    )
    page.goto(f"{survey.url}/map")
    page.locator("[name=compartment_id]").select_option(label="7-<b>a")
    expect(page.locator("#shown")).to_have_text("1 tree on the map.")
    server_admin_client.delete("/compartment-files/map.geojson")

    x, y = get_center(page.locator("#map"))
    page.touchscreen.tap(x + 200, y)
    page.get_by_role("link", name="Add a tree or mark a checked area here").tap()
    expect(page.get_by_role("heading", name="stand.jpg")).to_be_visible()


def test_image_page_zooms_image_without_georeference(open_page, create_survey):
    survey, page = create_survey(2, plot=None), open_page()
    page.goto(f"{survey.url}/map")
    expect(page.get_by_text("Nothing to put on a map yet")).to_be_visible()
    page.get_by_role("link", name="stand.jpg").click()
    expect(page.locator(".tree-label")).to_have_count(2)
    expect(page.locator("img.leaflet-tile-loaded").first).to_be_visible()
    scale = page.locator(".leaflet-control-scale-line")
    expect(scale).to_have_text("10 m")
    get_button(page, "Zoom in").click()
    expect(scale).to_have_text("5 m")


def test_map_requests_base_map_only_when_enabled(open_page, tmp_path, forest_jpeg, default_server):
    # A second local server acts as the tile host. It rejects the requests, but the CSP must allow them.
    with Deployment(tmp_path, basemap_url=f"{default_server.url}/base/{{z}}/{{x}}/{{y}}") as server:
        job = create_finished_job(server.context, "With a base map")
        add_image_with_trees(server.context, job, forest_jpeg, (1024, 768), [])
        page, tile_requests = open_page(server=server), []
        page.on("request", lambda request: "/base/" in request.url and tile_requests.append(request))
        page.goto(f"/ui/surveys/{job.survey_id}/map")
        expect(page.locator("img.leaflet-tile-loaded").first).to_be_visible()
        assert tile_requests == []
        with page.expect_request("**/base/**"):
            page.get_by_label("Base map").check()


def test_list_page_paginates_filters_and_exports_same_trees(open_page, create_survey):
    survey, page = create_survey(55), open_page()
    rows = page.locator("#rows tr")
    page.goto(f"{survey.url}/list")
    expect(rows).to_have_count(50)
    get_button(page, "Show more").click()
    expect(rows).to_have_count(55)

    numbers = sorted(str(tree["number"]) for tree in survey.list_trees() if tree["score"] >= 0.8)
    page.get_by_label("Score at least").fill("0.8")
    page.keyboard.press("Tab")
    expect(rows).to_have_count(len(numbers))
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    table = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert sorted(row["number"] for row in table) == sorted(rows.locator("th").all_inner_texts()) == numbers

    assert "<wpt" not in survey.client.get(page.get_by_role("link", name="GPX").get_attribute("href")).text

    page.get_by_text("Outlines and coordinate system").click()
    page.get_by_label("EPSG code").fill("EPSG:1")
    page.get_by_role("link", name="Shapefile").click()
    expect(page.get_by_role("heading", name="That did not work")).to_be_visible()
