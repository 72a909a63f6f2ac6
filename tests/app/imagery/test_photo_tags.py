from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.ExifTags import GPS, Base

from tests.synthetic_images import DJI_XMP_ATTRIBUTES, compute_east_north_offset, make_test_image, make_xmp
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.camera import Attitude
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.readers import open_image

UNSIGNED_GPS = {GPS.GPSLongitude: (47.0, 51.0, 0.0), GPS.GPSLatitude: (21.0, 58.0, 48.0)}
NORTH_EAST_GPS = UNSIGNED_GPS | {GPS.GPSLongitudeRef: "E", GPS.GPSLatitudeRef: "N"}
SIGNED_XMP = 'drone-dji:GpsLongitude="-47.85" drone-dji:GpsLatitude="-21.98"'
LENS_TAGS = {Base.FocalLengthIn35mmFilm: 36}


def write_photo(path, *, size=(600, 400), model="FC0000", gps=None, lens=LENS_TAGS, xmp="", elements=""):
    exif, packet = Image.Exif(), make_xmp(xmp, elements)
    exif[Base.Model], exif[Base.XMLPacket] = model, packet
    exif[ExifTags.IFD.Exif], exif[ExifTags.IFD.GPSInfo] = lens, gps or {}
    Image.fromarray(make_test_image(*size)).save(path, exif=exif.tobytes(), xmp=packet)
    return path


def read_metadata(path, **overrides):
    with open_image(path, path.name) as reader:
        return resolve_image_metadata(reader, MetadataOverrides(**overrides))


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize(
    ("gps", "xmp", "expected_lonlat"),
    [
        (NORTH_EAST_GPS, "", (47.85, 21.98)),
        (UNSIGNED_GPS | {GPS.GPSLongitudeRef: "w", GPS.GPSLatitudeRef: "South"}, "", (-47.85, -21.98)),
        (UNSIGNED_GPS, SIGNED_XMP, (-47.85, -21.98)),
        (UNSIGNED_GPS, SIGNED_XMP.replace("-21", "+21"), (-47.85, 21.98)),
        (NORTH_EAST_GPS, SIGNED_XMP, (-47.85, -21.98)),
        (None, 'exif:GPSLongitude="47,51.000W" exif:GPSLatitude="21,58,48N"', (-47.85, 21.98)),
        (None, 'sensefly:Longitude="-47.85" sensefly:Latitude="21.98"', (-47.85, 21.98)),
    ],
)
def test_resolve_image_metadata_reads_position_from_exif_or_xmp(gps, xmp, expected_lonlat, suffix, tmp_path):
    metadata = read_metadata(
        write_photo(tmp_path / f"a.{suffix}", gps=gps, xmp=f"{xmp} {DJI_XMP_ATTRIBUTES}")
    )
    assert (metadata.placement.lon, metadata.placement.lat) == pytest.approx(expected_lonlat)
    assert (metadata.placement.source, metadata.gsd_m) == ("pose_level_ground", 0.1667)


@pytest.mark.parametrize(
    ("gps", "expected_tags"),
    [
        (UNSIGNED_GPS, ["GPSLongitudeRef", "GPSLatitudeRef"]),
        (NORTH_EAST_GPS | {GPS.GPSLatitudeRef: ""}, ["GPSLatitudeRef"]),
    ],
)
def test_resolve_image_metadata_has_no_position_without_hemisphere(gps, expected_tags, tmp_path):
    path = write_photo(tmp_path / "a.jpg", gps=gps, xmp=DJI_XMP_ATTRIBUTES)
    metadata = read_metadata(path, gsd_m=0.1)
    assert metadata.placement is None
    assert metadata.note.fields == {"missing_tags": expected_tags}
    assert read_metadata(path, fix=CameraFix(lonlat=(-47.85, -21.98))).note is None


def test_resolve_image_metadata_reads_lens_altitude_and_time_from_xmp_copy_of_exif(tmp_path):
    xmp = (
        'exif:FocalLengthIn35mmFilm="72" exif:GPSAltitude="600/2" '
        f'exif:DateTimeOriginal="2026-09-01T10:00:00+08:00" {SIGNED_XMP} {DJI_XMP_ATTRIBUTES}'
    )
    metadata = read_metadata(write_photo(tmp_path / "a.jpg", lens={}, xmp=xmp))
    assert (metadata.gsd_m, metadata.placement.altitude_m) == (0.08333, 300)
    assert metadata.taken_at == datetime(2026, 9, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "ZH20T", "size": (640, 512)},
        {"model": "M3T", "size": (1280, 1024)},
        {"model": "FC2403", "size": (640, 480)},
        {"xmp": 'drone-skydio:CameraSource="INFRARED"'},
    ],
)
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_open_image_rejects_thermal_photo(options, suffix, tmp_path):
    with pytest.raises(InvalidInputError, match="is a thermal image"):
        read_metadata(write_photo(tmp_path / f"a.{suffix}", **options))


