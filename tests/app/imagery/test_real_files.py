import cv2
import numpy as np
import pytest

from testing.scenarios.positions import compute_checkpoint_errors
from tests.synthetic_images import compute_east_north_offset
from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_models.core.source import Window

# Longitude and latitude of the centre pixel, and GSD in metres. Photos: the GPS tag, moved along the yaw by
# height / tan(pitch), and range / focal length. Mosaics: gdalinfo's centre and pixel size on the ground.
EXPECTED_GEOREFERENCES = {
    "cameras/dji_fc350_nadir.jpg": (-95.895865, 36.149751, 0.089),
    "cameras/dji_mavic2pro_hasselblad.jpg": (-118.182804, 38.543819, 0.0284),
    "cameras/dji_p4p_16x9.jpg": (-86.795460, 33.491768, 0.0337),
    "cameras/dji_p4p_4x3_nadir.jpg": (-84.863953, 35.889648, 0.080),
    "cameras/dji_p4rtk_a.jpg": (-1.877662, 55.261333, 0.300),
    "cameras/dji_p4rtk_b.jpg": (-5.422099, 33.887499, 0.333),
    "orthos/epsg3395_jpeg_ycbcr.tif": (120.981819, 14.595958, 0.0968),
    "orthos/epsg3857_jpeg_mask.tif": (128.658142, 37.668603, 0.4725),
    "orthos/osbs_epsg4326.tif": (-81.989891, 29.692504, 0.1006),
    "orthos/osbs_relocated_cgcs2000_epsg4527.tif": (118.162460, 30.128964, 0.1),
    "orthos/osbs_usfeet_epsg2238.tif": (-81.989891, 29.692504, 0.1),
    "orthos/utm17_nodata255_OSBS_029.tif": (-81.989891, 29.692504, 0.1),
}
EXPECTED_MESSAGES = {
    "cameras/dji_fc6520_horizontal.jpg": "looked at the horizon",
    "cameras/dji_h20n_thermal.jpg": "thermal",
    "cameras/dji_xt2_rgb_nadir.jpg": "focal length is unknown",
    "cameras/parrot_anafi.jpg": "no GPS position",
    "cameras/parrot_bebop2.jpg": "fisheye",
    "cameras/sensefly_soda.jpg": "height above the ground is unknown",
    "orthos/rotated_transform.tif": "no red, green and blue",
    "orthos/utm12_rgba_uint16.tif": "1.38 m a pixel, too coarse",
    "orthos/utm17_uint16_satellite.tif": "900 m a pixel, too coarse",
}


def read_metadata_and_pixels(path):
    with open_image(path, path.name) as reader:
        pixels = reader.read(Window(0, 0, reader.width, reader.height), (reader.width, reader.height))
        return resolve_image_metadata(reader, MetadataOverrides()), pixels


def test_expected_values_cover_all_sample_files(real_data_directory):
    file_names = {
        f"{directory}/{path.name}"
        for directory in ("cameras", "orthos")
        for path in (real_data_directory / directory).iterdir()
    }
    assert file_names == EXPECTED_GEOREFERENCES.keys() | EXPECTED_MESSAGES.keys()


@pytest.mark.parametrize("name", EXPECTED_GEOREFERENCES)
def test_resolve_image_metadata_georeferences_real_file(name, real_data_directory):
    metadata, pixels = read_metadata_and_pixels(real_data_directory / name)
    *expected, gsd_m = EXPECTED_GEOREFERENCES[name]
    centre = metadata.placement.locate_pixels(np.divide(pixels.shape[1::-1], 2)).lonlat[0]
    assert np.hypot(*compute_east_north_offset(*centre, origin=expected)) < 0.5
    assert metadata.gsd_m == pytest.approx(gsd_m, rel=0.01)


@pytest.mark.parametrize("name", EXPECTED_MESSAGES)
def test_resolve_image_metadata_reports_why_real_file_has_no_georeference(name, real_data_directory):
    try:
        message = read_metadata_and_pixels(real_data_directory / name)[0].note
    except InvalidInputError as error:
        message = str(error)
    assert EXPECTED_MESSAGES[name] in message


@pytest.mark.parametrize("name", ["osbs_epsg4326.tif", "osbs_usfeet_epsg2238.tif"])
def test_locate_pixels_agrees_across_projections(name, real_data_directory):
    """Crowns are paired by template matching, independently of the georeference."""
    first, second = (
        read_metadata_and_pixels(real_data_directory / "orthos" / file_name)
        for file_name in ("utm17_nodata255_OSBS_029.tif", name)
    )
    scale = np.divide(second[1].shape[1::-1], 400) if "4326" in name else np.ones(2)
    resized = cv2.resize(second[1], None, fx=1 / scale[0], fy=1 / scale[1])
    for x in (80, 200, 320):
        for y in (80, 200, 320):
            correlation = cv2.matchTemplate(
                resized, first[1][y - 15 : y + 15, x - 15 : x + 15], cv2.TM_CCOEFF_NORMED
            )
            matched_pixel = np.add(cv2.minMaxLoc(correlation)[3], 15) * scale
            reference_lonlat = first[0].placement.locate_pixels((x, y)).lonlat[0]
            assert (
                np.hypot(
                    *compute_east_north_offset(
                        *second[0].placement.locate_pixels(matched_pixel).lonlat[0], origin=reference_lonlat
                    )
                )
                < 0.2
            )


@pytest.mark.parametrize(("flight", "median_m"), [("brighton", 3.1), ("tuniu", 2.0)])
def test_checkpoint_errors_with_elevation_model_are_small_and_accuracy_is_calibrated(
    flight, median_m, real_data_directory
):
    directory = real_data_directory / "flights" / flight
    result = compute_checkpoint_errors(directory, directory / "dsm.tif")
    assert np.median(result.error_m) <= median_m
    assert result.coverage >= 0.9
    assert np.median(result.accuracy_m) <= 3 * np.percentile(result.error_m, 90)


@pytest.mark.parametrize(("flight", "median_m"), [("brighton", 3.1), ("tuniu", 10)])
def test_checkpoint_errors_from_tags_alone_are_small_over_level_ground(flight, median_m, real_data_directory):
    result = compute_checkpoint_errors(real_data_directory / "flights" / flight, None)
    assert np.median(result.error_m) <= median_m
    assert result.coverage >= 0.9
