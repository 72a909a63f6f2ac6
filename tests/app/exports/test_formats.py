"""Tree list exports in every format, read back with GDAL."""

import csv
import io
import math

import pyogrio.raw
import pytest
import shapely
from pyproj import Transformer

from wiltwatch_app.compartments import service as compartments

FILE_NAME_BY_FORMAT = {
    "geojson": "a.geojson",
    "gpkg": "a.gpkg",
    "shapefile": "a.zip",
    "kml": "a.kml",
    "gpx": "a.gpx",
}
CORNER = (284_000, 3_998_000)
LON, LAT = Transformer.from_crs(32651, 4326, always_xy=True).transform(CORNER[0] + 12, CORNER[1] - 12)
NOTE = '=HYPERLINK("x") <script>&\x01 已伐'


@pytest.fixture
def survey(row_factory, make_stored_image):
    survey = row_factory.create_survey(name="崂山 & <north>")
    compartments.save_compartments(
        row_factory.db, "a.zip", {"一林班": shapely.Point(LON, LAT).buffer(0.01)}, {}
    )
    image = make_stored_image(survey, corner=CORNER)
    located_columns = {
        "box": (100, 100, 140, 140),
        "lon": LON,
        "lat": LAT,
        "accuracy_m": 3,
        "crown_area_m2": 8,
    }
    triangle = shapely.geometry.mapping(shapely.Polygon([(100, 100), (140, 100), (140, 140)]))
    row_factory.create_tree(image, mask=triangle, status="confirmed", field_note=NOTE, **located_columns)
    row_factory.create_tree(image, **located_columns)
    row_factory.create_tree(image, status="rejected", **located_columns)
    row_factory.create_tree(image, status="confirmed", felled=True, **located_columns)
    row_factory.create_tree(row_factory.create_image(survey), score=0.5, status="confirmed")
    row_factory.create_tree(image, status="confirmed", state="superseded", **located_columns)
    row_factory.create_tree(image, status="confirmed", follow_up="gone", **located_columns)
    return survey


@pytest.fixture
def read_export(survey, reviewer_client, tmp_path, monkeypatch):
    monkeypatch.setattr("wiltwatch_app.exports.queries.BATCH_SIZE", 2)

    def download_export(export_format, **query):
        response = reviewer_client.get(
            f"/surveys/{survey.id}/exports/{export_format}", params=query
        ).raise_for_status()
        path = tmp_path / FILE_NAME_BY_FORMAT[export_format]
        path.write_bytes(response.content)
        meta, _, shapes, values = pyogrio.raw.read(path, layer=0)
        columns = {name.lower(): column.tolist() for name, column in zip(meta["fields"], values, strict=True)}
        return meta["crs"], shapely.from_wkb(shapes), columns

    return download_export


@pytest.mark.both_databases
def test_geojson_export_conforms_to_rfc_7946(survey, reviewer_client):
    response = reviewer_client.get(f"/surveys/{survey.id}/exports/geojson")
    assert response.headers["content-type"] == "application/geo+json"
    collection = response.json()
    assert collection.keys() == {"type", "features"}
    first, _, _, unlocated, _ = collection["features"]
    assert first["geometry"] == {"type": "Point", "coordinates": pytest.approx([LON, LAT], abs=1e-8)}
    expected = {"number": 1, "status": "confirmed", "score": 0.9, "crown_area_m2": 8, "compartment": "一林班"}
    assert expected.items() <= first["properties"].items()
    assert (unlocated["geometry"], unlocated["properties"]["compartment"]) == (None, None)


@pytest.mark.parametrize("kind", ["geojson", "gpkg", "shapefile"])
def test_gis_exports_contain_same_filtered_trees(read_export, kind):
    _, shapes, columns = read_export(kind)
    assert columns["number"] == [1, 2, 4, 5, 7]
    assert columns["field_note"][0] == NOTE
    assert columns["felled"] == [False, False, True, False, False]
    assert [shape is None for shape in shapes] == [False, False, False, True, False]
    assert read_export(kind, status=["rejected", "suspected"])[2]["number"] == [2, 3]
    assert len(read_export(kind, status="unsure")[1]) == 0


