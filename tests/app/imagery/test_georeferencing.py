import numpy as np
import pytest
import rasterio
from pyproj import Transformer

from tests.synthetic_images import (
    DJI_XMP_ATTRIBUTES,
    UTM_PROFILE,
    compute_east_north_offset,
    make_test_image,
    make_xmp,
    write_flat_dem,
    write_jpeg,
    write_oriented_jpeg,
    write_tiff,
)
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery.elevation import ElevationSource, read_elevation
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.readers import open_image

TOP = (300, 0)
HEIGHT_TAG = 'Camera:AboveGroundAltitude="100" '
# Each packet encodes a nadir view from 100 m, with the top of the image to the east.
XMP_BY_MANUFACTURER = {
    "dji": make_xmp(DJI_XMP_ATTRIBUTES.replace('YawDegree="+0.0"', 'YawDegree="+90.0"')),
    "newer autel": make_xmp(
        'drone:RelativeAltitude="100" drone:GimbalYawDegree="90" drone:GimbalPitchDegree="-90"'
    ),
    "older autel": make_xmp(HEIGHT_TAG + 'Camera:Yaw="90" Camera:Pitch="0" Camera:Roll="0"'),
    "parrot": make_xmp(
        'Camera:AboveGroundAltitude="6400/64" Camera:Yaw="5" Camera:Pitch="5"',
        "<drone-parrot:CameraYawDegree>90</drone-parrot:CameraYawDegree>"
        "<drone-parrot:CameraPitchDegree>-90</drone-parrot:CameraPitchDegree>",
    ),
    "skydio": make_xmp(
        HEIGHT_TAG,
        '<drone-skydio:VehicleOrientationNED drone-skydio:Yaw="10" drone-skydio:Pitch="3"/>'
        '<drone-skydio:CameraOrientationNED drone-skydio:Yaw="90" drone-skydio:Pitch="-90"/>',
    ),
    "newer skydio": make_xmp(
        HEIGHT_TAG,
        '<drone-skydio:CameraOrientationFLU rdf:parseType="Resource"><drone-skydio:Yaw>0</drone-skydio:Yaw>'
        '</drone-skydio:CameraOrientationFLU><drone-skydio:CameraOrientationNED rdf:parseType="Resource">'
        "<drone-skydio:Yaw>90</drone-skydio:Yaw><drone-skydio:Pitch>-90</drone-skydio:Pitch>"
        "</drone-skydio:CameraOrientationNED>",
    ),
}


def read_metadata(path, elevation=None, **overrides):
    sources = (ElevationSource(read_elevation(elevation, elevation.name), elevation),) if elevation else ()
    with open_image(path, path.name) as reader:
        return resolve_image_metadata(reader, MetadataOverrides(elevation_sources=sources, **overrides))


def compute_offset_m(metadata, pixel):
    return compute_east_north_offset(*metadata.placement.locate_pixels(pixel).lonlat[0])


@pytest.mark.parametrize("maker", XMP_BY_MANUFACTURER)
def test_resolve_image_metadata_parses_each_manufacturers_attitude_tags(maker, tmp_path):
    photo = read_metadata(write_jpeg(tmp_path / "a.jpg", tags=XMP_BY_MANUFACTURER[maker], gps=True))
    assert compute_offset_m(photo, TOP) == pytest.approx((100 / 3, 0), abs=0.05)
    assert (photo.gsd_m, photo.gsd_source, photo.note) == (0.1667, "camera_height", None)


def test_resolve_image_metadata_applies_exif_orientation(tmp_path):
    photo = read_metadata(
        write_jpeg(tmp_path / "a.jpg", tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True, orientation=6)
    )
    # After a clockwise rotation, the top of the sensor is the right of the upright image.
    assert compute_offset_m(photo, (400, 300)) == pytest.approx((0, 100 / 3), abs=0.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tags": make_xmp('drone-dji:RelativeAltitude="100"')}, "angles are unknown"),
        ({"tags": make_xmp(DJI_XMP_ATTRIBUTES.replace("-90.0", "0"))}, "angles are unknown"),
        ({"tags": b"<x:xmpmeta broken"}, "angles are unknown"),
        (
            {"tags": make_xmp(DJI_XMP_ATTRIBUTES.replace("+100.0", "-20"))},
            "height above the ground is unknown",
        ),
        (
            {"tags": make_xmp(DJI_XMP_ATTRIBUTES), "pixels": np.rot90(make_test_image())},
            "turned after it was taken",
        ),
    ],
)
def test_resolve_image_metadata_falls_back_to_camera_position(options, cause, tmp_path):
    photo = read_metadata(write_jpeg(tmp_path / "a.jpg", gps=True, **options))
    positions = photo.placement.locate_pixels(TOP)
    assert compute_offset_m(photo, TOP) == pytest.approx((0, 0), abs=0.01)
    assert positions.source == "camera_position" and positions.accuracy_m[0] >= 100
    assert cause in photo.note


