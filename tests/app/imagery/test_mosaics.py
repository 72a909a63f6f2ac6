import numpy as np
import pytest
from pyproj import CRS, Transformer
from rasterio import Affine
from rasterio.control import GroundControlPoint
from shapely.geometry import shape

from tests.synthetic_images import (
    UTM_PROFILE,
    RedPatchModel,
    compute_east_north_offset,
    make_test_image,
    write_jpeg,
    write_tiff,
)
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery.batch_detection import collect_batch, detect_batch
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.inference import detect_in_window
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_models.core.source import Window

FULL_WINDOW = Window(0, 0, 600, 400)
TEXTURE = np.random.default_rng(0).integers(0, 60, (25, 38, 1), np.uint8).repeat(16, 0).repeat(16, 1)[:, :600]
UTM_CORNER = Transformer.from_crs(32651, 4326, always_xy=True).transform(284_000, 4_007_000)


def read_pixels(path):
    with open_image(path, path.name) as reader:
        return reader.read(FULL_WINDOW, (600, 400))


def detect_file(path):
    [result] = detect_batch(RedPatchModel(), collect_batch([path], MetadataOverrides(gsd_m=0.1)), path.parent)
    return result


def locate_corner(path, crs=None):
    with open_image(path, path.name) as reader:
        placement = resolve_image_metadata(reader, MetadataOverrides(crs=crs)).placement
    return placement and placement.locate_pixels((0, 0))


@pytest.mark.parametrize(
    ("dtype", "scale", "fill", "profile"),
    [
        (np.uint8, 1, 255, {}),
        (np.uint8, 1, 254, {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}),
        (np.uint8, 1, 128, {}),
        (np.uint16, 20, 65535, {}),
        (np.float32, 0.004, 3.4e38, {}),
        (np.int16, 20, -9999, {}),
    ],
)
def test_undeclared_fill_is_not_searched_and_does_not_set_white_point(dtype, scale, fill, profile, tmp_path):
    pixels = (make_test_image().astype(float) * scale).astype(dtype)
    pixels[:, :304] = fill
    with open_image(write_tiff(tmp_path / "a.tif", pixels, **profile), "a.tif") as reader:
        result = detect_in_window(RedPatchModel(), reader, 0.1, FULL_WINDOW, gsd_source="given")
    assert shape(result.searched).bounds == pytest.approx((304, 0, 600, 400), abs=16)
    assert (400, 80, 448, 128) in [detection.box for detection in result.detections]


def test_small_white_and_grey_objects_are_searched(tmp_path):
    pixels = make_test_image()
    pixels[100:150, 100:150], pixels[200:250] = 255, 100
    with open_image(write_tiff(tmp_path / "a.tif", pixels), "a.tif") as reader:
        result = detect_in_window(RedPatchModel(), reader, 0.1, FULL_WINDOW, gsd_source="given")
    assert shape(result.searched).area == 600 * 400


@pytest.mark.parametrize("write_image", [write_tiff, write_jpeg])
@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.full((400, 600, 3), 255, np.uint8), "no data"),
        (np.full((400, 600, 3), 128, np.uint8), "no data"),
        (TEXTURE + np.uint8([40, 40, 40]), "no colour"),
        (TEXTURE + np.uint8([150, 60, 90]), "near-infrared"),
    ],
    ids=["white", "grey fill", "greyscale", "false colour"],
)
def test_detect_batch_rejects_image_without_natural_colour(pixels, cause, write_image, tmp_path):
    assert cause in detect_file(write_image(tmp_path / "a", pixels)).error


def test_detect_batch_accepts_stand_of_only_red_brown_crowns(tmp_path):
    assert detect_file(write_tiff(tmp_path / "a.tif", TEXTURE + np.uint8([150, 80, 50]))).error is None


def write_named_bands(path, band_names, pixels):
    return write_tiff(path, pixels, prepare=lambda dataset: setattr(dataset, "descriptions", band_names))


@pytest.mark.parametrize(
    "band_names",
    [
        ("Red edge (717 nm)", "Blue (475 nm)", "Green (560 nm)", "Red (668 nm)"),
        ("NIR_842", "Blue_475", "Green-560", "red668"),
        ("842nm", "475 nm", "560 nm", "668.0 nm"),
        ("RE", "B", "G", "R"),
        ("近红外", "蓝", "绿", "红"),
    ],
)
def test_raster_reader_matches_bands_by_name_or_wavelength(band_names, tmp_path):
    pixels = np.dstack([TEXTURE, make_test_image()[..., ::-1]]).astype(np.uint16)
    assert (read_pixels(write_named_bands(tmp_path / "a.tif", band_names, pixels)) == make_test_image()).all()


