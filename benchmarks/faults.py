"""Process one flight twice, without faults and with a seeded series of injected faults, and compare the
results.

python -m benchmarks.faults [--set-up embedded|scaled] [--images 300] [--rounds 3] [--seed 1]
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from testing.deployment import Deployment
from testing.scenarios.faults import run_with_faults, run_without_faults
from testing.traffic import write_flight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set-up", choices=["embedded", "scaled"], action="append")
    parser.add_argument("--images", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3, help="how often each kind of fault is injected")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    has_failed = False
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        photos = write_flight(directory / "photos", options.images, options.seed)
        with Deployment(directory / "quiet") as baseline_deployment:
            expected = run_without_faults(baseline_deployment, photos)
        print(f"quiet: {len(photos)} images, {expected.total()} detections", flush=True)
        for name in options.set_up or ["embedded", "scaled"]:
            result = run_with_faults(
                directory / name, name == "scaled", photos, expected, options.rounds, options.seed
            )
            print(f"{name}: {dict(result.fault_counts)}, {result.interrupted_task_count} tasks interrupted")
            print(f"  {result.detection_count} detections, {result.verdict_count} acknowledged verdicts")
            print(
                "  " + "\n  ".join(result.problems or ["nothing lost, duplicated or unfinished"]), flush=True
            )
            has_failed |= bool(result.problems)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
