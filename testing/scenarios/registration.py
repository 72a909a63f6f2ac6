"""Registers real and generated flights with the code of `wiltwatch detect`, and measures the errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count
from pathlib import Path

import numpy as np

from testing.flight_images import IMAGE_SIZE, compute_true_slopes, intersect_mean_canopy, render_flight_images
from testing.flight_simulation import (
    FOCAL_PX,
    HEIGHT,
    TAKE_OFF_FRAME,
    WIDTH,
    Flight,
    LinkingScore,
    score_linking,
)
from testing.scenarios.positions import PositionErrors, build_dem_overrides
from wiltwatch_app.geo.local_frame import FloatArray, LocalFrame
from wiltwatch_app.imagery.batch_detection import GeoreferencedDetection, ImageResult
from wiltwatch_app.imagery.batch_registration import BatchRegistration
from wiltwatch_app.imagery.georeferencing import (
    ImageMetadata,
    MetadataOverrides,
    resolve_camera_prior,
    resolve_image_metadata,
)
from wiltwatch_app.imagery.locations import georeference_pixels
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.imagery.tie_point_store import load_tie_pixels
from wiltwatch_app.sample.files import save_drone_photo
from wiltwatch_app.trees.batch_linking import link_batch
from wiltwatch_models.core.detection import DISEASED

# Fewer matches than this are not taken as evidence that two photos show the same ground.
MIN_CHECK_MATCHES = 25
PIXEL_SCALE = IMAGE_SIZE[0] / WIDTH


@dataclass(frozen=True)
class RegisteredFlight:
    metadata: dict[Path, ImageMetadata]
    registration: BatchRegistration

    @property
    def measured_count(self) -> int:
        return sum(metadata.gsd_source == "measured" for metadata in self.metadata.values())


def list_photos(flight_directory: Path) -> list[Path]:
    return sorted(flight_directory.glob("*.jpg", case_sensitive=False))


def shift_take_off(path: Path, take_off_m: float) -> MetadataOverrides:
    """Return overrides that give the photo the height it would have from a take-off `take_off_m` higher."""
    with open_image(path, path.name) as reader:
        prior = resolve_camera_prior(reader, MetadataOverrides())
    if prior is None or prior.fix.height_m is None:
        return MetadataOverrides()
    return MetadataOverrides(fix=prior.fix.model_copy(update={"height_m": prior.fix.height_m - take_off_m}))


def register_flight(overrides: Mapping[Path, MetadataOverrides], cache_directory: Path) -> RegisteredFlight:
    registration, metadata = BatchRegistration(overrides, cache_directory), {}
    for path in overrides:
        with open_image(path, path.name) as reader:
            metadata[path] = resolve_image_metadata(reader, registration.measure_overrides(path))
    return RegisteredFlight(metadata, registration)


def compute_gsd_ratios(flight: RegisteredFlight, dem_path: Path) -> FloatArray:
    """Return each photo's GSD divided by the GSD from its own tags and the flight's surface model."""
    ratios, overrides = [], build_dem_overrides(dem_path)
    for path, metadata in flight.metadata.items():
        with open_image(path, path.name) as reader:
            ratios.append(metadata.gsd_m / resolve_image_metadata(reader, overrides).gsd_m)
    return np.array(ratios)


def compute_disagreements_m(
    flight: RegisteredFlight, pairs: Sequence[tuple[Path, Path]] | None = None
) -> FloatArray:
    """Return the distance between the two positions of each feature that a pair of photos shares.

    Without `pairs`, all pairs are matched, including those that registration did not use.
    """
    distances_m = []
    for a, b in pairs or combinations(flight.metadata, 2):
        ties = load_tie_pixels(flight.registration.regions[a], flight.registration.regions[b])
        placement_a, placement_b = flight.metadata[a].placement, flight.metadata[b].placement
        if len(ties) >= MIN_CHECK_MATCHES and placement_a and placement_b:
            lonlat_a, lonlat_b = (
                placement_a.locate_pixels(ties[:, :2]).lonlat,
                placement_b.locate_pixels(ties[:, 2:]).lonlat,
            )
            frame = LocalFrame(*lonlat_a[0])
            distances_m.append(
                np.linalg.norm(frame.convert_to_metres(lonlat_a) - frame.convert_to_metres(lonlat_b), axis=1)
            )
    return np.concatenate(distances_m)


def write_flight_photos(flight: Flight, output_directory: Path, *, gps_only: bool = False) -> list[Path]:
    """Render `flight` as JPEG files with its recorded tags."""
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = [output_directory / f"DJI_{index:04}.jpg" for index in range(len(flight.photos))]
    for path, photo, pixels in zip(paths, flight.photos, render_flight_images(flight, seed=0), strict=True):
        save_drone_photo(pixels, path, photo.placement, gps_only=gps_only)
    return paths


def compute_generated_errors(
    flight: Flight, registered: RegisteredFlight
) -> tuple[PositionErrors, FloatArray]:
    """Return the position errors on a grid of each photo's pixels, and each photo's GSD over the true one."""
    fractions = np.linspace(0.1, 0.9, 5)
    pixels = np.dstack(np.meshgrid(fractions * WIDTH, fractions * HEIGHT)).reshape(-1, 2)
    errors_m, accuracies_m, gsd_ratios = [], [], []
    for photo, metadata in zip(flight.photos, registered.metadata.values(), strict=True):
        if metadata.placement is None:
            raise SystemExit("A generated photo has no position.")
        expected = intersect_mean_canopy(flight, photo, compute_true_slopes(photo, pixels))
        positions = metadata.placement.locate_pixels(pixels * PIXEL_SCALE)
        errors_m.append(
            np.linalg.norm(TAKE_OFF_FRAME.convert_to_metres(positions.lonlat) - expected[:, :2], axis=1)
        )
        accuracies_m.append(positions.accuracy_m)
        gsd_ratios.append(
            metadata.gsd_m * FOCAL_PX * PIXEL_SCALE / np.mean(photo.true_position[2] - expected[:, 2])
        )
    return PositionErrors(np.concatenate(errors_m), np.concatenate(accuracies_m)), np.array(gsd_ratios)


def link_generated_flight(
    flight: Flight, registered: RegisteredFlight
) -> tuple[LinkingScore, PositionErrors]:
    """Link the flight's simulated boxes with the measured poses. Return the score and the trees' errors."""
    results, true_trees = [], np.concatenate([photo.tree_indices for photo in flight.photos])
    detection_numbers = count()
    for photo, (path, metadata) in zip(flight.photos, registered.metadata.items(), strict=True):
        boxes = photo.boxes * PIXEL_SCALE
        geographic_positions = georeference_pixels(
            metadata.placement, ((boxes[:, :2] + boxes[:, 2:]) / 2).tolist()
        )
        # `image_name` carries each detection's index in `true_trees`.
        detections = [
            GeoreferencedDetection(
                image_name=str(next(detection_numbers)),
                label=DISEASED,
                score=1,
                box=box,
                mask=None,
                **dict(position),
            )
            for box, position in zip(boxes.tolist(), geographic_positions, strict=True)
        ]
        results.append(
            ImageResult(
                path.name, detections, metadata=metadata, region=registered.registration.regions[path]
            )
        )
    groups, errors_m, accuracies_m = np.empty(len(true_trees), np.intp), [], []
    for tree in link_batch(results):
        indices = [int(detection.image_name) for detection in tree.detections]
        groups[indices] = tree.number
        if (true_tree := true_trees[indices].max()) >= 0:
            position_m = TAKE_OFF_FRAME.convert_to_metres(np.array([tree.lon, tree.lat]))
            errors_m.append(np.linalg.norm(position_m - flight.crowns[true_tree, :2]))
            accuracies_m.append(tree.accuracy_m)
    return score_linking(true_trees, groups), PositionErrors(np.array(errors_m), np.array(accuracies_m))
