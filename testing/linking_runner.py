"""Links georeferenced images and their boxes in a temporary database, with the worker's code."""

import logging
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import select

from testing.image_rows import add_image
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.images import Detection, Image
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.schema import migrate_database
from wiltwatch_app.db.trees import Tree, View
from wiltwatch_app.geo.placement import Placement
from wiltwatch_app.imagery.tie_point_store import FeatureRegion, load_features
from wiltwatch_app.photogrammetry.scene import Floats, Indices
from wiltwatch_app.tiles.derived_files import build_feature_region
from wiltwatch_app.trees.linking import link_survey
from wiltwatch_models.core.source import Pixels, Source, Window, resample_image


@dataclass(frozen=True)
class LinkResult:
    """The tree id, position and accuracy for each box, in input order, and the CPU times."""

    tree_ids: Indices
    lonlat: Floats
    accuracy_m: Floats
    solve_s: float
    save_s: float


class ScaledSource:
    """A `Source` that stands in for a full-size photo, and serves it whole from a smaller copy."""

    def __init__(self, pixels: Pixels, placement: Placement) -> None:
        self.pixels, self.width, self.height = pixels, placement.width, placement.height

    def read(self, window: Window, size: tuple[int, int]) -> Pixels:
        return resample_image(self.pixels, size)


@contextmanager
def create_temporary_context(database_url: str | None = None) -> Iterator[AppContext]:
    # Most simulated photos have no pixels, and each would log a warning.
    logging.getLogger("wiltwatch_app.imagery.tie_point_store").setLevel(logging.ERROR)
    with TemporaryDirectory() as directory:
        context = AppContext(Settings(data_dir=Path(directory), database_url=database_url, broker_url=None))
        migrate_database(context.database)
        yield context
        context.database.engine.dispose()


def link_images(context: AppContext, images: Iterable[tuple[Placement, Floats, Pixels | None]]) -> LinkResult:
    """Link `images`: tuples of a placement, (N, 4) boxes, and pixels for feature matching or None."""
    with context.database.open_transaction() as db:
        db.add(survey := Survey(name=uuid.uuid4().hex))
        db.flush()
        for placement, boxes, pixels in images:
            image = add_image(db, survey.id, placement, boxes)
            if pixels is not None:
                _cache_features(build_feature_region(context.storage, image), ScaledSource(pixels, placement))

    solve_s, save_s = run_link_tasks(context, survey.id)
    with context.database.open_read_session() as db:
        rows = db.execute(
            select(Tree.id, Tree.lon, Tree.lat, Tree.accuracy_m)
            .select_from(Detection)
            .join(View, View.detection_id == Detection.id)
            .join(Tree, Tree.id == View.tree_id)
            .join(Image, Image.id == View.image_id)
            .where(Image.survey_id == survey.id)
            .order_by(Detection.id)
        ).all()
    table = np.array(rows, np.float64)
    return LinkResult(table[:, 0].astype(np.intp), table[:, 1:3], table[:, 3], solve_s, save_s)


def _cache_features(region: FeatureRegion, source: Source) -> None:
    load_features(replace(region, open_source=lambda: nullcontext(source)))


def run_link_tasks(context: AppContext, survey_id: int) -> tuple[float, float]:
    """Link until no image of the survey requests it. Return the CPU seconds spent solving and saving."""
    solve_s = save_s = 0.0
    request_query = (
        select(Image.id).where(Image.survey_id == survey_id, Image.link_request_count > 0).limit(1)
    )
    while True:
        start_s = time.process_time()
        save_links = link_survey(context, survey_id)
        solved_s = time.process_time()
        with context.database.open_transaction() as db:
            save_links(db)
            has_requests = db.scalar(request_query) is not None
        solve_s, save_s = solve_s + solved_s - start_s, save_s + time.process_time() - solved_s
        if not has_requests:
            return solve_s, save_s
