import io
import json
import sqlite3
import struct
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import shapely
from pyproj import Transformer

from wiltwatch_app.compartments.boundaries.readers import ReadOptions, read_boundaries
from wiltwatch_app.core.errors import InvalidInputError, TooLargeError

EXPECTED_BOUNDARIES = {
    "崂山一号": shapely.box(120.60, 36.10, 120.61, 36.11),
    "北坡": shapely.box(120.61, 36.10, 120.62, 36.11),
}


def write_boundary_file(path, crs="EPSG:4549", columns=None, **options):
    project = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform
    shapes = shapely.transform(list(EXPECTED_BOUNDARIES.values()), project, interleaved=False)
    columns = columns or {"名称": list(EXPECTED_BOUNDARIES)}
    values = [np.array(column, object) for column in columns.values()]
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), values, list(columns), geometry_type="Polygon", crs=crs, **options
    )
    return path


def make_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def make_shapefile_components(tmp_path, **options):
    write_boundary_file(tmp_path / "小班.shp", **options)
    return {f"林场/{part.name}": part.read_bytes() for part in tmp_path.glob("小班.*")}


def parse_boundaries(content, **options):
    return read_boundaries("upload", content, ReadOptions(**options)).by_name


def assert_expected_boundaries(boundaries):
    assert list(boundaries) == list(EXPECTED_BOUNDARIES)
    assert all(
        boundaries[name].hausdorff_distance(expected) < 1e-7 for name, expected in EXPECTED_BOUNDARIES.items()
    )


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4490", "EPSG:4549", "EPSG:4528", "EPSG:3857"])
def test_read_boundaries_returns_same_polygons_for_each_format_and_crs(tmp_path, crs):
    assert_expected_boundaries(
        parse_boundaries(write_boundary_file(tmp_path / "a.geojson", crs).read_bytes())
    )
    assert_expected_boundaries(parse_boundaries(write_boundary_file(tmp_path / "a.gpkg", crs).read_bytes()))
    assert_expected_boundaries(parse_boundaries(make_zip(make_shapefile_components(tmp_path, crs=crs))))


def test_read_boundaries_requires_cpg_or_encoding_for_gbk_shapefile(tmp_path):
    parts = make_shapefile_components(tmp_path, encoding="GBK")
    assert_expected_boundaries(
        parse_boundaries(make_zip(parts | {"__MACOSX/林场/._小班.shp": b"resource fork"}))
    )
    del parts["林场/小班.cpg"]
    with pytest.raises(InvalidInputError, match="Choose its encoding"):
        parse_boundaries(make_zip(parts))
    assert_expected_boundaries(parse_boundaries(make_zip(parts), encoding="GBK"))


def test_read_boundaries_rejects_missing_or_inconsistent_crs(tmp_path):
    parts = make_shapefile_components(tmp_path)
    del parts["林场/小班.prj"]
    with pytest.raises(InvalidInputError, match="does not state its coordinate system"):
        parse_boundaries(make_zip(parts))
    with pytest.raises(InvalidInputError, match="not possible in WGS 84"):
        parse_boundaries(make_zip(parts), crs="4326")
    assert_expected_boundaries(parse_boundaries(make_zip(parts), crs="EPSG:4549"))


def test_read_boundaries_does_not_infer_name_column_with_duplicates(tmp_path):
    content = write_boundary_file(
        tmp_path / "a.geojson", columns={"林班": ["3", "4"], "小班号": ["1", "1"]}
    ).read_bytes()
    with pytest.raises(InvalidInputError, match=r"Choose the columns .* 林班, 小班号"):
        parse_boundaries(content)
    assert list(parse_boundaries(content, name_column=["林班", "小班号"])) == ["3 · 1", "4 · 1"]
    assert parse_boundaries(content, name_column=["小班号"])["1"].area == pytest.approx(2e-4)


def test_read_boundaries_requires_layer_for_multi_layer_file(tmp_path):
    write_boundary_file(tmp_path / "a.gpkg", layer="county", columns={"name": ["a", "b"]})
    content = write_boundary_file(tmp_path / "a.gpkg", layer="小班").read_bytes()
    with pytest.raises(InvalidInputError, match="county, 小班"):
        parse_boundaries(content)
    assert_expected_boundaries(parse_boundaries(content, layer="小班"))


