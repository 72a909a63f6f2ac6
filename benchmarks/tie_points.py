"""Linking real photos, with a flight's tie points as detections.

python -m benchmarks.tie_points FLIGHT_DIR
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich import print as show
from rich.table import Table

from testing.linking_runner import create_temporary_context
from testing.scenarios.tie_points import link_points, read_flight, subsample_tie_points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, metavar="FLIGHT_DIR", help="for example DATA_DIR/flights/brighton"
    )
    parser.add_argument("--draws", type=int, default=20, help="random thinnings of the points")
    parser.add_argument("--first-seed", type=int, default=100)
    options = parser.parse_args()
    photos = read_flight(options.folder)
    table = Table("Points", "Features", "Pairs", "Linked", "Wrong", "Median error", "Covered")
    multi_view_photos = [
        replace(
            photo,
            points={
                point_id: point
                for point_id, point in photo.points.items()
                if sum(point_id in other_photo.points for other_photo in photos) > 1
            },
        )
        for photo in photos
    ]
    cases = (
        ("all", photos, True),
        ("in two photos", multi_view_photos, True),
        ("in two photos", multi_view_photos, False),
    )
    seeds = range(options.first_seed, options.first_seed + options.draws)
    with create_temporary_context() as context:
        for name, candidate_photos, use_features in cases:
            draws = [
                link_points(context, photos, subsample_tie_points(candidate_photos, seed), use_features)
                for seed in seeds
            ]
            pair_count, correct_count, incorrect_count = np.sum(
                [(draw.pair_count, draw.correct_count, draw.incorrect_count) for draw in draws], axis=0
            )
            error_m, accuracy_m = np.hstack([(draw.error_m, draw.accuracy_m) for draw in draws])
            rate_cells = (
                f"{correct_count / pair_count:.1%}",
                f"{incorrect_count / (correct_count + incorrect_count):.1%}",
            )
            error_cells = f"{np.median(error_m):.1f} m", f"{np.mean(error_m <= accuracy_m):.0%}"
            table.add_row(name, "yes" if use_features else "no", str(pair_count), *rate_cells, *error_cells)
    show(table)


if __name__ == "__main__":
    main()
