"""Batching of id lists to stay under the SQL parameter limit."""

from collections.abc import Iterable, Iterator
from itertools import batched

# SQLite and PostgreSQL both cap a statement's parameters, at 32,766 and 65,535.
BATCH_SIZE = 5000


def iter_id_batches(ids: Iterable[int]) -> Iterator[list[int]]:
    """Yield the distinct `ids` in ascending order, in lists of at most `BATCH_SIZE`."""
    return map(list, batched(sorted(set(ids)), BATCH_SIZE, strict=False))
