"""Upload one large file over a connection that is repeatedly reset, and check its integrity and peak memory.

python -m benchmarks.upload [--megabytes 2000] [--cuts 10]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from testing.deployment import Deployment
from testing.scenarios.upload import MAX_API_MB, read_peak_memory_mb, upload_with_disconnects


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--cuts", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        idle_mb = read_peak_memory_mb(deployment.server.process.pid)
        result = upload_with_disconnects(deployment, Path(directory), options.megabytes, options.cuts)
        peak_mb = read_peak_memory_mb(deployment.server.process.pid)
    print(
        f"{options.megabytes} MB, cut {result.disconnect_count} times: "
        f"{'intact' if result.is_intact else 'DAMAGED'}, {result.sent_mb:.1f} MB sent in "
        f"{result.seconds:.1f} s. API memory: {idle_mb:.0f} MB before, {peak_mb:.0f} MB at its peak."
    )
    sys.exit(not (result.is_intact and result.disconnect_count == options.cuts and peak_mb < MAX_API_MB))


if __name__ == "__main__":
    main()
