"""How the cost of registering and linking a photo depends on the size of its survey.

python -m benchmarks.linking_scalability [PHOTOS...]
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from rich import print as show
from rich.table import Table
from sqlalchemy import select

from benchmarks.linking import NOISY_CONDITIONS
from testing.flight_simulation import Flight, simulate_flight
from testing.flight_tie_points import SimulatedTiePoints
from testing.linking_runner import create_temporary_context, run_link_tasks
from testing.scenarios.linking import link_flight
from wiltwatch_app.context import AppContext
from wiltwatch_app.db.images import Image
from wiltwatch_app.geo.camera_fix import CameraFix
from wiltwatch_app.geo.camera_prior import CameraPrior
from wiltwatch_app.imagery.registration import measure_placement
from wiltwatch_app.pipeline.registration import load_block, save_camera_priors
from wiltwatch_app.trees.link_scope import select_link_scope
from wiltwatch_app.trees.linking import link_survey
from wiltwatch_app.trees.scheduling import request_linking

REGISTERED_SAMPLE_SIZE = 30
ADDED_FLIGHT_SIZE = 100


def measure_peak_mb(function: Callable[[], object]) -> float:
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def measure_registration(context: AppContext, flight: Flight, images: Sequence[Image]) -> dict[str, str]:
    """Register a random sample of the stored `images`, with tie points computed from the true poses."""
    priors: dict[int, CameraPrior | None] = {}
    for image, photo in zip(images, flight.photos, strict=True):
        camera = photo.placement
        fix = CameraFix(height_m=camera.height_m, attitude=camera.attitude)
        priors[image.id] = CameraPrior(
            width=camera.width,
            height=camera.height,
            lonlat=(camera.lon, camera.lat),
            fix=fix,
            lens=camera.lens,
            taken_at=None,
        )
    with context.database.open_transaction() as db:
        save_camera_priors(db, db.scalars(select(Image)).all(), priors, job_id=None)
    load_ties = SimulatedTiePoints(
        flight, {image.sha256: photo for image, photo in zip(images, flight.photos, strict=True)}
    )

    def register_image(index: int) -> bool:
        with context.database.open_read_session() as db:
            block = load_block(db, context.storage, db.get_one(Image, images[index].id))
        return measure_placement(block.photo, block.members, load_ties) is not None

    *sample, traced_index = (
        np.random.default_rng(0).choice(len(images), REGISTERED_SAMPLE_SIZE + 1, replace=False).tolist()
    )
    start_s = time.process_time()
    measured_count = sum(map(register_image, sample))
    return {
        "Registration: CPU a photo": f"{(time.process_time() - start_s) / len(sample) * 1000:.0f} ms",
        "Registration: peak memory": f"{measure_peak_mb(partial(register_image, traced_index)):.0f} MB",
        "Registration: measured": f"{measured_count} of {len(sample)}",
    }


def measure_relinking(context: AppContext, flight: Flight, images: Sequence[Image]) -> dict[str, str]:
    """Link the photos of one corner of the survey again, as when a flight is added there."""
    survey_id = images[0].survey_id
    corner = np.argsort([photo.true_position[:2].max() for photo in flight.photos])[:ADDED_FLIGHT_SIZE]
    with context.database.open_transaction() as db:
        request_linking(db, survey_id, [images[index].id for index in corner.tolist()])
        solved_count = len(select_link_scope(db, survey_id).solved_ids)
    cpu_s = sum(run_link_tasks(context, survey_id))
    with context.database.open_transaction() as db:
        request_linking(db, survey_id)
    peak_mb = measure_peak_mb(partial(link_survey, context, survey_id))
    return {
        f"Linking {ADDED_FLIGHT_SIZE} more: photos read": str(solved_count),
        f"Linking {ADDED_FLIGHT_SIZE} more: CPU": f"{cpu_s:.1f} s",
        "Linking all: peak memory of the first task": f"{peak_mb:.0f} MB",
    }


def measure_survey(photo_count: int) -> dict[str, str]:
    flight = simulate_flight(photo_count, 100, NOISY_CONDITIONS)
    with create_temporary_context() as context:
        result = link_flight(context, flight)
        with context.database.open_read_session() as db:
            images = db.scalars(select(Image).order_by(Image.id)).all()
        cpu_s = result.link_result.solve_s + result.link_result.save_s
        return {
            "Linking all: CPU a photo": f"{cpu_s / photo_count * 1000:.0f} ms",
            "Linking all: split, fused": f"{result.score.split_rate:.1%}, {result.score.merge_rate:.1%}",
            **measure_relinking(context, flight, images),
            **measure_registration(context, flight, images),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=int, nargs="*", default=[750, 7500])
    photo_counts = parser.parse_args().photos
    columns = [measure_survey(photo_count) for photo_count in photo_counts]
    table = Table("Photos", *map(str, photo_counts))
    for name in sorted(columns[0]):
        table.add_row(name, *(column[name] for column in columns))
    show(table)


if __name__ == "__main__":
    main()
