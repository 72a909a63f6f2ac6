"""Times review, map and export features on a large survey, through HTTP and in Chromium."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import shapely
from playwright.sync_api import Browser
from sqlalchemy import update

from benchmarks.features.timings import TimingColumn
from benchmarks.review import PAGE_LOAD_SCRIPT, PAINT_SCRIPT, open_page
from testing.deployment import Deployment, Json, fetch_all_items
from testing.scenarios.upload import read_peak_memory_mb
from testing.survey_factory import GSD_M, create_survey_with_trees
from wiltwatch_app.db.trees import Tree, TreeStatus
from wiltwatch_app.tiles.crops import TILE_PX, compute_crop_window
from wiltwatch_app.tiles.map_tiles import Tile

TREE_COUNT, EARLIER_TREE_COUNT, REVIEWED_TREE_COUNT, COMPARTMENT_COUNT = 10_000, 1000, 100, 100
SIZE_LABEL = f"{TREE_COUNT:,} trees"
EXPORT_PATHS = {
    "GeoJSON": "exports/geojson",
    "GeoJSON, outlines": "exports/geojson?geometry=outline",
    "CSV": "exports/csv?crs=4549",
    "GeoPackage": "exports/gpkg?crs=4549",
    "Shapefile": "exports/shapefile?crs=4549",
    "KML, the confirmed half": "exports/kml",
    "GPX, the confirmed half": "exports/gpx",
    "Compartment report": "compartments/csv",
}
LIST_PATHS = {
    "Summary": "summary",
    "List of trees, a page of 200": "trees",
    "List with outlines, a page of 200": "tree-cards?status=confirmed&min_score=0.9",
    "Points for the map": "tree-points",
    "Footprints": "footprints",
    "Ground covered": "coverage",
}
# By page, a JavaScript expression that resolves once its main content is painted.
PAGE_READY_SCRIPTS = {
    "list": "moments",
    "map": "moments",
    "review": "painted(() => document.querySelector('#crown img')?.naturalWidth)",
    "grid": "painted(() => document.querySelector('#save:enabled'))",
}


def time_survey_features(column: TimingColumn, server: Deployment, browser: Browser, photo: Path) -> Path:
    """Time the survey features, and return the path of a VOC export for the training benchmark."""
    client = server.create_client("reviewer", "office")

    def create_confirmed_survey(tree_count: int, name: str, confirm_interval: int, **layout: int) -> int:
        survey_id = create_survey_with_trees(server.context, photo, tree_count, name, **layout)[0].survey_id
        statement = update(Tree).where(Tree.survey_id == survey_id, Tree.number % confirm_interval == 0)
        with server.context.database.open_transaction() as db:
            db.execute(statement.values(status=TreeStatus.CONFIRMED))
        return survey_id

    survey_url = (
        f"/surveys/{create_confirmed_survey(column.scale_count(TREE_COUNT), 'Season', confirm_interval=2)}"
    )
    _time_compartment_import(column, client, survey_url)
    column.time_single_call("Start `serve`, on these data", SIZE_LABEL, server.restart_server)
    _time_exports(column, server, client, survey_url)
    for feature, path in LIST_PATHS.items():
        column.time_median(feature, SIZE_LABEL, partial(download_url, client, f"{survey_url}/{path}"))
    _time_image_routes(column, client, survey_url)
    _time_review_routes(column, client, survey_url)
    for name, ready_script in PAGE_READY_SCRIPTS.items():
        with open_page(browser, server, f"/ui{survey_url}/{name}", PAINT_SCRIPT + PAGE_LOAD_SCRIPT) as page:
            column.record_cell(
                f"Open the {name} page", SIZE_LABEL, f"{np.max(page.evaluate(ready_script)):.0f} ms"
            )
    column.time_median("Crew sheet", SIZE_LABEL, partial(download_url, client, f"/ui{survey_url}/crew-sheet"))

    earlier_survey_id = create_confirmed_survey(
        column.scale_count(EARLIER_TREE_COUNT), "Earlier", confirm_interval=1
    )
    download_comparison = partial(download_url, client, f"{survey_url}/comparison/{earlier_survey_id}/new")
    column.time_median(
        "Compare two surveys", f"{SIZE_LABEL} with {EARLIER_TREE_COUNT:,}", download_comparison
    )
    reviewed_survey_id = create_confirmed_survey(
        column.scale_count(REVIEWED_TREE_COUNT), "Judged", confirm_interval=1, a_photo=REVIEWED_TREE_COUNT
    )
    export_voc = partial(client.get, f"/surveys/{reviewed_survey_id}/exports/voc")
    voc_path = server.directory / "labels.zip"
    voc_path.write_bytes(
        column.time_single_call("VOC", f"{REVIEWED_TREE_COUNT} trees on a photo", export_voc)
        .raise_for_status()
        .content
    )
    return voc_path


def download_url(client: httpx2.Client, url: str) -> None:
    with client.stream("GET", url) as response:
        for _ in response.raise_for_status().iter_bytes():
            pass


def _time_compartment_import(column: TimingColumn, client: httpx2.Client, survey_url: str) -> None:
    """Time the import of a grid of compartments over the survey, with 100 vertices each."""
    west, south, east, north = client.get(f"{survey_url}/summary").json()["bounds"]
    cells_per_side = math.ceil(math.sqrt(compartment_count := column.scale_count(COMPARTMENT_COUNT)))
    lons, lats = np.linspace(west, east, cells_per_side + 1), np.linspace(south, north, cells_per_side + 1)
    cells = itertools.product(itertools.pairwise(lons), itertools.pairwise(lats))
    boxes = [shapely.box(x0, y0, x1, y1) for (x0, x1), (y0, y1) in cells][:compartment_count]
    features = [
        {
            "type": "Feature",
            "properties": {"name": f"第{index}小班"},
            "geometry": shapely.geometry.mapping(box.segmentize(box.length / 100)),
        }
        for index, box in enumerate(boxes)
    ]
    body = {"type": "FeatureCollection", "features": features}
    upload_compartments = partial(client.put, "/compartment-files/forest.geojson", json=body)
    column.time_single_call(
        "Import compartments", f"{COMPARTMENT_COUNT} boundaries", upload_compartments
    ).raise_for_status()


def _time_exports(column: TimingColumn, server: Deployment, client: httpx2.Client, survey_url: str) -> None:
    """Time each export. The server has just restarted, so its peak memory is that of the first export."""
    idle_mb = read_peak_memory_mb(server.server.process.pid)
    for feature, path in EXPORT_PATHS.items():
        column.time_median(feature, SIZE_LABEL, partial(download_url, client, f"{survey_url}/{path}"))
        if feature == "GeoJSON":
            growth_mb = read_peak_memory_mb(server.server.process.pid) - idle_mb
            column.record_cell("GeoJSON, growth of the server's memory", SIZE_LABEL, f"{growth_mb:.0f} MB")


def _time_image_routes(column: TimingColumn, client: httpx2.Client, survey_url: str) -> None:
    """Time crops and tiles. Each request has a different URL, so that none is served from a cache."""
    cards = client.get(f"{survey_url}/tree-cards").raise_for_status().json()["items"][::20]

    def time_urls(feature: str, urls: list[str]) -> None:
        remaining_urls = iter(urls)
        column.time_median(feature, SIZE_LABEL, lambda: download_url(client, next(remaining_urls)))

    def build_map_tile_url(zoom: int, tree: Json) -> str:
        x, y = (
            Tile(zoom, 0, 0).convert_to_pixels(np.array([(tree["lon"], tree["lat"])], np.float64))[0]
            // TILE_PX
        )
        return f"{survey_url}/tiles/{zoom}/{x:.0f}/{y:.0f}"

    views = [card["views"][0] for card in cards]
    image_url = f"/images/{views[0]['image_id']}"
    windows = [compute_crop_window(view["box"], GSD_M)._asdict() for view in views]
    time_urls("Crop of a tree", [str(httpx2.URL(f"{image_url}/crop", params=window)) for window in windows])
    time_urls("Tile of an image", [f"{image_url}/tiles/4/{x}/3" for x in range(10)])
    time_urls("Map tile, close", [build_map_tile_url(20, card) for card in cards])
    column.time_single_call(
        "Map tile, whole survey", SIZE_LABEL, partial(download_url, client, build_map_tile_url(10, cards[0]))
    )


def _time_review_routes(column: TimingColumn, client: httpx2.Client, survey_url: str) -> None:
    def post_json(url: str, **body: Any) -> Json:
        response_body: Json = client.post(url, json=body).raise_for_status().json()
        return response_body

    column.time_median("Hand out 30 trees", SIZE_LABEL, partial(post_json, f"{survey_url}/hand-outs"))
    trees: Iterator[Json] = iter(post_json(f"{survey_url}/hand-outs")["items"])
    column.time_median(
        "Save a verdict",
        SIZE_LABEL,
        lambda: post_json(f"/trees/{next(trees)['id']}/verdicts", decision="confirmed"),
    )
    image_url = f"/images/{next(trees)['views'][0]['image_id']}"
    boxes = ([5500, y, 5544, y + 44] for y in range(100, 3000, 100))
    # The first request loads the model.
    post_json(f"{image_url}/proposals", box=next(boxes))
    column.time_median(
        "Propose an outline", SIZE_LABEL, lambda: post_json(f"{image_url}/proposals", box=next(boxes))
    )
    column.time_median("Add a tree", SIZE_LABEL, lambda: post_json(f"{image_url}/trees", box=next(boxes)))
    compartment_id = fetch_all_items(client, f"{survey_url}/compartments?limit=1000")[0]["id"]
    download_compartment_trees = partial(
        download_url, client, f"{survey_url}/trees?compartment_id={compartment_id}"
    )
    column.time_median("List of a compartment's trees", SIZE_LABEL, download_compartment_trees)
