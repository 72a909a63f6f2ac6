"""Registration of local photos without a database, for `wiltwatch detect`."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.geo.camera_prior import CameraPrior
from wiltwatch_app.geo.local_frame import LocalFrame, convert_to_points
from wiltwatch_app.imagery.georeferencing import MetadataOverrides, resolve_camera_prior
from wiltwatch_app.imagery.readers import open_image
from wiltwatch_app.imagery.registration import BlockPhoto, measure_placement
from wiltwatch_app.imagery.tie_point_store import FeatureRegion
from wiltwatch_app.photogrammetry.registration.neighbourhood import select_block
from wiltwatch_app.photogrammetry.scene import MAX_DAYS_APART
from wiltwatch_models.core.source import Window


class BatchRegistration:
    """The photos of a batch. Their headers are read at once, and their features when they are needed."""

    def __init__(self, overrides: Mapping[Path, MetadataOverrides], cache_directory: Path) -> None:
        self._overrides = overrides
        self.regions: dict[Path, FeatureRegion] = {}
        self._photos: dict[Path, BlockPhoto] = {}
        for path in overrides:
            # Detection reports an unreadable file.
            with suppress(InvalidInputError, OSError), open_image(path, path.name) as reader:
                prior = resolve_camera_prior(reader, overrides[path])
                self.regions[path] = FeatureRegion(
                    key=_compute_key(path, prior),
                    window=Window(0, 0, reader.width, reader.height),
                    cache_directory=cache_directory,
                    open_source=partial(open_image, path, path.name),
                )
                if prior:
                    self._photos[path] = BlockPhoto(prior, self.regions[path])
        self._candidates = sorted(set(self._photos.values()), key=lambda photo: photo.region.key)
        self._lonlat = convert_to_points([photo.camera.lonlat for photo in self._candidates])
        self._times_s = np.array([_get_time_s(photo) for photo in self._candidates])

    def measure_overrides(self, path: Path) -> MetadataOverrides:
        """Return the overrides of `path`, with its measurement if its neighbours give one."""
        if (photo := self._photos.get(path)) is None:
            return self._overrides[path]
        max_gap_s = timedelta(days=MAX_DAYS_APART).total_seconds()
        indices = np.flatnonzero(~(np.abs(self._times_s - _get_time_s(photo)) > max_gap_s))
        members, _ = select_block(LocalFrame(*photo.camera.lonlat).convert_to_metres(self._lonlat[indices]))
        block = {photo, *(self._candidates[index] for index in indices[members])}
        return replace(self._overrides[path], measurement=measure_placement(photo, list(block)))


def _get_time_s(photo: BlockPhoto) -> float:
    return photo.camera.taken_at.timestamp() if photo.camera.taken_at else np.nan


def _compute_key(path: Path, prior: CameraPrior | None) -> str:
    """Return a photo's SHA-256, which orders its block as in the service. A mosaic is too large to hash."""
    if prior is None:
        return hashlib.sha256(bytes(path)).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
