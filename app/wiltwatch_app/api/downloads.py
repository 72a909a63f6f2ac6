"""File download responses, and OpenAPI declarations for binary bodies."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from fastapi.responses import StreamingResponse

# The OpenAPI request body of a route that receives a file.
FILE_BODY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


def build_download_response(chunks: Iterator[bytes], name: str, media_type: str) -> StreamingResponse:
    safe_name = re.sub(r'[\\/:*?"<>|%]', "_", name)
    ascii_name = re.sub(r"[^ -~]", "_", safe_name)
    disposition = f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(safe_name)}"
    return StreamingResponse(chunks, media_type=media_type, headers={"Content-Disposition": disposition})


def build_stream_route_options(media_type: str) -> dict[str, Any]:
    """Return route decorator arguments that declare a streamed `media_type` response in OpenAPI."""
    return {"response_class": StreamingResponse, "responses": {200: {"content": {media_type: {}}}}}
