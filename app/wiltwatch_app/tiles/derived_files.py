"""Access to a stored image's original and derived files. Derived files can be deleted and regenerated."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ConflictError
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import UNFINISHED_STATUSES
from wiltwatch_app.db.tasks import Task
from wiltwatch_app.imagery.colour_anomalies import find_colour_anomalies
from wiltwatch_app.imagery.photo import PhotoReader
from wiltwatch_app.imagery.raster import RasterReader
from wiltwatch_app.imagery.readers import ImageReader, open_image
from wiltwatch_app.imagery.tie_point_store import FeatureRegion
from wiltwatch_app.storage import Storage
from wiltwatch_app.tasks.queue import SMALL_IMAGE_PIXELS, Priority, enqueue_tasks
from wiltwatch_app.tiles.pyramid import ARCHIVE_PX, Pyramid
from wiltwatch_models.core.atomic_write import write_atomically
from wiltwatch_models.core.messages import Message
from wiltwatch_models.core.source import Pixels, Source, Window

PYRAMID = "pyramid"
SMALL_MOSAIC_PIXELS = 40_000_000

# Striped locks: requests for one photo share one decode, and at most this many photos are decoded
# concurrently.
_BUILD_LOCKS = [threading.Lock() for _ in range(2)]


class NotReadyError(ConflictError):
    """A large window of a mosaic was requested before a worker finished its pyramid."""


def _get_tiled_copy_path(storage: Storage, image: Image) -> Path:
    return storage.get_derived_directory(image.id) / "tiled.tif"


def open_original(storage: Storage, image: Image) -> AbstractContextManager[ImageReader]:
    """Open the unmodified pixels of `image`, from its tiled copy if any, else from the uploaded file."""
    copy_path = _get_tiled_copy_path(storage, image)
    return open_image(
        copy_path if copy_path.exists() else storage.get_original_path(image.sha256), image.name
    )


def ensure_tiled_copy(storage: Storage, image: Image, reader: ImageReader) -> None:
    """Write a tiled copy if needed. Otherwise each block of a wide striped mosaic decodes its full width."""
    copy_path = _get_tiled_copy_path(storage, image)
    if isinstance(reader, RasterReader) and reader.has_slow_window_reads and not copy_path.exists():
        # A worker killed during the copy can leave a temporary file of several gigabytes.
        for stale_path in copy_path.parent.glob(f"{copy_path.name}.*"):
            stale_path.unlink(missing_ok=True)
        with write_atomically(copy_path) as path:
            reader.write_tiled_copy(path)


def require_inspected_image(image: Image) -> None:
    if not image.width:
        raise ConflictError(
            image.error or Message("image_not_read", t"{image.name} has not been read yet. Wait for its job.")
        )


def get_pyramid(storage: Storage, image: Image) -> Pyramid:
    require_inspected_image(image)
    return Pyramid(storage.get_derived_directory(image.id) / "pyramid", image.width, image.height)


def queue_pyramids(db: Session, images: Sequence[Image]) -> None:
    tasks = [
        Task(
            kind=PYRAMID,
            survey_id=image.survey_id,
            image_id=image.id,
            priority=Priority.BACKGROUND.value,
            small=image.width * image.height <= SMALL_IMAGE_PIXELS,
            key=f"{PYRAMID}:{image.id}",
        )
        for image in images
    ]
    enqueue_tasks(db, tasks)


def request_pyramids(context: AppContext, images: Sequence[Image]) -> None:
    """Queue a pyramid task for each of `images` that has none pending. A restored backup has no pyramids."""
    with context.database.open_read_session() as db:
        pending_query = select(Task.image_id).where(
            Task.kind == PYRAMID, Task.status.in_(UNFINISHED_STATUSES)
        )
        pending_image_ids = set(db.scalars(pending_query.where(Task.survey_id == images[0].survey_id)))
    if unqueued_images := [image for image in images if image.id not in pending_image_ids]:
        with context.database.open_transaction() as db:
            queue_pyramids(db, unqueued_images)


@contextmanager
def request_pyramid_on_miss(context: AppContext, image: Image) -> Iterator[None]:
    try:
        yield
    except NotReadyError:
        request_pyramids(context, [image])
        raise


def _can_build_in_one_step(reader: ImageReader) -> bool:
    """Return whether the whole pyramid of `reader` takes about a second to build."""
    return isinstance(reader, PhotoReader) or reader.width * reader.height <= SMALL_MOSAIC_PIXELS


def _write_missing_archives(pyramid: Pyramid, reader: ImageReader) -> None:
    for archive_key in pyramid.iter_missing_archives():
        pyramid.write_archive(archive_key, reader)
        if not _can_build_in_one_step(reader):
            break


def get_colour_anomaly_path(storage: Storage, image: Image) -> Path:
    """Return the path of the `find_colour_anomalies` array. It depends on the GSD, so each run has one."""
    return storage.get_derived_directory(image.id) / f"colour-anomalies-{image.current_run_id}.npy"


def extend_pyramid(storage: Storage, image: Image) -> bool:
    """Write a photo's pyramid, or part of a mosaic's (a few seconds). Return whether it is complete.

    The colour anomalies are computed from the complete pyramid, whose reduced levels are cheap to read.
    """
    pyramid = get_pyramid(storage, image)
    with open_original(storage, image) as reader:
        _write_missing_archives(pyramid, reader)
    anomaly_path = get_colour_anomaly_path(storage, image)
    if pyramid.is_complete and not anomaly_path.exists():
        with write_atomically(anomaly_path) as path, path.open("wb") as file:
            np.save(file, find_colour_anomalies(pyramid, image.effective_gsd_m))
    return pyramid.is_complete


class _SmallWindowSource:
    """A fallback `Source` that serves small windows of a mosaic while its pyramid is being built."""

    def __init__(self, reader: ImageReader) -> None:
        self.reader, self.width, self.height = reader, reader.width, reader.height

    def read(self, window: Window, size: tuple[int, int]) -> Pixels | None:
        if max(window.width, window.height) > ARCHIVE_PX // 2:
            raise NotReadyError(
                "overview_not_ready",
                t"The overview of {self.reader.name} is still being made. Zoom in, or wait.",
            )
        return self.reader.read(window, size)


@contextmanager
def open_view(storage: Storage, image: Image) -> Iterator[Source]:
    """Yield a `Source` for displaying `image`. A photo's missing pyramid is built by the first caller."""
    pyramid = get_pyramid(storage, image)
    if not pyramid.is_complete:
        with open_original(storage, image) as reader:
            if not _can_build_in_one_step(reader):
                yield _SmallWindowSource(reader)
                return
            with _BUILD_LOCKS[image.id % len(_BUILD_LOCKS)]:
                _write_missing_archives(pyramid, reader)
    yield pyramid


def build_feature_region(storage: Storage, image: Image) -> FeatureRegion:
    """Return the region that covers the whole of `image`, with its cache among the derived files."""
    return FeatureRegion(
        key=image.sha256,
        window=Window(0, 0, image.width, image.height),
        cache_directory=storage.get_derived_directory(image.id) / "features",
        open_source=partial(open_original, storage, image),
    )