@pytest.mark.parametrize("kind", ["gpkg", "shapefile"])
@pytest.mark.parametrize("geometry", ["point", "outline"])
def test_gis_exports_use_requested_crs(read_export, kind, geometry):
    crs, shapes, _ = read_export(kind, crs="EPSG:4549", geometry=geometry)
    assert crs == "EPSG:4549"
    east, north = Transformer.from_crs(4326, 4549, always_xy=True).transform(LON, LAT)
    assert shapes[1].centroid.distance(shapely.Point(east, north)) < 0.01
    assert shapely.area(shapes[:2]).tolist() == pytest.approx(
        [8, 16] if geometry == "outline" else [0, 0], abs=0.05
    )


@pytest.mark.both_databases
def test_geojson_export_orients_outlines_anticlockwise(read_export):
    _, shapes, _ = read_export("geojson", geometry="outline")
    assert [shape and shape.exterior.is_ccw for shape in shapes] == [True, True, True, None, True]


def test_outline_export_uses_circle_for_camera_position_only(row_factory, survey, read_export):
    row_factory.create_tree(
        row_factory.create_image(survey), status="unsure", lon=LON, lat=LAT, crown_area_m2=20
    )
    _, (disc,), _ = read_export("gpkg", status="unsure", geometry="outline", crs="32651")
    assert disc.area == pytest.approx(20, rel=0.05)


def test_export_adds_datum_error_to_accuracy(read_export):
    assert read_export("gpkg", crs="4490")[2]["accuracy_m"][0] == 3
    assert read_export("gpkg", crs="2385")[2]["accuracy_m"][0] > 100


@pytest.mark.parametrize("crs", ["EPSG:999999", "+proj=longlat", "EPSG:5703"])
def test_export_rejects_invalid_crs_before_streaming(survey, reviewer_client, crs):
    response = reviewer_client.get(f"/surveys/{survey.id}/exports/shapefile", params={"crs": crs})
    assert (response.status_code, "crs" in response.json()["detail"]) == (422, True)


@pytest.mark.both_databases
def test_waypoint_exports_default_to_confirmed_unfelled_trees(read_export):
    _, shapes, columns = read_export("gpx")
    assert columns["name"] == ["1"]
    assert math.dist(shapes[0].coords[0], (LON, LAT)) < 1e-7
    assert "accuracy_m: 3" in columns["desc"][0]
    assert "<script>&  已伐" in columns["desc"][0]
    _, shapes, columns = read_export("kml")
    assert columns["name"] == ["1", "5"]
    assert math.dist(shapes[0].coords[0][:2], (LON, LAT)) < 1e-7
    assert "&lt;script&gt;" in columns["description"][0]
    assert read_export("gpx", felled=True)[2]["name"] == ["4"]
    assert read_export("kml", status="suspected")[2]["name"] == ["2"]


def test_csv_export_has_bom_and_escapes_text_for_excel(row_factory, survey, reviewer_client):
    row_factory.create_tree(
        row_factory.create_image(survey, name="@SUM(1).jpg"), lon=-91.99, lat=46.84, field_note="3-1"
    )
    content = reviewer_client.get(f"/surveys/{survey.id}/exports/csv", params={"crs": "32651"}).content
    assert content.startswith(b"\xef\xbb\xbf")
    first, *_, last = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    assert (first["compartment"], first["field_note"]) == ("一林班", f"'{NOTE}")
    assert (first["x"], first["y"], first["crs"]) == ("284012.0", "3997988.0", "EPSG:32651")
    assert (last["lon"], last["image_name"], last["field_note"]) == ("-91.99", "'@SUM(1).jpg", "'3-1")


def test_list_and_export_routes_reject_unknown_query_parameter(row_factory, reviewer_client):
    survey = f"/surveys/{row_factory.create_image().survey_id}"
    formats = ("geojson", "gpkg", "shapefile", "csv", "kml", "gpx", "voc")
    paths = (
        "trees",
        "tree-cards",
        "tree-points",
        "compartments/csv",
        *(f"exports/{suffix}" for suffix in formats),
    )
    for url in (*(f"{survey}/{suffix}" for suffix in paths), f"/ui{survey}/crew-sheet"):
        response = reviewer_client.get(url, params={"stauts": "confirmed"})
        assert (response.status_code, "'stauts'" in response.json()["detail"]) == (422, True), url
        assert reviewer_client.get(url, params={"language": "en"}).status_code == 200, url
    assert "geometry" in reviewer_client.get(f"{survey}/exports/geojson?crs=4490").json()["detail"]
