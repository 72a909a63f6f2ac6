"""The number of threads to use for CPU-bound work."""

import os

_MAX_THREADS = 8


def get_thread_count() -> int:
    return min(os.process_cpu_count() or 1, _MAX_THREADS)