@pytest.mark.parametrize(("model", "size"), [("ZH20T", (640, 480)), ("FC6310", (640, 512))])
def test_open_image_accepts_visible_light_photo_with_thermal_model_or_size(model, size, tmp_path):
    with open_image(write_photo(tmp_path / "a.jpg", model=model, size=size), "a.jpg") as reader:
        assert (reader.width, reader.height) == size


def test_open_image_rejects_photo_whose_tags_name_near_infrared_band(tmp_path):
    items = "".join(f"<rdf:li>{band}</rdf:li>" for band in ("Red", "Green", "NIR"))
    path = write_photo(
        tmp_path / "a.jpg", elements=f"<Camera:BandName><rdf:Seq>{items}</rdf:Seq></Camera:BandName>"
    )
    with pytest.raises(InvalidInputError, match="no blue band, only Red, Green, NIR"):
        read_metadata(path)


def test_resolve_image_metadata_reads_old_sensefly_pose(tmp_path):
    xmp = (
        'sensefly:Heading="30.4" sensefly:PitchAngle="-1.4" sensefly:RollAngle="-2.7" sensefly:Height="67.9"'
    )
    metadata = read_metadata(write_photo(tmp_path / "a.jpg", gps=NORTH_EAST_GPS, xmp=xmp))
    assert metadata.placement.attitude == Attitude(yaw=30.4, pitch=-1.4, roll=-2.7, mount="airframe")
    assert metadata.gsd_m == pytest.approx(67.9 / 600, rel=0.005)


@pytest.mark.parametrize(
    ("model", "focal_mm", "size", "expected_gsd_m"),
    [
        ("FC9113", 8.67, (1024, 768), 0.141),
        ("FC9113", 8.67, (1024, 576), 0.141),
        ("NEW4BY3", 8.67, (1024, 768), 0.141),
        # The Phantom 4 Pro crops its 13.2 x 8.8 mm sensor to 4:3.
        ("FC6310", 8.8, (1024, 768), 100 * (8.8 * 4 / 3) / 8.8 / 1024),
    ],
)
def test_resolve_image_metadata_uses_aspect_ratio_of_one_inch_sensor(
    model, focal_mm, size, expected_gsd_m, tmp_path
):
    lens = {Base.FocalLengthIn35mmFilm: 24, Base.FocalLength: focal_mm}
    path = write_photo(
        tmp_path / "a.jpg", size=size, model=model, lens=lens, gps=NORTH_EAST_GPS, xmp=DJI_XMP_ATTRIBUTES
    )
    assert read_metadata(path).gsd_m == pytest.approx(expected_gsd_m, abs=0.0005)


def locate_corner(tmp_path, gimbal_yaw, flight_yaw, roll=0):
    xmp = (
        f'drone-dji:RelativeAltitude="100" drone-dji:GimbalPitchDegree="-90" '
        f'drone-dji:GimbalRollDegree="{roll}" '
        f'drone-dji:GimbalYawDegree="{gimbal_yaw}" drone-dji:FlightYawDegree="{flight_yaw}"'
    )
    path = write_photo(tmp_path / "a.jpg", gps=NORTH_EAST_GPS, xmp=xmp)
    return read_metadata(path).placement.locate_pixels((0, 0))


@pytest.mark.parametrize("drift_deg", [-25, 25, 90, 180])
def test_accuracy_covers_disagreement_of_gimbal_and_airframe_yaw(drift_deg, tmp_path):
    expected, actual = locate_corner(tmp_path, 30, 30), locate_corner(tmp_path, 30 + drift_deg, 30)
    error_m = np.hypot(*compute_east_north_offset(*actual.lonlat[0], origin=expected.lonlat[0]))
    assert error_m < actual.accuracy_m[0]
    # The yaw term alone covers the error, whatever the other terms are.
    assert actual.accuracy_m[0] >= 0.99 * np.hypot(error_m, expected.accuracy_m[0])


@pytest.mark.parametrize(("gimbal_yaw", "flight_yaw", "roll"), [(179, -179, 0), (-150, 30, 180)])
def test_accuracy_is_unchanged_when_gimbal_and_airframe_yaw_agree(gimbal_yaw, flight_yaw, roll, tmp_path):
    expected = locate_corner(tmp_path, 30, 30).accuracy_m
    assert locate_corner(tmp_path, gimbal_yaw, flight_yaw, roll).accuracy_m == pytest.approx(expected)
