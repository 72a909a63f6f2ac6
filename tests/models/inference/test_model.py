"""The geometry of tiled inference, with an engine that finds red discs exactly."""

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.core.boxes import suppress_duplicate_boxes
from wiltwatch_models.core.model_card import ModelCard, Provenance
from wiltwatch_models.core.source import ArraySource, Window
from wiltwatch_models.inference.model import Model
from wiltwatch_models.inference.tiling import split_into_blocks, split_into_tiles

CARD = ModelCard(
    version="discs",
    architecture=PRESETS["compact"],
    provenance=Provenance(training_tiles={}, steps=0, seed=0),
)


class DiscEngine:
    threads = 2

    def __init__(self, outlines=True):
        self.outlines = outlines

    def detect_boxes(self, batch):
        scores, boxes = np.zeros((len(batch), 50)), np.zeros((len(batch), 50, 4))
        for n, tile in enumerate(batch):
            _, _, stats, _ = cv2.connectedComponentsWithStats((tile[..., 0] > 127).astype(np.uint8))
            for i, (x, y, width, height, _) in enumerate(stats[1:]):
                scores[n, i], boxes[n, i] = 0.9, (x, y, x + width, y + height)
        return scores, boxes

    def segment_crops(self, crops):
        masks = crops[..., 0] - (127.5 if self.outlines else 256.0)
        return masks, np.full(len(crops), -10.0)


def make_disc_image(width, height, centres, radius):
    pixels = np.zeros((height, width, 3), np.uint8)
    for centre in centres:
        cv2.circle(pixels, centre, radius, (255, 0, 0), -1)
    return ArraySource(pixels)


@pytest.mark.parametrize("offset", [(0, 0), (-1, 1), (40, -70), (-95, -95)])
def test_detect_returns_one_box_at_tile_corner(offset):
    corner = split_into_tiles(Window(0, 0, 2560, 2560), 2560, 2560, 0.08, CARD)[0].core[2:]
    assert corner == (1280, 1280)
    x, y = np.add(corner, offset).tolist()
    (detection,) = Model(CARD, DiscEngine()).detect(make_disc_image(2560, 2560, [(x, y)], 93), 0.08)
    assert detection.box == pytest.approx((x - 93, y - 93, x + 94, y + 94), abs=2)


@pytest.mark.parametrize("gsd_m", [0.03, 0.08, 0.2])
def test_detect_returns_box_and_mask_in_image_coordinates(gsd_m):
    radius = round(3 / gsd_m)
    (detection,) = Model(CARD, DiscEngine()).detect(make_disc_image(901, 707, [(500, 300)], radius), gsd_m)
    disc = shapely.Point(500.5, 300.5).buffer(radius)
    assert detection.box == pytest.approx(disc.bounds, abs=0.2 / gsd_m)
    assert detection.mask.is_valid
    assert detection.mask.intersection(disc).area / detection.mask.union(disc).area > 0.93
    assert detection.mask.centroid.distance(disc.centroid) < 0.06 / gsd_m


def test_detect_separates_adjacent_crowns_across_tile_boundary():
    detections = Model(CARD, DiscEngine()).detect(
        make_disc_image(2560, 400, [(1247, 200), (1313, 200)], 30), 0.08
    )
    left, right = sorted(detections, key=lambda detection: detection.box)
    assert left.mask.contains(shapely.Point(1247, 200))
    assert right.mask.contains(shapely.Point(1313, 200))
    assert not left.mask.intersects(right.mask)


def test_detect_by_block_matches_full_image():
    block_windows = split_into_blocks(9600, 300, 0.08, CARD)
    source = make_disc_image(9600, 300, [(100, 100), (block_windows[0].x1, 150), (9500, 200)], 40)
    model = Model(CARD, DiscEngine())
    detections = [detection for block in block_windows for detection in model.detect(source, 0.08, block)]
    kept_boxes = [
        detections[i].box
        for i in suppress_duplicate_boxes([d.box for d in detections], [d.score for d in detections])
    ]
    assert len(detections) == 4
    assert kept_boxes == [detection.box for detection in model.detect(source, 0.08)]


def test_detect_keeps_detection_with_empty_mask():
    (detection,) = Model(CARD, DiscEngine(outlines=False)).detect(
        make_disc_image(300, 300, [(150, 150)], 30), 0.08
    )
    assert detection.mask is None


def test_detect_min_score_overrides_threshold():
    assert (
        Model(CARD, DiscEngine()).detect(make_disc_image(300, 300, [(150, 150)], 30), 0.08, min_score=0.95)
        == []
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (33, 31)])
def test_detect_returns_nothing_for_tiny_image(starter_model, size):
    assert starter_model.detect(make_disc_image(*size, [], 0), 0.03) == []


@pytest.mark.parametrize("radius", [20, 400])
def test_segment_box_returns_crown_outline(radius):
    box = (495 - radius, 495 - radius, 505 + radius, 505 + radius)
    outline = Model(CARD, DiscEngine()).segment_box(
        make_disc_image(1000, 1000, [(500, 500)], radius), 0.08, box
    )
    assert outline.area == pytest.approx(np.pi * radius**2, rel=0.08)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 30000), st.integers(1, 30000), st.floats(0.005, 0.3))
def test_split_into_tiles_cores_partition_image(width, height, gsd_m):
    cores = [
        shapely.box(*tile.core)
        for block in split_into_blocks(width, height, gsd_m, CARD)
        for tile in split_into_tiles(block, width, height, gsd_m, CARD)
    ]
    assert sum(core.area for core in cores) == width * height
    assert shapely.union_all(cores).equals(shapely.box(0, 0, width, height))


class FixedBoxEngine(DiscEngine):
    def __init__(self, *boxes):
        super().__init__()
        self.boxes = np.array(boxes, float) / CARD.architecture.reduction

    def detect_boxes(self, batch):
        return np.full((1, len(self.boxes)), 0.9), self.boxes[None]


def test_detect_scores_box_with_more_support_higher():
    single_box, repeated_box = (20, 20, 60, 60), (120, 120, 160, 160)
    model = Model(CARD, FixedBoxEngine(single_box, repeated_box, repeated_box, repeated_box))
    first, second = model.detect(make_disc_image(192, 192, [], 1), 0.08, min_score=0)
    assert (first.box, second.box) == (repeated_box, single_box)
    assert first.score > second.score


def test_detect_uses_outline_bounds_only_for_truncated_box():
    edge_box, interior_box = (80, 180, 120, 192), (80, 50, 120, 62)
    model = Model(CARD, FixedBoxEngine(edge_box, interior_box))
    interior_detection, edge_detection = sorted(
        model.detect(make_disc_image(192, 192, [(100, 200), (100, 70)], 13), 0.08), key=lambda d: d.box[1]
    )
    assert interior_detection.box == interior_box
    assert edge_detection.box == pytest.approx((91, 187, 110, 192), abs=1.5)
