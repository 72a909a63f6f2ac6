import numpy as np
import pytest
import rasterio
from pyproj import CRS

from testing.scenarios.registration import list_photos, shift_take_off
from tests.elevation_inputs import (
    PORTUGAL,
    RTK_TAGS,
    SICHUAN,
    compute_terrace_heights_m,
    write_dem,
    write_nadir_photo,
)
from tests.synthetic_images import compute_east_north_offset, write_tiff
from wiltwatch_app.geo.measured_placement import MeasuredPlacement
from wiltwatch_app.geo.placement import load_placement
from wiltwatch_app.geo.terrain import Terrain
from wiltwatch_app.geo.vertical_datum import compute_geoid_height_m
from wiltwatch_app.imagery.batch_detection import collect_batch
from wiltwatch_app.imagery.elevation import ElevationOrigin, ElevationSource, read_elevation
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.imagery.sidecars import read_sidecar_entries

EGM96 = "+5773"
# The ellipsoidal altitude of a camera 100 m above ground that is 400 m above the geoid in `PORTUGAL`.
ALTITUDE_M = 555.6


def resolve_photo(photo, *dems, origin=ElevationOrigin.STATION, **overrides):
    sources = tuple(ElevationSource(read_elevation(dem, dem.name), dem, origin) for dem in dems)
    with open_image(photo, photo.name) as reader:
        return resolve_image_metadata(reader, MetadataOverrides(elevation_sources=sources, **overrides))


def get_depth_m(placement, x=300):
    return 600 * placement.compute_gsd([(x, 200)])[0] * (1 + ((x - 300) / 600) ** 2) ** 0.25


def assert_accuracy_covers_depth(placement, true_depth_m):
    # The ray through the middle of the right edge moves 0.5 m east for each metre down.
    position = placement.locate_pixels([(600, 200)])
    east_m, _ = compute_east_north_offset(*position.lonlat[0], PORTUGAL[:2])
    assert abs(east_m - true_depth_m / 2) <= position.accuracy_m[0]


@pytest.mark.parametrize(
    ("lon", "lat", "expected_m"),
    # Nodes of egm96_15.gtx, and the midpoint of two across the antimeridian.
    [(0, 0, 17.16), (-8.25, 40.25, 55.54), (104, 30.5, -43.31), (-47.75, -22, -6.17), (179.875, -17, 51.73)],
)
def test_compute_geoid_height_matches_egm96(lon, lat, expected_m):
    assert compute_geoid_height_m(lon, lat) == pytest.approx(expected_m, abs=0.06)


@pytest.mark.parametrize(
    ("site", "altitude_m", "cell_m", "expected_lonlat"),
    [(PORTUGAL, 555, 30, (-8.2007239, 40.2005920)), (SICHUAN, 457, 12.5, (103.9993573, 30.6005929))],
)
def test_rtk_altitude_is_converted_to_geoid_of_public_model(
    site, altitude_m, cell_m, expected_lonlat, tmp_path
):
    photo = write_nadir_photo(tmp_path / "a.jpg", site, altitude_m, yaw=10, size=(1320, 989), film_mm=24)
    metadata = resolve_photo(photo, write_dem(tmp_path / "dem.tif", site, compute_terrace_heights_m, cell_m))
    corner = metadata.placement.locate_pixels([(0, 0)]).lonlat[0]
    assert np.hypot(*compute_east_north_offset(*corner, expected_lonlat)) < 1
    assert (metadata.gsd_m, metadata.note) == (pytest.approx(0.109, abs=0.001), None)


@pytest.mark.parametrize("geotiff_version", ["1.0", "1.1"])
@pytest.mark.parametrize(
    ("crs", "expected_datum", "expected_height_m"),
    [
        ("EPSG:26917+5703", "geoid", 300),
        ("EPSG:26917+6360", "geoid", 91.44),
        ("EPSG:4549+5737", "geoid", 300),
        ("EPSG:26917", None, 300),
    ],
)
def test_read_elevation_reads_vertical_crs(crs, expected_datum, expected_height_m, geotiff_version, tmp_path):
    profile = {"crs": crs, "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 4_000_000)}
    cells = np.full((8, 8), 300, np.float32)
    model = read_elevation(
        write_tiff(tmp_path / "a.tif", cells, geotiff_version=geotiff_version, **profile), "a"
    )
    assert (model.vertical_datum, model.highest_m) == (expected_datum, pytest.approx(expected_height_m))


def test_read_elevation_names_navd88_in_geotiff_1_0(tmp_path):
    site = (-81, 29.8, "EPSG:26917", None)
    dem = write_dem(tmp_path / "dem.tif", site, 300, 1, vertical_crs="+5703", side_m=8, geotiff_version="1.0")
    assert read_elevation(dem, dem.name).vertical_crs == "NAVD88 height"


def test_rtk_flight_with_its_surface_model_ignores_take_off_level(real_data_directory):
    directory = real_data_directory / "flights" / "tuniu"
    for photo in list_photos(directory):
        positions = [
            resolve_photo(photo, directory / "dsm.tif", fix=shift_take_off(photo, take_off_m).fix)
            .placement.locate_pixels([(600, 800)])
            .lonlat[0]
            for take_off_m in (0, -200)
        ]
        assert np.hypot(*compute_east_north_offset(*positions[0], positions[1])) < 1


def test_coarse_model_with_ellipsoidal_crs_needs_no_geoid(tmp_path):
    profile = {"crs": CRS(4979), "transform": rasterio.Affine(3e-4, 0, -8.209, 0, -3e-4, 40.209)}
    dem = write_tiff(tmp_path / "dem.tif", np.full((60, 60), 400, np.float32), **profile)
    placement = resolve_photo(write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, 480), dem).placement
    assert get_depth_m(placement) == pytest.approx(80, abs=0.2)