@pytest.mark.parametrize("band_names", [("B1", "B2", "B3", "B4"), ("", "", "", "NIR")])
def test_raster_reader_uses_first_three_bands_without_colour_names(band_names, tmp_path):
    pixels = np.dstack([make_test_image(), TEXTURE]).astype(np.uint16)
    assert (read_pixels(write_named_bands(tmp_path / "a.tif", band_names, pixels)) == make_test_image()).all()


@pytest.mark.parametrize(
    ("band_names", "expected_code"),
    [
        (("Red", "Green", "NIR"), "image_no_blue_band"),
        (("Near infrared", "Red", "Green"), "image_no_blue_band"),
        (("NIR", "Green", "Blue"), "image_bands_not_rgb"),
    ],
)
def test_raster_reader_rejects_named_bands_without_all_colours(band_names, expected_code, tmp_path):
    with pytest.raises(InvalidInputError) as raised:
        read_pixels(write_named_bands(tmp_path / "a.tif", band_names, make_test_image()))
    assert raised.value.code == expected_code


def test_crs_option_replaces_engineering_crs(tmp_path):
    path = write_tiff(
        tmp_path / "a.tif", crs='LOCAL_CS["Site",UNIT["metre",1]]', transform=UTM_PROFILE["transform"]
    )
    assert locate_corner(path) is None
    assert locate_corner(path, "EPSG:32651").lonlat[0] == pytest.approx(UTM_CORNER, abs=1e-8)


def write_control_point_tiff(path, pixels, last_shift_m=0):
    points = [GroundControlPoint(y, x, 284_000 + x / 10, 4_007_000 - y / 10) for x, y in pixels]
    points[-1].x += last_shift_m
    return write_tiff(path, gcps=points, crs="EPSG:32651")


def test_control_points_georeference_mosaic_and_their_residual_widens_accuracy(tmp_path):
    corners = [(0, 0), (600, 0), (0, 400), (600, 400)]
    exact = locate_corner(write_control_point_tiff(tmp_path / "a.tif", corners))
    assert exact.lonlat[0] == pytest.approx(UTM_CORNER, abs=1e-8) and exact.accuracy_m[0] == 3
    warped = locate_corner(write_control_point_tiff(tmp_path / "a.tif", corners, last_shift_m=20))
    assert (
        3 < np.hypot(*compute_east_north_offset(*warped.lonlat[0], origin=UTM_CORNER)) < warped.accuracy_m[0]
    )
    assert locate_corner(write_control_point_tiff(tmp_path / "a.tif", [(0, 0), (9, 9), (90, 90)])) is None


@pytest.mark.parametrize("crs", ["EPSG:3828", CRS(3828).to_wkt("WKT1_ESRI")], ids=["code", "wkt"])
def test_twd67_mosaic_is_shifted_to_wgs84(crs, tmp_path):
    corner = locate_corner(
        write_tiff(tmp_path / "a.tif", crs=crs, transform=Affine(0.1, 0, 244_250, 0, -0.1, 2_730_550))
    )
    error_m = np.hypot(*compute_east_north_offset(*corner.lonlat[0], origin=(120.95138, 24.68009)))
    assert error_m < 2 and corner.accuracy_m[0] < 20


@pytest.mark.parametrize(("ellipsoid", "expected_accuracy_m"), [("krass", 153), ("bessel", 1003)])
def test_accuracy_covers_datum_without_transformation(ellipsoid, expected_accuracy_m, tmp_path):
    crs = f"+proj=utm +zone=51 +ellps={ellipsoid}"
    path = write_tiff(tmp_path / "a.tif", crs=crs, transform=UTM_PROFILE["transform"])
    assert locate_corner(path).accuracy_m[0] == expected_accuracy_m


def test_raster_reader_rejects_multispectral_mosaic_without_band_names(tmp_path):
    pixels = np.dstack([make_test_image()[..., ::-1], TEXTURE, TEXTURE])
    with pytest.raises(InvalidInputError, match="has 5 bands"):
        read_pixels(write_tiff(tmp_path / "a.tif", pixels))
