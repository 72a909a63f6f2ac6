"""The tie points between two frames of a scene, as rays. Registration has cached most of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.imagery.tie_point_store import MOSAIC_FEATURE_PX, FeatureRegion, load_tie_pixels
from wiltwatch_app.photogrammetry.scene import Ties
from wiltwatch_app.trees.scene_builder import Scene

TIE_SIGMA_PX = 1.0
MIN_TIE_SIGMA_M = 0.2
MAX_TIES_PER_PAIR = 200


class TiePointFinder:
    def __init__(self, scene: Scene, image_regions: Sequence[FeatureRegion]) -> None:
        """`image_regions` holds the region that covers each of `scene.images`."""
        self.scene, self.image_regions = scene, image_regions

    def __call__(self, frame_a: int, frame_b: int) -> Ties | None:
        pixels = load_tie_pixels(self._get_region(frame_a), self._get_region(frame_b))[:MAX_TIES_PER_PAIR]
        if not len(pixels):
            return None
        rays = [
            self.scene.cast_rays(frame, frame_pixels, self._compute_sigma_m(frame))
            for frame, frame_pixels in ((frame_a, pixels[:, :2]), (frame_b, pixels[:, 2:]))
        ]
        valid_indices = np.flatnonzero(np.isfinite(rays[0].ground + rays[1].ground).all(axis=1))
        return (rays[0][valid_indices], rays[1][valid_indices]) if len(valid_indices) else None

    def _get_region(self, frame: int) -> FeatureRegion:
        part = self.scene.regions[frame]
        region = self.image_regions[part.image]
        if isinstance(self.scene.images[part.image].placement, MapPlacement):
            return replace(region, window=part.window, max_side_px=MOSAIC_FEATURE_PX)
        return region

    def _compute_sigma_m(self, frame: int) -> float:
        pixel_m = np.sqrt(
            self.scene.frames.footprint[frame].area / np.prod(self._get_region(frame).scaled_size)
        )
        return max(MIN_TIE_SIGMA_M, TIE_SIGMA_PX * float(pixel_m))
