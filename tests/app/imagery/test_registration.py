"""Registration against the checkpoints of real flights and the ground truth of generated ones."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from testing.flight_simulation import MOUNTAINS, simulate_flight
from testing.scenarios.positions import build_dem_overrides, compare_with_checkpoints
from testing.scenarios.registration import (
    compute_disagreements_m,
    compute_generated_errors,
    compute_gsd_ratios,
    list_photos,
    register_flight,
    shift_take_off,
    write_flight_photos,
)
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.imagery.georeferencing import MetadataOverrides


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("features")


@pytest.fixture
def flights_directory(real_data_directory):
    return real_data_directory / "flights"


@pytest.fixture(scope="module")
def mountain_flight(tmp_path_factory):
    flight = simulate_flight(8, 1, MOUNTAINS)
    return flight, write_flight_photos(flight, tmp_path_factory.mktemp("mountains"))


def register_photos(paths, cache_directory):
    return register_flight(dict.fromkeys(paths, MetadataOverrides()), cache_directory)


def compute_errors(flight, flight_directory):
    placements = {path.name: metadata.placement for path, metadata in flight.metadata.items()}
    return compare_with_checkpoints(placements, flight_directory / "checkpoints.csv")


def save_edited_photo(path, output_directory, edit):
    """Save a copy as an image editor does, with changed pixels and unchanged tags."""
    with Image.open(path) as image:
        edit(image).save(
            output_directory / path.name, quality=92, exif=image.info["exif"], xmp=image.info["xmp"]
        )
    return output_directory / path.name


@pytest.mark.parametrize("take_off_m", [-200, 70])
@pytest.mark.parametrize("name", ["brighton", "tuniu"])
def test_measure_placement_fits_checkpoints_from_any_take_off(
    name, take_off_m, flights_directory, cache_directory
):
    directory = flights_directory / name
    overrides = {path: shift_take_off(path, take_off_m) for path in list_photos(directory)}
    flight = register_flight(overrides, cache_directory)
    errors = compute_errors(flight, directory)
    assert flight.measured_count == len(overrides)
    assert np.median(errors.error_m) <= 3
    assert errors.coverage >= 0.9
    assert np.median(errors.accuracy_m) <= min(15, 3 * np.percentile(errors.error_m, 90))
    assert compute_gsd_ratios(flight, directory / "dsm.tif") == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("take_off_m", [-200, -50, 70])
@pytest.mark.parametrize("name", ["brighton", "tuniu"])
def test_accuracy_covers_checkpoints_of_lone_photos(name, take_off_m, flights_directory, cache_directory):
    placements = {}
    for path in list_photos(flights_directory / name):
        flight = register_flight({path: shift_take_off(path, take_off_m)}, cache_directory)
        assert flight.measured_count == 0
        placements[path.name] = flight.metadata[path].placement
    assert compare_with_checkpoints(placements, flights_directory / name / "checkpoints.csv").coverage >= 0.95


def test_merge_elevation_model_removes_errors_far_from_tie_points(flights_directory, cache_directory):
    directory = flights_directory / "tuniu"
    dem = build_dem_overrides(directory / "dsm.tif").elevation_sources
    overrides = {
        path: replace(shift_take_off(path, -200), elevation_sources=dem) for path in list_photos(directory)
    }
    flight = register_flight(overrides, cache_directory)
    errors = compute_errors(flight, directory)
    assert {metadata.placement.source for metadata in flight.metadata.values()} == {"pose_elevation_model"}
    assert np.median(errors.error_m) <= 2 and np.percentile(errors.error_m, 90) <= 5
    assert errors.coverage >= 0.9


def test_measure_placement_corrects_brighton_turned_strip(flights_directory, cache_directory):
    paths = list_photos(flights_directory / "brighton-strips")
    flight = register_photos(paths, cache_directory)
    turned = [path for path in paths if "DJI_0024" <= path.stem <= "DJI_0029"]
    distances_m = compute_disagreements_m(flight, [(a, b) for a in turned for b in paths if b not in turned])
    assert flight.measured_count == len(paths) and len(distances_m) > 500
    assert np.percentile(distances_m, 99) <= 3


def test_measure_placement_places_caliterra_from_gps_only(flights_directory, cache_directory):
    paths = list_photos(flights_directory / "caliterra")
    flight = register_photos(paths, cache_directory)
    distances_m = compute_disagreements_m(flight, list(zip(paths, paths[4:], strict=False)))
    assert flight.measured_count == len(paths) and len(distances_m) > 500
    assert np.percentile(distances_m, 99) <= 2


def test_measure_placement_corrects_turned_oblique_photo(flights_directory, cache_directory, tmp_path):
    paths = list_photos(flights_directory / "tuniu")
    expected = register_photos(paths, cache_directory).metadata[paths[3]].placement
    turned_path = save_edited_photo(paths[3], tmp_path, lambda image: image.rotate(180))
    actual = register_photos([*paths[:3], turned_path], cache_directory).metadata[turned_path].placement
    pixels = np.array([(300, 600), (684, 456), (1100, 800)])
    lonlat = actual.locate_pixels((actual.width, actual.height) - pixels).lonlat
    offsets_m = expected.frame.convert_to_metres(lonlat) - expected.frame.convert_to_metres(
        expected.locate_pixels(pixels).lonlat
    )
    assert np.linalg.norm(offsets_m, axis=1).max() <= 3


@pytest.mark.parametrize("is_gps_only", [False, True])
def test_measure_placement_fits_generated_mountain_flight(
    is_gps_only, mountain_flight, cache_directory, tmp_path
):
    simulated, paths = mountain_flight
    if is_gps_only:
        for path in paths:
            with Image.open(path) as image:
                image.save(tmp_path / path.name, quality="keep", exif=image.info["exif"], xmp=b"")
        paths = list_photos(tmp_path)
    flight = register_photos(paths, cache_directory)
    errors, gsd_ratios = compute_generated_errors(simulated, flight)
    assert flight.measured_count == len(paths)
    assert np.median(errors.error_m) <= 4 and errors.coverage >= 0.95
    assert gsd_ratios == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("edit", "convert_pixels"),
    [
        (lambda image: image.rotate(180), lambda x, y: (684 - x, 456 - y)),
        (lambda image: image.rotate(90, expand=True), lambda x, y: (y, 684 - x)),
        (lambda image: image.crop((200, 20, 684, 400)), lambda x, y: (x - 200, y - 20)),
        (lambda image: image.crop((0, 0, 450, 300)), lambda x, y: (x, y)),
    ],
    ids=["half turn", "quarter turn", "crop", "crop with the same aspect ratio"],
)
def test_measure_placement_corrects_edited_photo(
    edit, convert_pixels, mountain_flight, cache_directory, tmp_path
):
    _, paths = mountain_flight
    expected = register_photos(paths, cache_directory).metadata[paths[1]]
    edited_path = save_edited_photo(paths[1], tmp_path, edit)
    actual = register_photos([paths[0], edited_path, *paths[2:]], cache_directory).metadata[edited_path]
    pixels = np.array([(220, 40), (430, 280), (230, 270)])
    positions = actual.placement.locate_pixels(np.column_stack(convert_pixels(*pixels.T)))
    frame = expected.placement.frame
    offsets_m = frame.convert_to_metres(positions.lonlat) - frame.convert_to_metres(
        expected.placement.locate_pixels(pixels).lonlat
    )
    assert np.linalg.norm(offsets_m, axis=1).max() <= 3
    assert (actual.gsd_source, actual.gsd_m) == ("measured", pytest.approx(expected.gsd_m, rel=0.15))


def test_accuracy_covers_lone_cropped_photo(mountain_flight, cache_directory, tmp_path):
    path = mountain_flight[1][1]
    cropped_path = save_edited_photo(path, tmp_path, lambda image: image.crop((400, 0, 684, 250)))
    original = register_photos([path], cache_directory).metadata[path].placement
    position = (
        register_photos([cropped_path], cache_directory)
        .metadata[cropped_path]
        .placement.locate_pixels((142, 125))
    )
    expected_m = original.frame.convert_to_metres(original.locate_pixels((542, 125)).lonlat)
    assert (
        15
        < np.linalg.norm(original.frame.convert_to_metres(position.lonlat) - expected_m)
        < position.accuracy_m[0]
    )


def test_measure_placement_leaves_photos_without_baseline_unmeasured(mountain_flight, cache_directory):
    simulated, paths = mountain_flight
    camera = simulated.photos[0].placement
    overrides = {
        path: MetadataOverrides(fix=CameraFix(lonlat=(camera.lon + index * 1e-5, camera.lat)))
        for index, path in enumerate(paths[:3])
    }
    assert register_flight(overrides, cache_directory).measured_count == 0