def test_read_boundaries_decodes_gbk_zip_member_names(tmp_path):
    parts = make_shapefile_components(tmp_path)
    files = {name + Path(part).suffix: data for part, data in parts.items() for name in ("county", "#@#@")}
    with pytest.raises(InvalidInputError, match="county, 小班"):
        parse_boundaries(content := make_zip(files).replace(b"#@#@", "小班".encode("gbk")))
    assert_expected_boundaries(parse_boundaries(content, layer="小班"))


def encode_feature(geometry, **members):
    return json.dumps(
        {"type": "Feature", "properties": {"name": "a"}, "geometry": geometry} | members
    ).encode()


def test_read_boundaries_keeps_both_lobes_of_self_intersecting_polygon():
    self_intersecting = {"type": "Polygon", "coordinates": [[[0, 0], [2, 2], [2, 0], [0, 2], [0, 0]]]}
    assert parse_boundaries(b"\xef\xbb\xbf" + encode_feature(self_intersecting))["a"].area == pytest.approx(2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a GeoPackage"),
        (b"[1, 2]", "not a GeoJSON Feature"),
        (b"[" * 100_000, "valid GeoJSON"),
        (b"PK\x03\x04 cut short", "not a zip"),
        (b"SQLite format 3\0 cut short", "not a readable GeoPackage"),
        (make_zip({"a.shp": b""}), r"lacks a\.shx"),
        (make_zip({"notes.txt": b""}), "no layer"),
        (encode_feature({"type": "Point", "coordinates": [1, 2]}), "Feature 1 is a Point"),
        (encode_feature(None), "Feature 1 has no shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_boundaries_rejects_invalid_file_with_message(content, cause):
    with pytest.raises(InvalidInputError, match=f"upload was not imported.*{cause}"):
        parse_boundaries(content)


def test_read_boundaries_rejects_oversized_zip_before_extraction(monkeypatch):
    with pytest.raises(TooLargeError, match="more than 200 files"):
        parse_boundaries(make_zip({f"{i}.txt": b"" for i in range(201)}))
    monkeypatch.setattr("wiltwatch_app.compartments.boundaries.shapefile.MAX_UNZIPPED_BYTES", 1000)
    with pytest.raises(TooLargeError, match="unzips to more than 1,000 bytes"):
        parse_boundaries(make_zip({"a.shp": bytes(1001)}))


def test_read_boundaries_rejects_external_file_references(tmp_path):
    other_path = write_boundary_file(tmp_path / "other.geojson", layer="other")
    vrt = f"""<OGRVRTDataSource><OGRVRTLayer name="other">
        <SrcDataSource>{other_path}</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>""".encode()
    assert len(pyogrio.raw.read(vrt)[2]) == 2, "GDAL itself resolves this VRT reference"
    parts = make_shapefile_components(tmp_path)
    grid_wkt = (
        parts["林场/小班.prj"][:-1] + f',EXTENSION["PROJ4","+proj=longlat +nadgrids={other_path}"]]'.encode()
    )
    linked_crs = {"type": "link", "properties": {"href": str(tmp_path / "小班.prj")}}
    for content, expected_message in [
        (vrt, "valid GeoJSON"),
        (make_zip(parts | {"林场/小班.shp": vrt}), "not a Shapefile"),
        (make_zip(parts | {"林场/小班.prj": grid_wkt}), "cannot be used"),
        (
            encode_feature(shapely.geometry.mapping(EXPECTED_BOUNDARIES["北坡"]), crs=linked_crs),
            "does not state",
        ),
    ]:
        with pytest.raises(InvalidInputError, match=expected_message):
            parse_boundaries(content)


def test_read_boundaries_does_not_execute_geopackage_view(tmp_path):
    path = write_boundary_file(tmp_path / "a.gpkg", layer="plots")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE VIEW shown AS SELECT * FROM plots")
        db.execute("UPDATE gpkg_geometry_columns SET table_name = 'shown'")
    with pytest.raises(InvalidInputError, match="plain tables"):
        parse_boundaries(path.read_bytes())


@pytest.mark.parametrize(
    ("encoding", "code_page"),
    [("GBK", "ANSI 936"), ("GBK", "936\r\n"), ("GBK", "GB2312"), ("UTF-8", "65001"), ("UTF-8", "OEM")],
)
def test_read_boundaries_understands_code_page_names(encoding, code_page, tmp_path):
    parts = make_shapefile_components(tmp_path, encoding=encoding) | {"林场/小班.cpg": code_page}
    assert_expected_boundaries(parse_boundaries(make_zip(parts)))


@pytest.mark.parametrize("code_page", ["OEM", "ANSI", "System", "", "UTF-8"])
def test_read_boundaries_requests_encoding_when_code_page_does_not_decode_text(code_page, tmp_path):
    parts = make_shapefile_components(tmp_path, encoding="GBK") | {"林场/小班.cpg": code_page}
    with pytest.raises(InvalidInputError, match="Choose its encoding"):
        parse_boundaries(make_zip(parts))


def test_read_boundaries_accepts_any_text_codec(tmp_path):
    parts = make_shapefile_components(tmp_path, encoding="CP1250", columns={"name": ["Łódź", "Šumava"]})
    del parts["林场/小班.cpg"]
    assert list(parse_boundaries(make_zip(parts), encoding="windows_1250")) == ["Łódź", "Šumava"]
    for encoding in ("klingon", "hex", "utf-16"):
        with pytest.raises(InvalidInputError, match=f"encoding '{encoding}' is unknown"):
            parse_boundaries(make_zip(parts), encoding=encoding)


def encode_curve_wkb(geometry_type, *members):
    """Encode a WKB collection of `members`, or a curve if they are points."""
    encoded_members = (
        member if isinstance(member, bytes) else struct.pack("<2d", *member) for member in members
    )
    return struct.pack("<BII", 1, geometry_type, len(members)) + b"".join(encoded_members)


def test_read_boundaries_converts_curved_geopackage_geometries(tmp_path):
    circular_string, curve_polygon, multi_surface = 8, 10, 12
    circle = encode_curve_wkb(circular_string, (120.6, 36.1), (120.62, 36.1), (120.6, 36.1))
    blobs = [
        encode_curve_wkb(multi_surface, EXPECTED_BOUNDARIES["崂山一号"].wkb),
        encode_curve_wkb(curve_polygon, circle),
    ]
    path = write_boundary_file(tmp_path / "a.gpkg", "EPSG:4326", SPATIAL_INDEX="NO")
    with closing(sqlite3.connect(path)) as db, db:
        for fid, blob in enumerate(blobs, 1):
            db.execute("UPDATE a SET geom = ? WHERE fid = ?", (b"GP\0\1" + bytes(4) + blob, fid))
    areas = [boundary.area for boundary in parse_boundaries(path.read_bytes()).values()]
    assert areas == pytest.approx([0.01**2, np.pi * 0.01**2], rel=0.002)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4549", "EPSG:4528", "EPSG:32651"])
def test_read_boundaries_rejects_swapped_axes(crs, tmp_path):
    parts = make_shapefile_components(tmp_path, crs=crs)
    meta, _, blobs, values = pyogrio.raw.read(tmp_path / "小班.shp")
    swapped = shapely.to_wkb(shapely.transform(shapely.from_wkb(blobs), lambda points: points[:, ::-1]))
    pyogrio.raw.write(tmp_path / "b.shp", swapped, values, meta["fields"], geometry_type="Polygon", crs=crs)
    with pytest.raises(InvalidInputError, match="axis order is swapped"):
        parse_boundaries(make_zip(parts | {"林场/小班.shp": (tmp_path / "b.shp").read_bytes()}))


def test_read_boundaries_rejects_degrees_in_projected_crs(tmp_path):
    with pytest.raises(InvalidInputError, match="not possible in WGS 84 / UTM zone 51N"):
        parse_boundaries(write_boundary_file(tmp_path / "a.geojson", "EPSG:4326").read_bytes(), crs="32651")


@pytest.mark.parametrize(
    "geometry", [None, {}, *({"type": "Polygon", "coordinates": empty} for empty in (None, [], [[]]))]
)
def test_import_skips_and_reports_feature_without_shape(geometry, tmp_path):
    collection = json.loads(write_boundary_file(tmp_path / "a.geojson").read_bytes())
    collection["features"].insert(1, {"type": "Feature", "properties": {}, "geometry": geometry})
    boundaries = read_boundaries("upload", json.dumps(collection).encode(), ReadOptions())
    assert_expected_boundaries(boundaries.by_name)
    assert boundaries.skipped_features == [2]
