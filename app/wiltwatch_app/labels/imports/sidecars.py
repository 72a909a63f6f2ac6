"""World files and position lists among a data set's files, which an import does not apply."""

from wiltwatch_app.imagery.file_names import LIST_SUFFIXES, WORLD_SUFFIXES
from wiltwatch_models.datasets.label_set import LabelSet

# A .txt file in a data set is a label file, a list of classes or a split.
_SIDECAR_SUFFIXES = {*WORLD_SUFFIXES, *LIST_SUFFIXES} - {".txt"}


def count_sidecars(labels: LabelSet) -> int:
    return sum(name.suffix.lower() in _SIDECAR_SUFFIXES for name in labels.files.names)