def test_resolve_image_metadata_derives_missing_height_from_gsd(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", tags=make_xmp('Camera:Yaw="0.001" Camera:Pitch="0"'), gps=True)
    assert compute_offset_m(read_metadata(path, gsd_m=0.05), TOP) == pytest.approx((0, 10), abs=0.05)


@pytest.mark.parametrize(("unit", "height"), [("metre", 250), ("ft", 250 / 0.3048)])
def test_resolve_image_metadata_derives_height_from_dem(unit, height, tmp_path):
    path = write_jpeg(
        tmp_path / "a.jpg", tags=make_xmp('Camera:Yaw="0.001" Camera:Pitch="0"'), gps=True, altitude=310.0
    )
    plateau = write_flat_dem(tmp_path / "dem.tif", height, prepare=lambda dem: dem.set_band_unit(1, unit))
    assert compute_offset_m(read_metadata(path, plateau), TOP) == pytest.approx((0, 20), abs=0.1)


def test_resolve_image_metadata_corrects_vertical_datum_offset(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True, altitude=420.0)
    photo = read_metadata(path, write_flat_dem(tmp_path / "dem.tif", 250))
    assert compute_offset_m(photo, TOP) == pytest.approx((0, 100 / 3), abs=0.1)
    assert "moved -70 m" in photo.note


def test_resolve_image_metadata_uses_level_ground_outside_dem(tmp_path):
    distant_dem = write_tiff(tmp_path / "dem.tif", np.full((20, 20), 50, np.float32), **UTM_PROFILE)
    photo = read_metadata(
        write_jpeg(tmp_path / "a.jpg", tags=make_xmp(DJI_XMP_ATTRIBUTES), gps=True, altitude=150.0),
        distant_dem,
    )
    assert photo.placement.source == "pose_level_ground"
    assert photo.note == "dem.tif does not cover this photo."


@pytest.mark.parametrize("orientation", range(1, 9))
def test_resolve_image_metadata_applies_world_file_to_stored_pixels(orientation, tmp_path):
    path = write_oriented_jpeg(tmp_path / "a.jpg", make_test_image(), orientation)
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning), rasterio.open(path) as stored:
        row, column = np.argwhere(stored.read(1) > 125).mean(axis=0) + 0.5
    mosaic = read_metadata(path, world_file=UTM_PROFILE["transform"][:6], crs=UTM_PROFILE["crs"])
    expected = Transformer.from_crs(32651, 4326, always_xy=True).transform(
        284_000 + column / 10, 4_007_000 - row / 10
    )
    assert mosaic.placement.locate_pixels((424, 104)).lonlat[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("crs", "cause"),
    [(None, "Send it again with crs"), ("EPSG:4326", "Check crs"), ("EPSG:4527", "Check crs")],
)
def test_resolve_image_metadata_has_no_placement_for_missing_or_wrong_crs(crs, cause, tmp_path):
    mosaic = read_metadata(write_tiff(tmp_path / "a.tif", transform=UTM_PROFILE["transform"]), crs=crs)
    assert mosaic.placement is None and cause in mosaic.note


def test_resolve_image_metadata_ignores_crs_with_file_reference(tmp_path):
    crs = "+proj=utm +zone=51 +ellps=WGS84 +nadgrids=shift.gsb"
    mosaic = read_metadata(write_tiff(tmp_path / "a.tif", transform=UTM_PROFILE["transform"]), crs=crs)
    assert mosaic.placement is None


def test_resolve_image_metadata_corrects_gsd_for_mercator_scale(tmp_path):
    at_60_north = rasterio.Affine(0.2, 0, 1_000_000, 0, -0.2, 8_399_738)
    mosaic = read_metadata(write_tiff(tmp_path / "a.tif", crs="EPSG:3857", transform=at_60_north))
    assert mosaic.gsd_m == pytest.approx(0.1, rel=0.01)


def test_resolve_image_metadata_rejects_degrees_in_projected_crs(tmp_path):
    degrees = rasterio.Affine(1e-6, 0, 120.5, 0, -1e-6, 36.25)
    with pytest.raises(InvalidInputError, match="Check its coordinate system"):
        read_metadata(write_tiff(tmp_path / "a.tif", crs="EPSG:3857", transform=degrees))


def test_resolve_image_metadata_rejects_mosaic_above_max_area(tmp_path):
    layout = {"width": 500_000, "height": 500_000, "count": 3, "dtype": "uint8", "tiled": True}
    layout |= {"blockxsize": 4096, "blockysize": 4096, "sparse_ok": True, "bigtiff": "yes"}
    rasterio.open(tmp_path / "a.tif", "w", driver="GTiff", **layout, **UTM_PROFILE).close()
    with pytest.raises(InvalidInputError, match="over the limit of 2,000 km2"):
        read_metadata(tmp_path / "a.tif")
