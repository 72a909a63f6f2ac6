import json
import subprocess
import sys

import numpy as np
import pyogrio
import pytest
from PIL import Image
from typer.testing import CliRunner

from testing.deployment import ROOT, fetch_all_items, submit_job
from tests.synthetic_images import RedPatchModel, compute_east_north_offset, write_jpeg
from wiltwatch.cli import cli
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.sample.files import write_mosaic
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_models.core.boxes import compute_iou, make_box_array

POSITION_LIST_TEMPLATE = "name,lon,lat,agl,yaw,pitch\nDJI_0001.JPG,{},36.250000,100,0,-90\n"


@pytest.fixture
def run_detect_command(monkeypatch):
    monkeypatch.setattr("wiltwatch_models.inference.model.Model.load", lambda directory: RedPatchModel())
    return lambda *arguments: CliRunner().invoke(cli, ["detect", *map(str, arguments)])


def test_detect_command_finds_crowns_and_matches_server_results(station_client, run_tasks, tmp_path):
    forest, mosaic, output = draw_forest(), tmp_path / "mosaic.tif", tmp_path / "found.json"
    write_mosaic(forest, mosaic)
    subprocess.run(
        [sys.executable, "-m", "wiltwatch", "detect", mosaic, "--output", output], cwd=ROOT, check=True
    )
    detections = json.loads(output.read_text())
    ious = compute_iou(
        make_box_array(forest.crowns)[:, None], make_box_array([detection["box"] for detection in detections])
    )
    assert np.sum(ious.max(axis=1) > 0.5) >= 5 and len(detections) <= 8

    job = submit_job(station_client, [mosaic])
    run_tasks()
    for local, stored in zip(
        detections, fetch_all_items(station_client, f"/jobs/{job['id']}/detections"), strict=True
    ):
        assert all(local[key] == stored[key] for key in ("image_name", "label", "score", "box", "mask"))
        assert (local["lon"], local["lat"]) == pytest.approx((stored["lon"], stored["lat"]), abs=1e-7)


def test_detect_command_uses_list_per_directory_and_continues_after_invalid_file(
    run_detect_command, tmp_path
):
    for card, lon in (("one", "120.500000"), ("two", "120.600000")):
        write_jpeg(tmp_path / card / "DJI_0001.JPG")
        (tmp_path / card / "positions.csv").write_text(POSITION_LIST_TEMPLATE.format(lon))
    write_jpeg(tmp_path / "unplaced.jpg")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "flight.log").write_text("not an image, and not taken for one")
    result = run_detect_command(tmp_path, "--output", tmp_path / "found.geojson")
    assert (
        result.exit_code == 1 and result.stderr.count("Error") == 1 and "empty.jpg is empty" in result.stderr
    )
    assert pyogrio.read_info(tmp_path / "found.geojson")["features"] == 3
    first_feature, second_feature, unreferenced_feature = json.loads(
        (tmp_path / "found.geojson").read_text()
    )["features"]
    assert compute_east_north_offset(*first_feature["geometry"]["coordinates"]) == pytest.approx(
        (124 / 6, 16), abs=0.1
    )
    assert (
        second_feature["properties"]["image_name"] == "two/DJI_0001.JPG"
        and second_feature["properties"]["lon"] > 120.6
    )
    assert unreferenced_feature["geometry"] is None


def test_detect_command_uses_adjacent_world_file(run_detect_command, tmp_path):
    Image.open(write_jpeg(tmp_path / "a.jpg")).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("0.1\n0\n0\n-0.1\n499957.65\n4000010.35\n")
    assert (
        run_detect_command(tmp_path / "a.png", "--crs", "32651", "-o", tmp_path / "found.json").exit_code == 0
    )
    [detection] = json.loads((tmp_path / "found.json").read_text())
    assert (detection["lon"], detection["position_source"]) == (123, "world_file")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "found.csv"], r"\.json or \.geojson"),
        (["-o", "found.json", "--gsd", "8"], "For 8 cm"),
        (["-o", "found.json"], "No image could be read"),
    ],
)
def test_detect_command_reports_error_and_preserves_existing_output(
    arguments, cause, run_detect_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jpg").touch()
    (tmp_path / "found.json").write_text("[1]")
    with pytest.raises(InvalidInputError, match=cause):
        raise run_detect_command("a.jpg", *arguments).exception
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "found.json"]
    assert (tmp_path / "found.json").read_text() == "[1]"


@pytest.mark.parametrize("options", [(), ("--trees",)])
def test_detect_command_writes_predicted_stage_and_no_embedding(run_detect_command, tmp_path, options):
    output = tmp_path / "found.json"
    run_detect_command(write_jpeg(tmp_path / "a.jpg"), "--output", output, *options)
    [record] = json.loads(output.read_text())
    assert record["predicted_stage"] == "red" and "embedding" not in output.read_text()