@pytest.mark.parametrize(
    ("tags", "expected_datum", "expected_is_rtk"),
    [
        (RTK_TAGS, "ellipsoid", True),
        ('drone-dji:RtkFlag="34"', "ellipsoid", True),
        ('drone:RtkFlag="50"', "ellipsoid", True),
        ('drone-dji:AltitudeType="RtkAlt"', "ellipsoid", True),
        ('drone-dji:AltitudeType="RtkAlt" drone-dji:RtkFlag="16"', "ellipsoid", False),
        ('drone-dji:AltitudeType="RtkAlt" drone-dji:GpsStatus="Invalid"', None, False),
        ('drone-dji:AltitudeType="GpsFusionAlt"', "ellipsoid", False),
        ('drone-dji:AltitudeType="PressureAlt"', None, False),
        ('Camera:VertCS="ellipsoidal" Camera:GPSZAccuracy="0.05"', "ellipsoid", True),
        ('Camera:VertCS="EPSG:5773" Camera:GPSZAccuracy="3"', "geoid", False),
        ("", None, False),
    ],
)
def test_parse_tags_reads_altitude_reference(tags, expected_datum, expected_is_rtk, tmp_path):
    with open_image(write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, 500, tags), "a.jpg") as reader:
        assert (reader.tags.fix.altitude_datum, reader.tags.fix.is_rtk_altitude) == (
            expected_datum,
            expected_is_rtk,
        )


@pytest.mark.parametrize(
    ("photo_tags", "heading", "altitude_m"),
    [
        ("", "Height (ellipsoid)", ALTITUDE_M),
        ("", "大地高", ALTITUDE_M),
        (RTK_TAGS, "altitude (MSL)", 500),
        (RTK_TAGS, "altitude", ALTITUDE_M),
        (RTK_TAGS, "altitude", 500),
    ],
)
def test_position_list_altitude_is_converted_by_its_own_datum(photo_tags, heading, altitude_m, tmp_path):
    photo = write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, ALTITUDE_M + 1, photo_tags)
    (path := tmp_path / "a.csv").write_text(
        f"name,lon,lat,{heading}\na,-8.200000,40.200000,{altitude_m}", "utf-8"
    )
    [entry] = read_sidecar_entries(path, path.name, "positions", None)
    dem = write_dem(tmp_path / "dem.tif", PORTUGAL, compute_terrace_heights_m, 30)
    assert get_depth_m(resolve_photo(photo, dem, fix=entry.metadata.fix).placement) == pytest.approx(
        100, abs=0.2
    )


@pytest.mark.parametrize("height_m", [300, 150, 30])
@pytest.mark.parametrize(
    ("ground_m", "cell_m", "vertical_crs"), [(455.6, 2, ""), (400, 2, EGM96), (400, 30, "")]
)
def test_rtk_altitude_is_not_shifted_for_distant_take_off(ground_m, cell_m, vertical_crs, height_m, tmp_path):
    photo = write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, ALTITUDE_M, height_m=height_m)
    dem = write_dem(tmp_path / "dem.tif", PORTUGAL, ground_m, cell_m, vertical_crs=vertical_crs, side_m=300)
    metadata = resolve_photo(photo, dem)
    assert (get_depth_m(metadata.placement), metadata.note) == (pytest.approx(100, abs=0.2), None)


def test_fine_model_without_datum_uses_geoid_when_take_off_level_confirms_it(tmp_path):
    photo = write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, ALTITUDE_M)
    metadata = resolve_photo(photo, write_dem(tmp_path / "dem.tif", PORTUGAL, 400, 2, side_m=300))
    assert get_depth_m(metadata.placement) == pytest.approx(100, abs=0.2)
    assert "56 m apart" in metadata.note
    assert_accuracy_covers_depth(metadata.placement, ALTITUDE_M - 400)


