"""Assignment of geographic positions to the train, val and test splits.

The split depends only on the position, so it is the same in every photo, survey and export. A model trained
on an earlier export has therefore never seen the area of a later export's test split.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from enum import StrEnum

CELL_M = 250
_CELL_DEGREES = CELL_M / 111_320
_VAL_FRACTION = 0.15
_TEST_FRACTION = 0.15


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


def get_split_for_position(lon: float, lat: float) -> Split:
    """Return the split of the `CELL_M` grid cell that contains (`lon`, `lat`)."""
    row = math.floor(lat / _CELL_DEGREES)
    column = math.floor(lon * math.cos(math.radians((row + 0.5) * _CELL_DEGREES)) / _CELL_DEGREES)
    return get_split_for_key(f"{row} {column}")


def get_split_for_unlocated(sha256: str, imported_split: str | None) -> Split:
    """Return the split of an image with no position: `imported_split` if set, else that of `sha256`."""
    return Split(imported_split) if imported_split else get_split_for_key(sha256)


def get_split_for_key(key: str) -> Split:
    """Return the split of a stable `key`, such as the checksum of an image with no position."""
    hash_fraction = int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) / 2**32
    if hash_fraction < _TEST_FRACTION:
        return Split.TEST
    return Split.VAL if hash_fraction < _TEST_FRACTION + _VAL_FRACTION else Split.TRAIN


def build_image_sets(
    stems: Mapping[Split, Sequence[str]], tree_counts: Mapping[Split, int]
) -> dict[str, list[str]]:
    """Return the VOC image sets, given each split's tile `stems` and confirmed `tree_counts`.

    A small survey can lie entirely in held-out cells. Its largest split is then moved to train as a whole, so
    that train is not empty and no area is in two splits.
    """
    sets = {split.value: list(stems.get(split, ())) for split in Split}
    largest = max(Split, key=lambda split: (tree_counts.get(split, 0), len(sets[split])))
    lacks_trees = not tree_counts.get(Split.TRAIN) and any(tree_counts.values())
    if largest is not Split.TRAIN and (lacks_trees or not sets[Split.TRAIN]):
        sets[Split.TRAIN] += sets[largest]
        sets[largest] = []
    return {**sets, "trainval": sets[Split.TRAIN] + sets[Split.VAL]}
