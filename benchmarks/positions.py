"""Position errors on the real flights: python -m benchmarks.positions DATA_DIR"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich import print as show
from rich.table import Table

from testing.scenarios.positions import build_dem_overrides, compare_with_checkpoints
from testing.scenarios.registration import (
    RegisteredFlight,
    compute_disagreements_m,
    compute_gsd_ratios,
    list_photos,
    register_flight,
    shift_take_off,
)
from wiltwatch_app.imagery.georeferencing import MetadataOverrides

# Metres above the true take-off point.
TAKE_OFF_SHIFTS_M = (-200, -50, 0, 70)


def format_errors(flights: list[RegisteredFlight], directory: Path) -> list[str]:
    placements = {path.name: item.placement for flight in flights for path, item in flight.metadata.items()}
    errors = compare_with_checkpoints(placements, directory / "checkpoints.csv")
    gsd_ratios = np.concatenate([compute_gsd_ratios(flight, directory / "dsm.tif") for flight in flights])
    return [
        *(f"{error_m:.1f} m" for error_m in np.percentile(errors.error_m, (50, 90))),
        f"{np.median(errors.accuracy_m):.1f} m",
        f"{errors.coverage:.0%}",
        f"{np.abs(gsd_ratios - 1).max():.0%}",
    ]


def build_checkpoint_table(flights_directory: Path, cache_directory: Path) -> Table:
    table = Table("Flight", "Photos", "Take-off", "Median", "p90", "accuracy_m", "Covered", "GSD off")
    for directory in (flights_directory / "brighton", flights_directory / "tuniu"):
        elevation = build_dem_overrides(directory / "dsm.tif").elevation_sources
        for shift_m in TAKE_OFF_SHIFTS_M:
            overrides = {path: shift_take_off(path, shift_m) for path in list_photos(directory)}
            cases = {
                "together": [overrides],
                "with DSM": [
                    {path: replace(item, elevation_sources=elevation) for path, item in overrides.items()}
                ],
                "alone": [{path: item} for path, item in overrides.items()],
            }
            for name, batches in cases.items():
                flights = [register_flight(batch, cache_directory) for batch in batches]
                table.add_row(directory.name, name, f"{shift_m:+} m", *format_errors(flights, directory))
    return table


def build_agreement_table(flights_directory: Path, cache_directory: Path) -> Table:
    table = Table("Flight", "Measured", "Features", "Median", "p99", "Median accuracy_m")
    for name in ("brighton-strips", "caliterra"):
        paths = list_photos(flights_directory / name)
        flight = register_flight(dict.fromkeys(paths, MetadataOverrides()), cache_directory)
        distances_m = compute_disagreements_m(flight)
        placements = [metadata.placement for metadata in flight.metadata.values() if metadata.placement]
        accuracies_m = [
            item.locate_pixels((item.width / 4, item.height / 4)).accuracy_m for item in placements
        ]
        table.add_row(
            name,
            f"{flight.measured_count} of {len(paths)}",
            f"{len(distances_m):,}",
            *(f"{distance_m:.2f} m" for distance_m in np.percentile(distances_m, (50, 99))),
            f"{np.median(accuracies_m):.1f} m",
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the directory of the public datasets, which contains flights/"
    )
    flights_directory = parser.parse_args().data / "flights"
    with TemporaryDirectory() as cache_directory:
        show(build_checkpoint_table(flights_directory, Path(cache_directory)))
        show(build_agreement_table(flights_directory, Path(cache_directory)))


if __name__ == "__main__":
    main()
