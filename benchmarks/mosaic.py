"""Measure time and memory for a large mosaic and one of a tenth the size: python -m benchmarks.mosaic

Each is sent to a new server with default settings. Memory is read from /proc, so this needs Linux.
"""

import argparse
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from sqlalchemy import func, select

from testing.deployment import Deployment, submit_job, wait_for_job
from testing.services import wait_until
from wiltwatch_app.db.images import Detection
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.sample.files import CRS, build_forest_placement, write_mosaic
from wiltwatch_app.sample.forest import Forest, draw_forest

PATTERN_PX = 2048
GSD_M = 0.05


@dataclass(frozen=True)
class MosaicResult:
    pixel_count: int
    seconds: float
    cpu_seconds: float
    pyramid_seconds: float
    peak_mb: float
    detection_count: int


def write_repeated_mosaic(forest: Forest, path: Path, side_px: int, *, striped: bool) -> None:
    """Write a square JPEG-compressed BigTIFF, as photogrammetry software does, by repeating `forest`."""
    layout = {"blockysize": 16} if striped else {"tiled": True, "blockxsize": 512, "blockysize": 512}
    strip = np.tile(forest.pixels.transpose(2, 0, 1), (1, 1, math.ceil(side_px / PATTERN_PX)))[..., :side_px]
    with (
        rasterio.Env(GDAL_CACHEMAX=256 * 2**20),
        rasterio.open(
            path,
            "w",
            driver="GTiff",
            width=side_px,
            height=side_px,
            count=3,
            dtype="uint8",
            crs=CRS,
            transform=rasterio.Affine(*build_forest_placement(forest).transform),
            compress="jpeg",
            photometric="ycbcr",
            jpeg_quality=85,
            bigtiff="yes",
            num_threads="all_cpus",
            **layout,
        ) as mosaic,
    ):
        for top in range(0, side_px, PATTERN_PX):
            row_count = min(PATTERN_PX, side_px - top)
            mosaic.write(strip[:, :row_count], window=((top, top + row_count), (0, side_px)))


def read_resource_usage(session_id: int) -> tuple[float, float]:
    """Return the total CPU seconds and the largest peak RSS in MB of the processes in `session_id`."""
    ticks, peaks_kb = 0, [0]
    for process_directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (process_directory / "stat").read_text().rpartition(")")[2].split()
            if int(fields[3]) == session_id:
                ticks += int(fields[11]) + int(fields[12])
                peaks_kb += map(
                    int, re.findall(r"VmHWM:\s*(\d+)", (process_directory / "status").read_text())
                )
    return ticks / os.sysconf("SC_CLK_TCK"), max(peaks_kb) * 1024 / 1e6


def count_rows(deployment: Deployment, table: type[Task | Detection]) -> int:
    with deployment.context.database.open_read_session() as db:
        return db.scalars(select(func.count()).select_from(table)).one()


def measure_mosaic(forest: Forest, pixel_count: float, *, striped: bool) -> MosaicResult:
    side_px = math.ceil(math.sqrt(pixel_count))
    with TemporaryDirectory() as temporary_directory, Deployment(Path(temporary_directory)) as deployment:
        path = Path(temporary_directory) / "mosaic.tif"
        write_repeated_mosaic(forest, path, side_px, striped=striped)
        client = deployment.create_client("station")
        # Warm up: start-up and model loading would otherwise lower the ratio between the two sizes.
        write_mosaic(forest, warm_up_path := Path(temporary_directory) / "stand.tif")
        wait_for_job(client, submit_job(client, [warm_up_path], survey="Warm-up"))
        wait_until(lambda: count_rows(deployment, Task) == 0, "the warm-up's pyramid")
        session_id, initial_detection_count = deployment.server.process.pid, count_rows(deployment, Detection)
        start_time, initial_cpu_s = time.perf_counter(), read_resource_usage(session_id)[0]
        with path.open("rb") as file:
            job = client.post("/jobs", files={"files": (path.name, file)}).raise_for_status().json()
        job = wait_for_job(client, job, timeout_s=3600)
        end_time, cpu_s = time.perf_counter(), read_resource_usage(session_id)[0] - initial_cpu_s
        if job["status"] != "done":
            raise SystemExit(job["images"][0]["error"])
        wait_until(lambda: count_rows(deployment, Task) == 0, "the pyramid", 3600)
        pyramid_s, detection_count = (
            time.perf_counter() - end_time,
            count_rows(deployment, Detection) - initial_detection_count,
        )
        return MosaicResult(
            side_px**2,
            end_time - start_time,
            cpu_s,
            pyramid_s,
            read_resource_usage(session_id)[1],
            detection_count,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigapixels", type=float, default=2.0)
    parser.add_argument("--striped", action="store_true", help="store rows, not tiles")
    options = parser.parse_args()
    forest = draw_forest(PATTERN_PX, PATTERN_PX, wilted=4, gsd_m=GSD_M)
    print("gigapixels  POST to done s  CPU s  then pyramid s  peak MB a process  detections  crowns planted")
    results = []
    for size_fraction in (0.1, 1):
        result = measure_mosaic(forest, options.gigapixels * size_fraction * 1e9, striped=options.striped)
        results.append(result)
        expected_crown_count = len(forest.crowns) * result.pixel_count / PATTERN_PX**2
        print(
            f"{result.pixel_count / 1e9:>10.3f}  {result.seconds:>14.1f}  {result.cpu_seconds:>5.1f}  "
            f"{result.pyramid_seconds:>14.1f}  {result.peak_mb:>17.0f}  {result.detection_count:>10}  "
            f"{f'about {expected_crown_count:.0f}':>14}",
            flush=True,
        )
    small_result, full_result = results
    print(
        f"Ten times the pixels took {full_result.seconds / small_result.seconds:.1f} times as long, "
        f"and {full_result.cpu_seconds / small_result.cpu_seconds:.1f} times the CPU."
    )


if __name__ == "__main__":
    main()
