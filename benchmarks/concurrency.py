"""Twenty stations and five reviewers at once, in one survey. No request is repeated, and none may fail.

python -m benchmarks.concurrency [--photos-each 10]
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from testing.deployment import Deployment, start_scaled_services
from testing.scenarios.concurrency import STATION_COUNT, run_load_test
from testing.traffic import write_flight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--photos-each", type=int, default=10, help="each photo is submitted as a separate job"
    )
    options = parser.parse_args()
    error_count = 0
    with TemporaryDirectory() as temporary_directory, start_scaled_services() as urls:
        directory = Path(temporary_directory)
        photos = write_flight(directory / "photos", STATION_COUNT * options.photos_each, seed=1)
        deployments = {
            "SQLite": Deployment(directory / "a"),
            "PostgreSQL": Deployment(directory / "b", workers=2, **urls),
        }
        for name, deployment in deployments.items():
            with deployment:
                response_counts = run_load_test(deployment, photos)
            server_error_count = sum(count for (_, status), count in response_counts.items() if status >= 500)
            print(f"{name}: {response_counts.total()} requests, {server_error_count} answered 5xx")
            for (route, status), count in sorted(response_counts.items()):
                print(f"  {count:>6}  {status}  {route}")
            error_count += server_error_count
    sys.exit(error_count > 0)


if __name__ == "__main__":
    main()
