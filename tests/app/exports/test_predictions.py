"""The predicted stage, and the absence of areas at an unknown resolution, in the API and the exports."""

import csv
import io
import json
import re
import zipfile

import pyogrio.raw
import pytest

from testing.deployment import fetch_all_items
from tests.scripted_survey import make_detection


def read_voc_files(survey, suffix):
    with zipfile.ZipFile(io.BytesIO(survey.client.get(f"{survey.url}/exports/voc").content)) as archive:
        return [archive.read(name).decode() for name in archive.namelist() if name.endswith(suffix)]


def test_predicted_stage_appears_beside_reviewed_stage_in_every_format(scripted_survey, tmp_path):
    job = scripted_survey.add_image([make_detection(0, 0.9, stage="grey")])
    [detection] = fetch_all_items(scripted_survey.client, f"/jobs/{job['id']}/detections")
    [tree] = scripted_survey.get_json("/trees")["items"]
    assert (detection["predicted_stage"], tree["predicted_stage"], tree["stage"]) == ("grey", "grey", None)
    scripted_survey.decide_cells([0], "confirmed", stage="red")

    def download_export(name):
        return scripted_survey.client.get(f"{scripted_survey.url}/exports/{name}").raise_for_status().content

    [csv_row] = csv.DictReader(io.StringIO(download_export("csv").decode("utf-8-sig")))
    for row in (csv_row, json.loads(download_export("geojson"))["features"][0]["properties"]):
        assert (row["stage"], row["predicted_stage"]) == ("red", "grey")
    for name, suffix, column in (("gpkg", "gpkg", "predicted_stage"), ("shapefile", "zip", "pred_stage")):
        (path := tmp_path / f"trees.{suffix}").write_bytes(download_export(name))
        assert [values[0] for values in pyogrio.raw.read(path, columns=["stage", column])[3]] == [
            "red",
            "grey",
        ]
    for name in ("kml", "gpx"):
        assert b"stage: red; predicted_stage: grey" in download_export(name)
    assert "Predicted stage: Grey" in scripted_survey.client.get(f"/ui{scripted_survey.url}/crew-sheet").text


def test_voc_export_has_only_reviewed_stages(scripted_survey):
    scripted_survey.add_image([make_detection(cell, 0.9, stage="grey") for cell in range(5)])
    scripted_survey.decide_cells([0, 3], "confirmed", stage="yellowing")
    scripted_survey.decide_cells([1], "confirmed")
    scripted_survey.decide_cells([2], "rejected")
    scripted_survey.decide_cells([3], "unsure")
    [annotation] = read_voc_files(scripted_survey, ".xml")
    assert re.findall("<stage>(.*)</stage>", annotation) == ["yellowing"]


def test_unknown_resolution_gives_no_area(scripted_survey):
    job = scripted_survey.add_image([make_detection(0, 0.9)], is_georeferenced=False)
    scripted_survey.decide_cells([0], "confirmed")
    # At the assumed 8 cm this box would be 47 m wide.
    added_tree = scripted_survey.client.post(
        f"/images/{job['images'][0]['id']}/trees", json={"box": [0, 0, 590, 590]}
    )
    assert added_tree.json()["crown_area_m2"] is None
    assert [tree["crown_area_m2"] for tree in scripted_survey.get_json("/trees")["items"]] == [None, None]
    assert scripted_survey.get_json("/coverage") == {
        "placed_m2": 0,
        "unplaced_m2": 0,
        "unmeasured_image_count": 1,
    }

    scripted_survey.add_image([make_detection(30, 0.9)])
    scripted_survey.decide_cells([30], "confirmed")
    summary = scripted_survey.get_json("/summary")
    assert summary["confirmed_crown_area_m2"] == pytest.approx(3.14 * 1.5**2, rel=0.01)
    assert summary["unmeasured_confirmed_count"] == 2
    assert scripted_survey.get_json("/coverage")["placed_m2"] == pytest.approx(3600, rel=0.01)


def test_tiles_of_unknown_resolution_state_no_gsd_and_import_as_unknown(scripted_survey):
    client = scripted_survey.client
    scripted_survey.add_image([make_detection(0, 0.9)], is_georeferenced=False)
    scripted_survey.decide_cells([0], "confirmed", stage="red")
    [manifest] = read_voc_files(scripted_survey, "manifest.json")
    assert [tile["gsd_m"] for tile in json.loads(manifest)["tiles"].values()] == [None]

    import_id = client.post(
        "/imports", content=client.get(f"{scripted_survey.url}/exports/voc").content
    ).json()["id"]
    report = client.post(f"/imports/{import_id}/apply", json={"survey": "Copy"}).raise_for_status().json()
    [tree] = fetch_all_items(client, f"/surveys/{report['survey_id']}/tree-cards")
    assert (tree["stage"], tree["crown_area_m2"], tree["views"][0]["gsd_assumed"]) == ("red", None, True)
