"""Exclusion of imported modules from garbage collection."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Disable the garbage collector during the block, then freeze all live objects.

    Modules are never freed, and traversing them would stall a request for 0.1 s at each full collection.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
