import csv
import json
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio.raw
import pytest
import shapely

from tests.app.compartments.test_boundaries import make_zip
from wiltwatch_app.compartments.boundaries.readers import ReadOptions, read_boundaries

BOXES = [shapely.box(120 + index / 100, 36, 120.01 + index / 100, 36.01) for index in range(2)]
EXPECTED_ATTRIBUTES = {
    "a": {"name": "a", "乡镇": "王哥庄", "code": "003", "age": 35, "cover": 0.65, "visited": "2026-05-01"},
    "b": {"name": "b", "code": "004"},
}


def write_attribute_file(path, **options):
    columns = {
        "name": np.array(["a", "b"], object),
        "乡镇": np.array(["王哥庄", None], object),
        "code": np.array(["003", "004"], object),
        "age": np.array([35, 0]),
        "cover": np.array([0.65, np.nan]),
        "visited": np.array(["2026-05-01", "NaT"], "datetime64[D]"),
    }
    null_masks = [np.array([False, True]) if name == "age" else None for name in columns]
    options |= {"field_mask": null_masks, "geometry_type": "Polygon", "crs": "EPSG:4326"}
    pyogrio.raw.write(path, shapely.to_wkb(BOXES), list(columns.values()), list(columns), **options)
    return path


def encode_geojson(*property_sets):
    features = [
        {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(box)}
        for properties, box in zip(property_sets, BOXES, strict=False)
    ]
    return json.dumps({"features": features}).encode()


def read_attributes(content, **options):
    return read_boundaries("upload", content, ReadOptions(**options)).attributes_by_name


def test_read_boundaries_returns_same_attributes_for_each_format(tmp_path):
    assert read_attributes(write_attribute_file(tmp_path / "a.geojson").read_bytes()) == EXPECTED_ATTRIBUTES
    assert read_attributes(write_attribute_file(tmp_path / "a.gpkg").read_bytes()) == {
        name: {"fid": fid} | attributes
        for fid, (name, attributes) in enumerate(EXPECTED_ATTRIBUTES.items(), 1)
    }
    write_attribute_file(tmp_path / "b.shp", encoding="GBK")
    shapefile = make_zip({path.name: path.read_bytes() for path in tmp_path.glob("b.*")})
    assert read_attributes(shapefile) == EXPECTED_ATTRIBUTES


def test_read_boundaries_converts_blob_to_hex(tmp_path):
    path = write_attribute_file(tmp_path / "a.gpkg", layer="stands")
    with closing(sqlite3.connect(path, autocommit=True)) as db:
        db.execute("ALTER TABLE stands ADD COLUMN guid BLOB DEFAULT x'00ff'")
    assert read_attributes(path.read_bytes())["a"]["guid"] == "00ff"


def test_read_boundaries_lists_distinct_values_of_merged_features():
    content = encode_geojson(
        {"name": "a", "village": "East", "age": 30, "owner": None},
        {"name": "a", "village": "West", "age": 30.0, "owner": "State"},
    )
    assert read_attributes(content, name_column=["name"]) == {
        "a": {"name": "a", "village": "East; West", "age": 30, "owner": "State"}
    }


@pytest.mark.both_databases
def test_compartment_routes_return_attributes_of_latest_import(row_factory, reviewer_client):
    survey = row_factory.create_survey()
    row_factory.create_image(survey, west=120, south=36, east=120.01, north=36.01)
    properties = {"name": "a", "=A1": "=1+1", "parcel": 370212001002003004, "tags": ["松"], "bad": "\ud800\0"}
    for attributes in ({"name": "a", "old": 1}, properties | {"infinite": float("inf")}):
        reviewer_client.put("/compartment-files/a", content=encode_geojson(attributes)).raise_for_status()
    url = f"/surveys/{survey.id}/compartments"
    expected = {"name": "a", "=A1": "=1+1", "parcel": "370212001002003004", "tags": '["松"]', "bad": "?\0"}
    assert reviewer_client.get(url).json()["items"][0]["attributes"] == expected
    assert reviewer_client.get(f"{url}/geojson").json()["features"][0]["properties"]["attributes"] == expected
    [row] = csv.DictReader(reviewer_client.get(f"{url}/csv").content.decode("utf-8-sig").splitlines())
    assert (row["name"], row["attributes.tags"], row["attributes.=A1"]) == ("a", '["松"]', "'=1+1")
