"""End-to-end test: upload real tiles over HTTP, review in Chromium, read exports with other libraries."""

import io
import zipfile
from collections import Counter

import pyogrio.raw
import pytest
from playwright.sync_api import expect

from testing.deployment import fetch_all_items, submit_job, wait_for_job
from tests.web.page_actions import get_button, wait_until_saved, wait_until_tree_visible


def test_upload_review_and_export_of_real_tiles(server, open_page, real_data_directory, tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    laoshan = real_data_directory / "laoshan"
    stems = (laoshan / "ImageSets/Main/test.txt").read_text().split()[:12]
    station, reviewer = server.create_client("station"), server.create_client("reviewer")
    tiles = [next((laoshan / "JPEGImages").glob(f"{stem}.*")) for stem in stems]
    job = wait_for_job(station, submit_job(station, tiles, survey="Laoshan", gsd=0.08))
    assert (job["status"], job["failed_images"]) == ("done", 0)
    survey_url = f"/surveys/{job['survey_id']}"
    trees = sorted(fetch_all_items(reviewer, f"{survey_url}/trees"), key=lambda tree: -tree["score"])
    assert len(trees) >= 4

    page = open_page(server=server)
    page.goto("/")
    page.get_by_role("link", name="Laoshan", exact=True).click()
    page.get_by_role("link", name="Review one at a time").click()
    wait_until_tree_visible(page, trees[0])
    page.keyboard.press("c")
    wait_until_tree_visible(page, trees[1])
    page.keyboard.press("c")
    wait_until_tree_visible(page, trees[2])
    page.keyboard.press("z")
    wait_until_tree_visible(page, trees[1])
    get_button(page, "Reject").click()
    wait_until_tree_visible(page, trees[2])
    get_button(page, "Confirm").click()
    expect(page.locator("#tally")).to_have_text(f"3 of {len(trees)} reviewed")
    wait_until_saved(page)

    page.get_by_role("link", name="Overview").click()
    for name in ("GeoJSON", "Pascal VOC"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        download.value.save_as(tmp_path / name)

    metadata, _, _, columns = pyogrio.raw.read(tmp_path / "GeoJSON")
    table = dict(zip(metadata["fields"], columns, strict=True))
    expected = {tree["number"]: "suspected" for tree in trees[3:]}
    expected |= {trees[0]["number"]: "confirmed", trees[2]["number"]: "confirmed"}
    assert dict(zip(table["number"], table["status"], strict=True)) == expected

    zipfile.ZipFile(io.BytesIO((tmp_path / "Pascal VOC").read_bytes())).extractall(tmp_path)
    samples = [
        sample
        for split in ("train", "val", "test")
        for sample in datasets.VOCDetection(tmp_path, year="2007", image_set=split)
    ]
    objects = [voc_object for _, target in samples for voc_object in target["annotation"]["object"]]
    assert Counter(voc_object["name"] for voc_object in objects) == {"diseased": 2, "lookalike": 1}
    [lookalike] = [voc_object["bndbox"] for voc_object in objects if voc_object["name"] == "lookalike"]
    x0, y0, x1, y1 = reviewer.get(f"/trees/{trees[1]['id']}").json()["views"][0]["box"]
    exported_box = [int(lookalike[name]) for name in ("xmin", "ymin", "xmax", "ymax")]
    assert exported_box == pytest.approx([x0 + 1, y0 + 1, x1, y1], abs=1)
