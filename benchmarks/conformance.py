"""Fuzz every route of a running server with schemathesis, to find 5xx responses and schema violations.

python -m benchmarks.conformance [--examples 30] [--seed 1]
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from testing.deployment import Deployment, start_scaled_services
from testing.scenarios.conformance import fuzz_api


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=30, help="random requests for each route")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], action="append")
    options = parser.parse_args()
    has_failed = False
    for database in options.database or ["sqlite", "postgresql"]:
        print(database, flush=True)
        with TemporaryDirectory() as temporary_directory, start_scaled_services() as urls:
            directory = Path(temporary_directory)
            url = urls["database_url"] if database == "postgresql" else None
            with Deployment(directory, database_url=url, log_level="error") as deployment:
                reports = fuzz_api(
                    deployment, directory, "examples,coverage,fuzzing", options.examples, options.seed
                )
                print(
                    *reports, deployment.server.log_path.read_text() if reports else "nothing found", sep="\n"
                )
        has_failed |= bool(reports)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
