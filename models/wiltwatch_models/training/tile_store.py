"""A data set's training tiles, decoded once into a file and memory-mapped, so that they load on demand."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wiltwatch_models.core.source import Pixels
from wiltwatch_models.core.threads import get_thread_count
from wiltwatch_models.datasets.dataset import Dataset
from wiltwatch_models.training.sample import Instance, TrainingSample
from wiltwatch_models.training.tiles import load_tile


class _TileRecord(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    instances: list[Instance]


class TileStore(Sequence[TrainingSample]):
    """Read-only tiles. A pickled copy holds only the index, so loader processes share the file's pages."""

    def __init__(self, dataset: Dataset, names: Iterable[str], gsd_m: float, path: Path) -> None:
        self._path, self._records = path, list[_TileRecord]()
        thread_count = get_thread_count()
        with path.open("wb") as file, ThreadPoolExecutor(thread_count) as executor:
            for tile in executor.map(
                lambda name: load_tile(dataset.read_example(name), gsd_m), names, buffersize=thread_count
            ):
                self._records.append(_TileRecord(file.tell(), tile.regions.shape, tile.instances))
                # The padding byte keeps the next region map aligned.
                file.writelines([tile.regions.tobytes(), tile.pixels.tobytes(), bytes(tile.pixels.size % 2)])

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> TrainingSample:  # type: ignore[override]
        offset, shape, instances = self._records[index]
        regions = np.ndarray(shape, np.uint16, self._data, offset)
        return TrainingSample(
            np.ndarray((*shape, 3), np.uint8, self._data, offset + regions.nbytes), regions, instances
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path, "_records": self._records}

    def close(self) -> None:
        """Unmap the file, which Windows cannot delete while it is mapped."""
        vars(self).pop("_data", None)

    @cached_property
    def _data(self) -> Pixels:
        return np.memmap(self._path, np.uint8, "r")
