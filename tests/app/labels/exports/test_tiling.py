"""Tile planning, split assignment and tile labelling, without a database."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from wiltwatch_app.labels.exports.crowns import AnnotationClass, Crown, CrownIndex
from wiltwatch_app.labels.exports.rendering import label_tile
from wiltwatch_app.labels.exports.tiling import plan_tiles
from wiltwatch_app.labels.splits import Split, build_image_sets, get_split_for_position
from wiltwatch_models.core.source import Window


def get_train_split(_pixels):
    return {Split.TRAIN}


def get_splits_by_x(pixels):
    return {Split.TRAIN if x <= 2000 else Split.TEST for x in pixels[:, 0]}


def make_confirmed_crown(box, **overrides):
    return Crown(box, AnnotationClass.DISEASED, **{"judged": True} | overrides)


def is_box_in_tile(tile, box):
    return shapely.box(*tile.window).covers(shapely.box(*box))


@st.composite
def draw_image_with_boxes(draw):
    width, height = draw(st.integers(20, 5000)), draw(st.integers(20, 5000))
    boxes = []
    for _ in range(draw(st.integers(1, 12))):
        x0, y0 = draw(st.floats(0, width - 2)), draw(st.floats(0, height - 2))
        x1, y1 = x0 + draw(st.floats(2, 1500)), y0 + draw(st.floats(2, 1500))
        boxes.append((x0, y0, min(x1, width), min(y1, height)))
    return (width, height), boxes


@settings(max_examples=80, derandomize=True, deadline=None)
@given(draw_image_with_boxes())
def test_plan_tiles_contains_each_reviewed_crown_in_tile_of_at_most_1000_px(image):
    size, boxes = image
    tiles = plan_tiles(size, CrownIndex([make_confirmed_crown(box) for box in boxes]), [], get_train_split)
    assert all(any(is_box_in_tile(tile, box) for tile in tiles) for box in boxes)
    assert all(any(is_box_in_tile(tile, box) for box in boxes) for tile in tiles)
    assert all(max(tile.size) <= 1000 for tile in tiles)
    assert all(shapely.box(0, 0, *size).covers(shapely.box(*tile.window)) for tile in tiles)


def test_plan_tiles_groups_nearby_crowns_and_skips_unreviewed_crowns():
    crowns = [make_confirmed_crown((1500, 1500, 1550, 1550)), make_confirmed_crown((2300, 2300, 2350, 2350))]
    crowns += [
        make_confirmed_crown((4000, 100, 4050, 150), judged=False),
        Crown((100, 4000, 150, 4050), AnnotationClass.UNDECIDED),
    ]
    assert len(plan_tiles((5000, 5000), CrownIndex(crowns), [], get_train_split)) == 1


def test_plan_tiles_covers_duplicate_checked_areas_once():
    area = Window(100, 200, 2600, 1250)
    tiles = plan_tiles(
        (5000, 5000), CrownIndex([]), [area, area, Window(150, 250, 300, 300)], get_train_split
    )
    assert shapely.union_all([shapely.box(*tile.window) for tile in tiles]).equals(shapely.box(*area))
    assert sum(tile.window.width * tile.window.height for tile in tiles) == 2500 * 1050


def test_plan_tiles_does_not_overlap_tiles_of_different_splits():
    crowns = [
        make_confirmed_crown((x, y, x + 40, y + 40), split=Split.TRAIN if x < 2000 else Split.TEST)
        for x in (1300, 1700, 1900, 2060, 2400)
        for y in (500, 900)
    ]
    tiles = plan_tiles((4000, 3000), CrownIndex(crowns), [Window(1500, 2000, 2450, 2900)], get_splits_by_x)
    assert {tile.split for tile in tiles} == {Split.TRAIN, Split.TEST}
    for a, b in combinations(tiles, 2):
        assert a.split == b.split or shapely.box(*a.window).intersection(shapely.box(*b.window)).area == 0


def test_get_split_for_position_has_70_15_15_distribution():
    positions = np.random.default_rng(0).uniform((120, 36), (121, 37), (3000, 2))
    counts = Counter(get_split_for_position(lon, lat) for lon, lat in positions)
    assert [counts[split] / 3000 for split in Split] == pytest.approx([0.7, 0.15, 0.15], abs=0.03)


def test_build_image_sets_moves_held_out_split_only_if_train_has_no_trees():
    stems = {Split.TRAIN: ["a"], Split.VAL: ["b"], Split.TEST: ["c", "d"]}
    assert build_image_sets(stems, {Split.TRAIN: 1, Split.TEST: 9})["train"] == ["a"]
    assert build_image_sets(stems, {Split.TEST: 9}) == {
        "train": ["a", "c", "d"],
        "val": ["b"],
        "test": [],
        "trainval": ["a", "c", "d", "b"],
    }
    assert build_image_sets({Split.VAL: ["b"]}, {})["train"] == ["b"]


def make_labelled_tile(*crowns):
    return label_tile(np.full((100, 100, 3), 200, np.uint8), Window(1000, 1000, 1100, 1100), crowns)


def test_label_tile_masks_out_undecided_crown_except_over_confirmed_crown():
    tree = make_confirmed_crown((1010, 1010, 1040, 1040), mask=shapely.box(1015, 1015, 1035, 1035))
    tile = make_labelled_tile(tree, Crown((1030, 1030, 1060, 1060), AnnotationClass.UNDECIDED))
    assert (tile.pixels[10:40, 10:40] == 200).all()
    assert (tile.pixels[40:60, 30:60] == 0).all()
    assert (tile.mask[35:60, 30:60] == 255).all()
    assert (tile.mask[15:35, 15:35] == 1).all()
    assert (tile.mask == 1).sum() == 400
    assert [(voc_object.label, tuple(voc_object.box)) for voc_object in tile.annotation.objects] == [
        ("diseased", (10, 10, 40, 40))
    ]


def test_label_tile_marks_maskless_crown_void_and_rejected_crown_background():
    tile = make_labelled_tile(
        make_confirmed_crown((1010, 1010, 1040, 1040)),
        Crown((1060, 1060, 1080, 1080), AnnotationClass.LOOKALIKE),
    )
    assert (tile.mask[10:40, 10:40] == 255).all()
    assert np.count_nonzero(tile.mask) == 900
    assert (tile.pixels == 200).all()
    assert [voc_object.label for voc_object in tile.annotation.objects] == ["diseased", "lookalike"]


def test_label_tile_labels_truncated_confirmed_crown():
    tile = make_labelled_tile(
        make_confirmed_crown((1090, 1020, 1130, 1060), mask=shapely.box(1090, 1020, 1130, 1060))
    )
    (tree,) = tile.annotation.objects
    assert (tuple(tree.box), tree.difficult) == ((90, 20, 100, 60), True)
    assert (tile.mask[20:60, 90:] == 1).all()
