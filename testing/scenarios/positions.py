"""Measures georeferencing errors at a flight's checkpoints."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wiltwatch_app.geo.local_frame import FloatArray, LocalFrame
from wiltwatch_app.geo.placement import Placement
from wiltwatch_app.imagery.elevation import ElevationSource, read_elevation
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_image_metadata
from wiltwatch_app.imagery.readers import open_image


@dataclass(frozen=True)
class PositionErrors:
    error_m: FloatArray
    accuracy_m: FloatArray

    @property
    def coverage(self) -> float:
        return float(np.mean(self.error_m <= self.accuracy_m))


def build_dem_overrides(dem_path: Path) -> MetadataOverrides:
    source = ElevationSource(read_elevation(dem_path, dem_path.name), dem_path)
    return MetadataOverrides(elevation_sources=(source,))


def compute_checkpoint_errors(flight_directory: Path, dem_path: Path | None) -> PositionErrors:
    """Measure each photo by itself, with its tags and the optional elevation model."""
    overrides = build_dem_overrides(dem_path) if dem_path else MetadataOverrides()
    placements = {}
    for path in flight_directory.glob("*.jpg", case_sensitive=False):
        with open_image(path, path.name) as reader:
            placements[path.name] = resolve_image_metadata(reader, overrides).placement
    return compare_with_checkpoints(placements, flight_directory / "checkpoints.csv")


def compare_with_checkpoints(
    placements: Mapping[str, Placement | None], checkpoint_path: Path, pixel_scale: float = 1.0
) -> PositionErrors:
    """Measure `placements`, by file name. `pixel_scale` converts the checkpoints' pixels to the photos'."""
    with checkpoint_path.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    errors, accuracies = [], []
    for name in sorted({row["image"] for row in rows}):
        if (placement := placements[name]) is None:
            raise SystemExit(f"{name} has no georeference.")
        points = np.array(
            [
                [float(row[key]) for key in ("col", "row", "lon", "lat")]
                for row in rows
                if row["image"] == name
            ]
        )
        positions, frame = placement.locate_pixels(points[:, :2] * pixel_scale), LocalFrame(*points[0, 2:])
        errors.append(
            np.linalg.norm(
                frame.convert_to_metres(positions.lonlat) - frame.convert_to_metres(points[:, 2:]), axis=1
            )
        )
        accuracies.append(positions.accuracy_m)
    return PositionErrors(np.concatenate(errors), np.concatenate(accuracies))
