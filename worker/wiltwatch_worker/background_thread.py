"""The base class of services that run in a background thread until stopped."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager


class BackgroundService(ABC):
    @abstractmethod
    def start_thread(self) -> None: ...

    @abstractmethod
    def stop_thread(self) -> None: ...

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        self.start_thread()
        try:
            yield
        finally:
            self.stop_thread()
