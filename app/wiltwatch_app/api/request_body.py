"""Streaming a large request body to disk, within its size limit and the free space."""

from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from wiltwatch_app.api.authentication import get_content_length, set_body_limit
from wiltwatch_app.storage import IncomingFile, StagedFile, Storage

CHUNK_BYTES = 2**20
MAX_BUFFER_S = 1
READ_TIMEOUT_S = 300


async def stream_body(
    request: Request, storage: Storage, max_bytes: int, write_chunk: Callable[[bytes], object]
) -> None:
    """Call `write_chunk` in a worker thread with each non-empty chunk of a body of at most `max_bytes`."""
    set_body_limit(request, max_bytes)
    # An oversized body gets 413 at the first read, whatever the free space.
    if (content_length := get_content_length(request)) <= max_bytes:
        await run_in_threadpool(storage.check_free_space, content_length)
    async for chunk in _iter_body_chunks(request):
        if chunk:
            await run_in_threadpool(write_chunk, chunk)


async def stage_body(
    request: Request, storage: Storage, staging_directory: Path, name: str, max_bytes: int
) -> StagedFile:
    """Write the body to a file in `staging_directory`, without fsync. Errors refer to it as `name`."""
    incoming_file = IncomingFile(storage, staging_directory, name)
    try:
        await stream_body(request, storage, max_bytes, incoming_file.write_chunk)
        return await run_in_threadpool(incoming_file.close)
    finally:
        incoming_file.abort_write()


async def _iter_body_chunks(request: Request) -> AsyncIterator[bytes]:
    """Yield the body in chunks of about `CHUNK_BYTES`, which amortizes the switch to a worker thread.

    No data for `READ_TIMEOUT_S` counts as a disconnect. The buffer is also flushed after `MAX_BUFFER_S` and
    on disconnect, so that a resumable upload makes progress on a slow or unreliable connection.
    """
    stream, buffer, flush_deadline = request.stream(), bytearray(), anyio.current_time() + MAX_BUFFER_S
    while True:
        try:
            with anyio.fail_after(READ_TIMEOUT_S):
                chunk = await anext(stream, None)
        except TimeoutError, ClientDisconnect:
            yield bytes(buffer)
            raise ClientDisconnect from None
        buffer += chunk or b""
        if chunk is None or len(buffer) >= CHUNK_BYTES or anyio.current_time() > flush_deadline:
            yield bytes(buffer)
            buffer, flush_deadline = bytearray(), anyio.current_time() + MAX_BUFFER_S
        if chunk is None:
            return
