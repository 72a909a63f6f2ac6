"""Progress display: a bar on a terminal, and plain lines otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from wiltwatch.client.progress import Progress


class _ProgressBar(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("Looking for files", total=None)
        self._total_bytes = 0

    def expect(self, size_bytes: int) -> None:
        if size_bytes:
            self._total_bytes += size_bytes
            self._display.update(self._task, total=self._total_bytes)

    def advance(self, name: str, size_bytes: int) -> None:
        self._display.update(self._task, description=_sanitize_text(name), advance=size_bytes)

    def say(self, message: str) -> None:
        self._display.console.print(_sanitize_text(message), markup=False, emoji=False, soft_wrap=True)


@contextmanager
def open_terminal_progress() -> Iterator[Progress]:
    console = Console(stderr=True, highlight=False)
    columns = (
        bars.TextColumn("{task.description}", markup=False, table_column=Column(max_width=30, no_wrap=True)),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        yield _ProgressBar(display)


def _sanitize_text(text: str) -> str:
    """Replace unprintable characters with "?", so that a file name cannot inject terminal escapes."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
