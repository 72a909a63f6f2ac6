"""Dataset splits that retraining uses for imported images without a georeference.

Tiles overlap and Roboflow adds augmented copies, so only the dataset's own splits avoid leakage.
"""

import zlib

from wiltwatch_app.labels.splits import Split
from wiltwatch_models.datasets.label_set import LabelSet


def read_dataset_splits(labels: LabelSet) -> dict[str, Split]:
    """Return the split of each entry by name, or an empty dict if the dataset has no held-out split."""
    # An image that is in train as well as in another split is not held out.
    splits = {name: split for split in reversed(Split) for name in labels.splits.list_names(split)}
    used_splits = set(splits.values())
    if used_splits <= {Split.TRAIN}:
        return {}
    if Split.TEST not in used_splits:
        # Models are compared on the test split only, and most YOLO datasets have none.
        validation_names = [name for name, split in splits.items() if split is Split.VAL]
        splits |= {name: Split.TEST for name in validation_names if zlib.crc32(name.encode()) % 2}
    return splits
