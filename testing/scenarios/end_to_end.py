"""End-to-end check of a running service: upload a mosaic, review its trees and export them."""

import io
import zipfile
from pathlib import Path

import httpx2

from testing.deployment import fetch_all_items, submit_job, wait_for_job
from wiltwatch_app.sample.files import write_mosaic
from wiltwatch_app.sample.forest import draw_forest


def run_main_job(reviewer: httpx2.Client, directory: Path) -> int:
    """Return the number of detected trees. Raise `RuntimeError` if a step's result is incomplete."""
    write_mosaic(draw_forest(), directory / "mosaic.tif")
    job = wait_for_job(reviewer, submit_job(reviewer, [directory / "mosaic.tif"], survey="Main job"))
    _check_condition(job["status"] == "done", f"The job ended as {job}.")
    survey_url = f"/surveys/{job['survey_id']}"
    trees = fetch_all_items(reviewer, f"{survey_url}/trees")
    _check_condition(len(trees) >= 2, f"Only {len(trees)} trees were found.")
    for tree, decision in zip(trees, ("confirmed", "rejected"), strict=False):
        reviewer.post(f"/trees/{tree['id']}/verdicts", json={"decision": decision}).raise_for_status()

    features = reviewer.get(f"{survey_url}/exports/geojson").raise_for_status().json()["features"]
    _check_condition(
        len(features) == len(trees) - 1, "The GeoJSON must hold every tree but the rejected one."
    )
    with zipfile.ZipFile(
        io.BytesIO(reviewer.get(f"{survey_url}/exports/voc").raise_for_status().content)
    ) as voc_archive:
        labels = b"".join(voc_archive.read(name) for name in voc_archive.namelist() if name.endswith(".xml"))
    _check_condition(b">diseased<" in labels and b">lookalike<" in labels, "The VOC export lacks a verdict.")
    for page_url in ("/ui/sign-in", "/ui/static/any/js/pages/review.js", "/docs/static/swagger-ui.css"):
        reviewer.get(page_url, headers={"Accept-Language": "zh-CN"}).raise_for_status()
    return len(trees)


def _check_condition(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)
