"""Image features and their matches, cached on disk for registration and linking.

Both depend only on pixels, so each image is decoded once and each pair is matched once.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from wiltwatch_app.core.errors import WiltwatchError
from wiltwatch_app.photogrammetry.features import NO_FEATURES, Features, find_features, match_features
from wiltwatch_app.photogrammetry.scene import Floats
from wiltwatch_models.core.atomic_write import write_atomically
from wiltwatch_models.core.source import Source, Window

log = logging.getLogger(__name__)

# At a higher resolution the strongest features are leaves, which differ between viewpoints.
PHOTO_FEATURE_PX = 640
MOSAIC_FEATURE_PX = 1024
_MEMORY_CACHE_SIZE = 64


@dataclass(frozen=True)
class FeatureRegion:
    """A whole photo, or one window of a mosaic."""

    key: str
    """Identifies the image's pixels. It orders the two images of a pair, and is part of cache file names."""
    window: Window
    cache_directory: Path
    open_source: Callable[[], AbstractContextManager[Source]] = field(compare=False)
    max_side_px: int = PHOTO_FEATURE_PX

    @property
    def name(self) -> str:
        return "-".join(map(str, (self.key[:16], *self.window, self.max_side_px)))

    @property
    def scaled_size(self) -> tuple[int, int]:
        scale = min(1, self.max_side_px / max(self.window.width, self.window.height))
        return max(1, round(self.window.width * scale)), max(1, round(self.window.height * scale))


def load_tie_pixels(a: FeatureRegion, b: FeatureRegion) -> Floats:
    """Return (N, 4) tie points: x and y in the image of `a`, then in the image of `b`.

    The result is empty if either image cannot be read. That image's own task reports the cause.
    """
    if a.name > b.name:
        return load_tie_pixels(b, a)[:, [2, 3, 0, 1]]
    path = a.cache_directory / f"{a.name}-{b.name}.npy"
    if path.exists():
        return np.asarray(np.load(path), np.float64)
    try:
        pixels_a, pixels_b = match_features(load_features(a), load_features(b))
    except (FileNotFoundError, WiltwatchError) as error:
        log.warning("No tie points for an unreadable image: %s", error)
        return np.empty((0, 4))
    pixels = np.hstack([_convert_to_image_pixels(pixels_a, a), _convert_to_image_pixels(pixels_b, b)])
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, pixels.astype(np.float32))
    return pixels.astype(np.float32).astype(np.float64)


@lru_cache(_MEMORY_CACHE_SIZE)
def load_features(region: FeatureRegion) -> Features:
    path = region.cache_directory / f"{region.name}.npz"
    if path.exists():
        with np.load(path) as arrays:
            return Features(**arrays)
    with region.open_source() as source:
        pixels = source.read(region.window, region.scaled_size)
    features = NO_FEATURES if pixels is None else find_features(pixels)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, pixels=features.pixels, descriptors=features.descriptors)
    return features


def _convert_to_image_pixels(pixels: Floats, region: FeatureRegion) -> Floats:
    window = region.window
    return np.asarray(
        pixels * np.divide((window.width, window.height), region.scaled_size) + (window.x0, window.y0)
    )
