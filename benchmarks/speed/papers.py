"""Times the untrained detector and segmenter at the papers' sizes, on a crop."""

import time

import numpy as np

from benchmarks.speed.cases import InputShape
from benchmarks.speed.tiled_forest import GSD_M, TILE_PX
from wiltwatch_models.core.architecture import PRESETS

CROP_PX = 768


def time_paper_networks(clock: str) -> float:
    """Return the seconds for one crop. As published, both networks process every pixel.

    The segmenter runs on tiles of 256 px.
    """
    import torch

    from wiltwatch_models.networks.two_stage import TwoStageNetwork

    network, read_clock = TwoStageNetwork(PRESETS["paper"]).eval(), getattr(time, clock)
    crop = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (CROP_PX, CROP_PX, 4), np.uint8))
    tiles = torch.stack([tile for row in crop.split(TILE_PX) for tile in row.split(TILE_PX, dim=1)])
    with torch.inference_mode():
        network.detector(tiles[:1, ..., :3]), network.segmenter(tiles[:1])
        start_time = read_clock()
        network.detector(crop[None, ..., :3])
        for batch in tiles.split(3):
            network.segmenter(batch)
    return float(read_clock() - start_time)


def extrapolate_duration(crop_seconds: float, shape: InputShape) -> float:
    """Scale `crop_seconds` by ground area, ignoring the cost of resampling to 8 cm and of overlap."""
    return crop_seconds * shape.pixel_count * (shape.gsd_m / GSD_M) ** 2 / CROP_PX**2
