"""Generates photos to upload, and retries requests as real clients do."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx2

from testing.services import wait_until
from wiltwatch_app.sample.files import write_photo
from wiltwatch_app.sample.forest import draw_forest

PHOTO_PX = 384
STEP_PX = 256


def write_flight(output_directory: Path, photo_count: int, seed: int) -> list[Path]:
    """Write small overlapping photos of one generated forest, with about two wilted crowns in each."""
    column_count = math.ceil(math.sqrt(photo_count))
    side_px = (column_count - 1) * STEP_PX + PHOTO_PX
    forest = draw_forest(side_px, side_px, wilted=photo_count + 2, seed=seed)
    output_directory.mkdir()
    paths = [output_directory / f"DJI_{index:04}.JPG" for index in range(photo_count)]
    for index, path in enumerate(paths):
        row, column = divmod(index, column_count)
        center = (column * STEP_PX + PHOTO_PX / 2, row * STEP_PX + PHOTO_PX / 2)
        write_photo(forest, path, center, (PHOTO_PX, PHOTO_PX))
    return paths


def split_into_batches(paths: Sequence[Path], batch_count: int) -> list[Sequence[Path]]:
    return [
        paths[len(paths) * index // batch_count : len(paths) * (index + 1) // batch_count]
        for index in range(batch_count)
    ]


def request_with_retry(client: httpx2.Client, method: str, url: str, **options: Any) -> Any:
    """Return the response's JSON, retrying on transport errors and 503. Any other error is raised."""

    def try_request() -> httpx2.Response | None:
        try:
            response = client.request(method, url, **options)
        except httpx2.TransportError:
            return None
        return None if response.status_code == 503 else response.raise_for_status()

    return wait_until(try_request, f"a response to {method} {url}").json()
