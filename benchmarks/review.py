"""Measure page latency in Chromium for a survey of 50,000 trees, while a job is running.

python -m benchmarks.review [--trees 50000] [--presses 300]
"""

import argparse
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Browser, Page

from testing.browser import create_browser_context, launch_chromium
from testing.deployment import Deployment, submit_job, wait_for_job
from testing.survey_factory import create_survey_with_trees, write_photo

KEY_PRESSES_PER_SECOND = 3
PAGE_LOAD_COUNT = 5

# `painted` resolves in the task after the first frame for which `isThere` holds.
PAINT_SCRIPT = """
window.painted = (isThere) => new Promise((resolve, reject) => {
  setTimeout(reject, 60000, new Error(`Never painted: ${isThere}`));
  const check = () => isThere() ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(check);
  requestAnimationFrame(check);
});
"""
KEY_PRESS_SCRIPT = """
window.crown = () => document.querySelector("#crown img");
window.presses = [];
addEventListener("keydown", async ({ timeStamp }) => {
  const [before, press] = [crown(), { at: timeStamp, shown: 0 }];
  presses.push(press);
  press.painted = await painted(() => crown() && crown() !== before && crown().complete) - timeStamp;
}, true);
// Event Timing goes on to when the frame is really shown, but leaves out events under 16 ms.
new PerformanceObserver((list) => {
  for (const { name, startTime, duration } of list.getEntries()) {
    const press = name === "keydown" && presses.find(({ at }) => Math.abs(at - startTime) < 1);
    if (press) press.shown = duration;
  }
}).observe({ type: "event", durationThreshold: 16 });
"""
PAGE_LOAD_SCRIPT = """
const all = (selector) => [...document.querySelectorAll(selector)];
const onScreen = (element) => element.getBoundingClientRect().top < innerHeight;
const loaded = (images) => images.length && images.filter(onScreen).every((image) => image.naturalWidth);
const steps = location.pathname.endsWith("/list")
  ? [() => all("#rows tr").length, () => loaded(all("#rows img"))]
  : [() => all("#shown")[0]?.textContent && all(".tree-layer canvas").length,
     () => loaded(all("img.leaflet-tile"))];
window.moments = Promise.all(steps.map(painted));
"""
FRAME_TIME_SCRIPT = """async () => {
  const times = [];
  while (!window.panned) times.push(await new Promise(requestAnimationFrame));
  return times.slice(1).map((time, index) => time - times[index]);
}"""


@contextmanager
def keep_worker_busy(server: Deployment, photo: Path) -> Iterator[None]:
    """Keep the worker running detection, with one more job always queued."""
    station, stop_event = server.create_client("station"), threading.Event()

    def submit_jobs() -> None:
        jobs, data = [], photo.read_bytes()
        while not stop_event.is_set():
            # Trailing bytes change the JPEG's hash, so the server treats it as a new image.
            files = [(f"{index}.jpg", data + os.urandom(8)) for index in range(2)]
            jobs.append(submit_job(station, files, survey="Running", gsd=0.08))
            if len(jobs) > 1 and wait_for_job(station, jobs[-2])["failed_images"]:
                raise RuntimeError("The job in the background failed, so the worker was not kept busy.")

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(submit_jobs)
        try:
            yield
        finally:
            stop_event.set()
        future.result()


@contextmanager
def open_page(browser: Browser, server: Deployment, url: str, init_script: str) -> Iterator[Page]:
    """Open `url` in a new browser context, so that the cache is empty."""
    with create_browser_context(browser, server, "Reviewer", "reviewer") as browser_context:
        browser_context.add_init_script(init_script)
        page = browser_context.new_page()
        page.goto(url)
        yield page


def time_key_presses(page: Page, press_count: int) -> list[float]:
    page.wait_for_selector("#crown img")
    start_time = time.monotonic()
    for press_number in range(1, press_count + 1):
        time.sleep(max(0, start_time + press_number / KEY_PRESSES_PER_SECOND - time.monotonic()))
        page.keyboard.press("cx"[press_number % 2])
    page.get_by_text("All saved").wait_for()
    time.sleep(0.5)
    latencies_ms: list[float] = page.evaluate("presses.map(({ painted, shown }) => Math.max(painted, shown))")
    return latencies_ms


def time_panning(page: Page) -> list[float]:
    page.evaluate("moments")
    page.evaluate(f"void (window.frames_ms = ({FRAME_TIME_SCRIPT})())")
    for _ in range(4):
        page.mouse.move(800, 600)
        page.mouse.down()
        page.mouse.move(500, 400, steps=30)
        page.mouse.move(790, 590, steps=30)
        page.mouse.up()
        page.mouse.wheel(0, -120)
        time.sleep(0.5)
    frame_times_ms: list[float] = page.evaluate("(window.panned = true) && frames_ms")
    return frame_times_ms


def print_percentiles(name: str, times_ms: list[float]) -> None:
    median, p95, maximum = np.percentile(times_ms, [50, 95, 100])
    print(
        f"{name:<36} median {median:5.0f} ms   95% {p95:5.0f} ms   worst {maximum:5.0f} ms   "
        f"n={len(times_ms)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=50_000)
    parser.add_argument("--presses", type=int, default=300)
    options = parser.parse_args()
    with (
        TemporaryDirectory() as directory,
        Deployment(Path(directory)) as server,
        launch_chromium() as browser,
    ):
        write_photo(photo := Path(directory) / "photo.jpg")
        images = create_survey_with_trees(server.context, photo, options.trees, "Benchmark")
        survey_url = f"/surveys/{images[0].survey_id}"
        # Delete the originals, so that a crop that decodes a whole photo fails.
        for image in images:
            server.context.storage.get_original_path(image.sha256).unlink()
        with keep_worker_busy(server, photo):
            for name, first_stage, second_stage in ("list", "rows", "pictures"), ("map", "trees", "imagery"):
                paint_times = []
                for _ in range(PAGE_LOAD_COUNT):
                    with open_page(
                        browser, server, f"/ui{survey_url}/{name}", PAINT_SCRIPT + PAGE_LOAD_SCRIPT
                    ) as page:
                        paint_times.append(page.evaluate("moments"))
                print_percentiles(
                    f"Open the {name}: {first_stage} painted", [stage_times[0] for stage_times in paint_times]
                )
                print_percentiles(
                    f"Open the {name}: {second_stage} too", [stage_times[1] for stage_times in paint_times]
                )
            with open_page(browser, server, f"/ui{survey_url}/map", PAINT_SCRIPT + PAGE_LOAD_SCRIPT) as page:
                print_percentiles("A frame while panning and zooming", time_panning(page))
            with open_page(
                browser, server, f"/ui{survey_url}/review", PAINT_SCRIPT + KEY_PRESS_SCRIPT
            ) as page:
                print_percentiles("Key press to next crown painted", time_key_presses(page, options.presses))
        summary = server.create_client("reviewer").get(f"{survey_url}/summary").json()
        saved_count = summary["trees"] - summary["counts"]["suspected"]
        print(
            f"{saved_count} verdicts saved from {options.presses} presses, among {summary['trees']:,} trees"
        )


if __name__ == "__main__":
    main()
