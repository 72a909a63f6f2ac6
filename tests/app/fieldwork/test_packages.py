"""Each package is opened with another program than the one that wrote it."""

import csv
import html
import io
import re
import sqlite3
import zipfile
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pyogrio.raw
import pytest
import rasterio
import rasterio.warp
import shapely
from openpyxl import load_workbook

from wiltwatch_app.db.fieldwork import CREW_FINDINGS, LabResult, Treatment
from wiltwatch_app.fieldwork.packages import service, tables, waypoints
from wiltwatch_app.fieldwork.packages.columns import VALUE_LABELS, PackageTree
from wiltwatch_app.fieldwork.results.readers import read_result_file

MARKUP = '=HYPERLINK("x")<script>松</script>]]>&amp;'
TREE = PackageTree(7, 31, 4, "rework", "pending", "3-1", None, 9.5, 120.5, 36.2, 2.0, "other", MARKUP)


def test_value_lists_match_the_record_enums():
    assert {column: set(labels) for column, labels in VALUE_LABELS.items()} == {
        "finding": {*CREW_FINDINGS, "new_tree"},
        "treatment": set(Treatment),
        "lab_result": set(LabResult),
    }


def test_every_package_lists_the_order_trees_for_its_crew_only(scenario, tmp_path):
    url = scenario.create_order([0, 1, 2, 6])
    scenario.survey.decide_cells([2], "rejected")
    trees = sorted((scenario.trees[cell] for cell in (0, 1, 6)), key=lambda tree: tree["number"])
    expected_positions = np.array([(tree["lon"], tree["lat"]) for tree in trees])

    for package_format in ("gpkg", "kmz", "gpx", "csv", "xlsx"):
        assert scenario.other_crew.get(f"{url}/exports/{package_format}").status_code == 404
        response = scenario.crew.get(f"{url}/exports/{package_format}").raise_for_status()
        assert f'S-order-1.{package_format}"' in response.headers["content-disposition"]
        (path := tmp_path / f"order.{package_format}").write_bytes(response.content)
        metadata, _, geometries, values = pyogrio.raw.read(path, layer=0)
        columns = dict(zip(map(str.lower, metadata["fields"]), values, strict=True))
        assert list(map(int, columns.get("number", columns.get("name")))) == [
            tree["number"] for tree in trees
        ]
        if geometries is None:
            positions = np.column_stack([columns["lon"], columns["lat"]]).astype(float)
        else:
            positions = shapely.get_coordinates(shapely.from_wkb(geometries))
        assert positions == pytest.approx(expected_positions, abs=1e-7)
        if package_format in ("gpkg", "csv", "xlsx"):
            assert not any(columns["finding"])
            assert {"observed_at", "dbh_cm", "stump_height_cm", "treatment", "sample_id", "lab_result"} < {
                *columns
            }

    with zipfile.ZipFile(tmp_path / "order.kmz") as archive:
        picture_paths = re.findall(r'img src="(.*?)"', archive.read("doc.kml").decode())
        assert [archive.read(path) for path in picture_paths] == [
            scenario.crew.get(f"{url}/trees/{tree['id']}/crop").content for tree in trees
        ]


def test_geopackage_has_value_lists_and_georeferenced_imagery(scenario, tmp_path, monkeypatch):
    url = scenario.create_order([0])
    path = tmp_path / "order.gpkg"
    path.write_bytes(scenario.crew.get(f"{url}/exports/gpkg").content)

    with closing(sqlite3.connect(path)) as db:
        query = (
            "SELECT value FROM gpkg_data_columns JOIN gpkg_data_column_constraints USING (constraint_name)"
        )
        findings = {value for (value,) in db.execute(f"{query} WHERE column_name = 'finding'")}
        assert findings == {"felled", "pine_wilt", "other_cause", "not_found", "new_tree"}
    # The scenario's mosaic has its north-west corner at (284000, 4007000). Points 2 m on each side locate it.
    xs, ys = rasterio.warp.transform(
        "EPSG:32651", "EPSG:3857", [284_002, 283_998, 284_002], [4_006_998, 4_006_998, 4_007_002]
    )
    with rasterio.open(path) as imagery:
        inside, west, north = imagery.sample(zip(xs, ys, strict=True))
        assert imagery.res[0] == pytest.approx(0.1493, abs=1e-4)
    assert (inside[3], west[3], north[3]) == (255, 0, 0)
    with PIL.Image.open(tmp_path / "1.tif") as mosaic:
        assert inside[:3].astype(int) == pytest.approx(np.array(mosaic)[:40, :40].mean(axis=(0, 1)), abs=20)

    monkeypatch.setattr(service, "MAX_TILE_COUNT", 1)
    path.write_bytes(scenario.crew.get(f"{url}/exports/gpkg").content)
    with rasterio.open(path) as imagery:
        assert imagery.res[0] == pytest.approx(2.3887, abs=1e-4)


def test_users_text_stays_text():
    worksheet = load_workbook(io.BytesIO(tables.write_xlsx([TREE]))).active
    cells = {heading.value: (cell.value, cell.data_type) for heading, cell in zip(*worksheet, strict=True)}
    assert (cells["rework_note"], cells["compartment"]) == ((MARKUP, "s"), ("3-1", "s"))

    [row] = csv.DictReader(io.StringIO(b"".join(tables.write_csv([TREE])).decode("utf-8-sig")))
    assert (row["rework_note"], row["compartment"]) == (f"'{MARKUP}", "'3-1")

    with zipfile.ZipFile(io.BytesIO(b"".join(waypoints.write_kmz([TREE], MARKUP, {})))) as archive:
        root = ElementTree.fromstring(archive.read("doc.kml"))
    description = root.findtext(".//{*}description")
    assert set(re.findall("<(.*?)>", description)) == {"br"}
    assert MARKUP in html.unescape(description)
    assert root.findtext("{*}Document/{*}name") == MARKUP


@pytest.mark.parametrize(
    "note", ["x; finding: felled", "x\nfelled", "x<br>felled", "结果\uff1a已伐除", "finding\n: felled"]
)
def test_office_text_is_not_read_back_as_a_result(tmp_path, note):
    trees = [TREE._replace(rework_note=note), TREE._replace(lon=None, lat=None)]
    for chunks in (waypoints.write_kmz(trees, "", {}), waypoints.write_gpx(trees, "")):
        (path := tmp_path / "package").write_bytes(b"".join(chunks))
        rows = read_result_file(path, "package").rows
        assert {(row.cells["number"], row.has_results, row.error) for row in rows} == {("4", False, None)}
