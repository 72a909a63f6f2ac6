"""Measure how many trees linking splits or merges on simulated flights: python -m benchmarks.linking"""

import argparse
from dataclasses import replace

import numpy as np
from rich import print as show
from rich.table import Table

from testing.flight_simulation import FlightConditions, simulate_flight
from testing.linking_runner import create_temporary_context
from testing.scenarios.linking import link_flight

NOISY_CONDITIONS = FlightConditions(miss_rate=0.2, false_positives_per_photo=1)
SPARSE_CONDITIONS = replace(NOISY_CONDITIONS, trees_per_ha=2, false_positives_per_photo=0.3)
CASES = {
    "perfect": FlightConditions(),
    "flawed": NOISY_CONDITIONS,
    "dense": replace(NOISY_CONDITIONS, trees_per_ha=100),
    "sparse": SPARSE_CONDITIONS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument("--flights", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["perfect", "flawed"])
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.flights)
    table = Table("Case", "Trees", "Split", "Fused", "Worst flight", "Median error", "Covered")
    for name in options.cases:
        with create_temporary_context() as context:
            results = [
                link_flight(context, simulate_flight(options.photos, seed, CASES[name])) for seed in seeds
            ]
        tree_counts, split_rates, merge_rates = np.array(
            [
                (result.score.tree_count, result.score.split_rate, result.score.merge_rate)
                for result in results
            ]
        ).T
        error_m, accuracy_m = np.hstack([(result.error_m, result.accuracy_m) for result in results])
        table.add_row(
            name,
            f"{tree_counts.sum():.0f}",
            f"{np.average(split_rates, weights=tree_counts):.1%}",
            f"{np.average(merge_rates, weights=tree_counts):.1%}",
            f"{split_rates.max():.1%} / {merge_rates.max():.1%}",
            f"{np.median(error_m):.1f} m",
            f"{np.mean(error_m <= accuracy_m):.0%}",
        )
    show(table)


if __name__ == "__main__":
    main()
