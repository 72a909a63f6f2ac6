"""Uploads one large file through a proxy that drops the connection."""

import filecmp
import random
import re
import time
from dataclasses import dataclass
from pathlib import Path

from testing.deployment import Deployment
from testing.flaky_proxy import DisconnectingProxy
from wiltwatch.client import Client

MB = 1_000_000
MAX_API_MB = 300


@dataclass(frozen=True)
class UploadResult:
    is_intact: bool
    disconnect_count: int
    sent_mb: float
    seconds: float


def upload_with_disconnects(
    deployment: Deployment, directory: Path, megabytes: int, disconnect_count: int
) -> UploadResult:
    rng, path = random.Random(6), directory / "mosaic.tif"
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(rng.randbytes(MB))
    disconnect_offsets = rng.sample(range(MB // 10, megabytes * MB), disconnect_count)
    with (
        DisconnectingProxy(deployment.port, disconnect_offsets) as proxy,
        Client(proxy.url, deployment.create_api_key("station")) as client,
    ):
        start_time = time.perf_counter()
        job = client.submit([path], "Poor link")
        seconds = time.perf_counter() - start_time
    stored_path = deployment.context.storage.get_original_path(job["images"][0]["sha256"])
    is_intact = filecmp.cmp(path, stored_path, shallow=False)
    return UploadResult(
        is_intact, disconnect_count - len(proxy.remaining_offsets), proxy.sent_bytes / MB, seconds
    )


def read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident memory (VmHWM) of process `pid`, in MB."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / MB