def test_accuracy_covers_both_datums_of_office_model_without_datum(tmp_path):
    photo = write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, ALTITUDE_M, height_m=250)
    dem = write_dem(tmp_path / "dem.tif", PORTUGAL, 400, 2, side_m=300)
    metadata = resolve_photo(photo, dem, origin=ElevationOrigin.OFFICE_WIDE)
    assert "State the vertical datum" in metadata.note
    for true_depth_m in (100, ALTITUDE_M - 400):
        assert_accuracy_covers_depth(metadata.placement, true_depth_m)


@pytest.mark.parametrize(("hill_east_m", "expected_depth_m"), [(5000, 100), (1000, 180)])
def test_barometric_altitude_is_checked_against_nearby_ground_only(hill_east_m, expected_depth_m, tmp_path):
    photo = write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, 580, tags="")
    dem = write_dem(
        tmp_path / "dem.tif", PORTUGAL, lambda east_m: 400 + 500 * (east_m > hill_east_m), 60, side_m=12_000
    )
    placement = resolve_photo(photo, dem).placement
    assert get_depth_m(placement) == pytest.approx(expected_depth_m, abs=0.2)
    assert_accuracy_covers_depth(placement, 100)


@pytest.mark.parametrize("step", [1, -1])
def test_finest_covering_model_is_selected_in_any_order(step, tmp_path):
    dems = [
        write_dem(tmp_path / "distant.tif", PORTUGAL, 440, 2, east_m=900, side_m=300),
        write_dem(tmp_path / "empty.tif", PORTUGAL, lambda east_m: np.where(east_m > 500, 430, np.nan), 4),
        write_dem(tmp_path / "90.tif", PORTUGAL, 380, 90),
        write_dem(tmp_path / "30.tif", PORTUGAL, 400, 30),
    ]
    metadata = resolve_photo(write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, ALTITUDE_M), *dems[::step])
    assert (get_depth_m(metadata.placement), metadata.note) == (pytest.approx(100, abs=0.2), None)


@pytest.mark.parametrize(("cell_m", "is_accuracy_equal"), [(2, True), (10, False)])
def test_second_model_fills_ground_outside_best_model(cell_m, is_accuracy_equal, tmp_path):
    def compute_heights_m(east_m):
        return 400 - np.clip(east_m - 20, 0, 20)

    options = {"site": PORTUGAL, "vertical_crs": EGM96, "side_m": 200}
    west_dem = write_dem(tmp_path / "west.tif", heights_m=400, cell_m=2, east_m=-100, **options)
    # It lacks 8 m of canopy, which its overlap with `west_dem` reveals.
    east_dem = write_dem(
        tmp_path / "east.tif",
        heights_m=lambda east_m: compute_heights_m(east_m) - 8,
        cell_m=cell_m,
        east_m=80,
        **options,
    )
    photo = write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, ALTITUDE_M)
    placement = load_placement(resolve_photo(photo, west_dem, east_dem).placement.model_dump(mode="json"))
    assert [get_depth_m(placement, x) for x in (0, 600)] == pytest.approx([100, 120], abs=0.5)
    west_accuracy_m, east_accuracy_m = placement.locate_pixels([(0, 200), (600, 200)]).accuracy_m
    assert (east_accuracy_m < 1.5 * west_accuracy_m) == is_accuracy_equal


def test_coarse_model_keeps_measured_surface_and_needs_no_altitude(tmp_path):
    photo = write_nadir_photo(tmp_path / "a.jpg", PORTUGAL, 0, tags="")
    # A measured stand, 15 m taller than its surroundings and narrower than a cell of the model.
    depths_m = np.full((41, 41), 100.0)
    depths_m[19:22, 19:22] = 85
    terrain, errors = (
        Terrain.from_depths(grid, (-80, -80), 4, 1) for grid in (depths_m, np.full((41, 41), 2.0))
    )
    camera_fields = dict(resolve_photo(photo).placement) | {"kind": "measured", "terrain": terrain}
    measurement = MeasuredPlacement(
        **camera_fields, depth_errors=errors, pointing_error=0.01, roll_error=0.01
    )
    placement = resolve_photo(
        photo, write_dem(tmp_path / "dem.tif", PORTUGAL, 400, 30), measurement=measurement
    ).placement
    assert (placement.source, get_depth_m(placement)) == ("pose_elevation_model", pytest.approx(85, abs=1))


def test_collect_batch_gives_each_flight_the_model_in_its_directory(tmp_path):
    for name, ground_m in (("first", 450), ("second", 470)):
        write_nadir_photo(tmp_path / name / "a.jpg", PORTUGAL, 550, height_m=200)
        write_dem(tmp_path / name / "dsm.tif", PORTUGAL, ground_m, 2, side_m=300)
    depths_m = []
    for path, overrides in collect_batch([tmp_path], MetadataOverrides()).overrides.items():
        with open_image(path, path.name) as reader:
            depths_m.append(get_depth_m(resolve_image_metadata(reader, overrides).placement))
    assert depths_m == pytest.approx([100, 80], abs=0.2)
