"""Registration and linking on generated flights over mountains: python -m benchmarks.mountains"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich import print as show
from rich.table import Table

from testing.flight_simulation import MOUNTAINS, simulate_flight
from testing.scenarios.registration import (
    compute_generated_errors,
    link_generated_flight,
    register_flight,
    write_flight_photos,
)
from wiltwatch_app.imagery.georeferencing import MetadataOverrides

CONDITIONS = replace(MOUNTAINS, relief_m=300, miss_rate=0.2, false_positives_per_photo=1)
# (conditions, whether the photos have only a GPS position) by name.
CASES = {
    "following": (CONDITIONS, False),
    "level": (replace(CONDITIONS, follows_terrain=False), False),
    "gps-only": (replace(CONDITIONS, tilt_sigma_deg=5, yaw_sigma_deg=10, gps_sigma_m=3), True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    pixel_table = Table("Case", "Measured", "Median error", "accuracy_m", "Covered", "GSD off", "CPU a photo")
    tree_table = Table("Case", "Trees", "Split", "Fused", "Median error", "Covered")
    for name in options.cases:
        conditions, is_gps_only = CASES[name]
        flight = simulate_flight(options.photos, options.seed, conditions)
        with TemporaryDirectory() as directory:
            paths = write_flight_photos(flight, Path(directory), gps_only=is_gps_only)
            start_s = time.process_time()
            registered = register_flight(dict.fromkeys(paths, MetadataOverrides()), Path(directory))
            cpu_s = time.process_time() - start_s
            score, tree_errors = link_generated_flight(flight, registered)
        errors, gsd_ratios = compute_generated_errors(flight, registered)
        pixel_table.add_row(
            name,
            f"{registered.measured_count} of {len(paths)}",
            f"{np.median(errors.error_m):.1f} m",
            f"{np.median(errors.accuracy_m):.1f} m",
            f"{errors.coverage:.0%}",
            f"{np.abs(gsd_ratios - 1).max():.0%}",
            f"{cpu_s / len(paths):.2f} s",
        )
        tree_table.add_row(
            name,
            str(score.tree_count),
            f"{score.split_rate:.1%}",
            f"{score.merge_rate:.1%}",
            f"{np.median(tree_errors.error_m):.1f} m",
            f"{tree_errors.coverage:.0%}",
        )
    show(pixel_table, tree_table)


if __name__ == "__main__":
    main()
