"""Loaded by schemathesis, which does not know the media type of a tus upload."""

import schemathesis

schemathesis.serializer.alias("application/offset+octet-stream", "application/octet-stream")
