"""Streaming zip writer."""

import stat
from collections.abc import Iterable, Iterator
from datetime import datetime

import stream_zip as zip_writer


def stream_zip(members: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """Yield the bytes of a zip of (name, content) `members`, holding one member in memory at a time."""
    modified_at, mode = datetime.now().astimezone(), stat.S_IFREG | 0o644
    yield from zip_writer.stream_zip(
        (
            name,
            modified_at,
            mode,
            zip_writer.ZIP_AUTO(len(content), 0 if name.endswith(".jpg") else 1),
            [content],
        )
        for name, content in members
    )
