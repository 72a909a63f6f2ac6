"""Seed data with every kind of user record, created through the API from generated imagery."""

import hashlib
import io
import json
import zipfile

import numpy as np
import shapely
from PIL import Image

from testing.deployment import fetch_all_items, submit_job
from wiltwatch_app.sample.files import build_forest_placement, write_mosaic, write_photo
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_models.datasets.voc import parse_annotation

PASSWORD = "needles and cones"


def seed_database(admin_client, run_tasks, directory):
    """Create the seed data. Reviewed trees are added through the API, independently of the model."""

    def post_json(url, **body):
        return admin_client.post(url, json=body).raise_for_status().json()

    forest = draw_forest(448, 448, wilted=6, gsd_m=0.1, seed=3)
    write_mosaic(forest, directory / "mosaic.tif")
    write_photo(forest, directory / "DJI_0001.JPG", centre=(224, 224), size=(400, 300))
    Image.fromarray(forest.pixels[:200, :200]).save(directory / "DSC_0001.jpg")
    georeference = build_forest_placement(forest)
    lon, lat = georeference.locate_pixels(np.array([(100, 100)])).lonlat[0]
    (directory / "positions.csv").write_text(
        f"name,latitude,longitude,altitude\nDSC_0001.jpg,{lat},{lon},300\n"
    )
    upload_paths = [
        directory / name for name in ("mosaic.tif", "DJI_0001.JPG", "DSC_0001.jpg", "positions.csv")
    ]
    job = submit_job(admin_client, [*upload_paths, ("empty.jpg", b"")], survey="崂山, May")
    run_tasks()

    post_json("/users", name="Mei", role="reviewer", password=PASSWORD)
    mosaic_id = job["images"][0]["id"]
    boxes = [[float(coordinate) for coordinate in crown] for crown in forest.crowns[:3]]
    first_tree_id, second_tree_id, third_tree_id = (
        post_json(f"/images/{mosaic_id}/trees", box=box)["id"] for box in boxes
    )
    post_json(
        f"/trees/{first_tree_id}/verdicts", decision="rejected", reason="broadleaf", note='a "maple", 枫树'
    )
    post_json(f"/trees/{second_tree_id}/verdicts", decision="confirmed", stage="red")
    outline = shapely.geometry.mapping(shapely.box(*boxes[1]).buffer(-5))
    post_json(f"/trees/{second_tree_id}/corrections", image_id=mosaic_id, box=boxes[1], mask=outline)
    post_json("/users", name="Crew 2", role="crew")
    survey_url = f"/surveys/{job['survey_id']}"
    order = post_json(
        f"{survey_url}/work-orders", crew="Crew 2", tree_ids=[second_tree_id], due_on="2026-06-30"
    )
    record = post_json(
        f"/trees/{second_tree_id}/field-records", finding="felled", note="burnt on site", dbh_cm=23.5
    )
    photo = (directory / "DSC_0001.jpg").read_bytes() + b"field"
    admin_client.post(f"/field-records/{record['id']}/photos", content=photo).raise_for_status()
    post_json(f"/work-orders/{order['id']}/tree-reports", lon=lon, lat=lat)
    [inspection] = post_json(f"{survey_url}/acceptance-samples", crew="Crew 2")["inspections"]
    post_json(f"/inspections/{inspection['id']}/result", result="failed", defect="stump_too_high")
    post_json(f"/trees/{third_tree_id}/verdicts", decision="unsure")
    post_json(f"/trees/{third_tree_id}/verdicts", decision="cleared")
    duplicate_tree_id = post_json(f"/images/{job['images'][1]['id']}/trees", box=[180, 130, 220, 170])["id"]
    post_json(f"/trees/{second_tree_id}/merge", tree_id=duplicate_tree_id)
    post_json(f"/images/{mosaic_id}/checked-areas", box=[0, 0, 200, 200])
    compartment = {
        "type": "Feature",
        "properties": {"name": "12-3"},
        "geometry": georeference.compute_footprint().__geo_interface__,
    }
    compartments_geojson = json.dumps({"type": "FeatureCollection", "features": [compartment]})
    admin_client.put("/compartment-files/stands.geojson", content=compartments_geojson).raise_for_status()
    run_tasks()
    post_json(f"{survey_url}/reports")


def count_voc_crowns(content):
    """Return the numbers of diseased and look-alike crowns. One that two tiles show counts once."""
    crowns = set()
    for path in zipfile.Path(io.BytesIO(content)).rglob("*.xml"):
        image_hash, x0, y0, *_ = path.stem.split("_")
        for crown in parse_annotation(path.read_text(), path.name)[0].objects:
            crowns.add((crown.label, image_hash, int(x0) + crown.box[0], int(y0) + crown.box[1]))
    return [sum(crown[0] == label for crown in crowns) for label in ("diseased", "lookalike")]


def collect_api_responses(admin_client):
    """Return the API's responses that describe the stored data, by URL."""
    responses = {
        url: fetch_all_items(admin_client, url)
        for url in ("/surveys", "/jobs", "/users", "/keys", "/compartment-files", "/work-orders")
    }

    def fetch_urls(*urls):
        responses.update({url: admin_client.get(url).raise_for_status().json() for url in urls})

    for report in fetch_all_items(admin_client, "/reports"):
        fetch_urls(url := f"/reports/{report['id']}")
        xlsx = admin_client.get(f"{url}/xlsx").raise_for_status().content
        responses[f"{url}/xlsx"] = hashlib.sha256(xlsx).hexdigest()
    for job in responses["/jobs"]:
        fetch_urls(url := f"/jobs/{job['id']}", f"{url}/detections")
        for image in responses[url]["images"]:
            if image["status"] == "done":
                fetch_urls(url := f"/images/{image['id']}", f"{url}/locate?x=50&y=50", f"{url}/checked-areas")
                crop = admin_client.get(f"{url}/crop?x0=0&y0=0&x1=64&y1=48").raise_for_status()
                responses[crop.url.path] = list(Image.open(io.BytesIO(crop.content)).size)
    for survey in responses["/surveys"]:
        url = f"/surveys/{survey['id']}"
        fetch_urls(f"{url}/trees", f"{url}/compartments", f"{url}/exports/geojson")
        fetch_urls(f"{url}/crews", f"{url}/inspections", f"{url}/tree-reports")
        voc_export = admin_client.get(f"{url}/exports/voc").raise_for_status()
        responses[f"{url}/exports/voc"] = count_voc_crowns(voc_export.content)
        for tree in responses[f"{url}/trees"]["items"]:
            fetch_urls(
                *(
                    f"/trees/{tree['id']}/{resource}"
                    for resource in ("verdicts", "corrections", "field-records")
                )
            )
    return responses
