"""Ground-station client: resumable file uploads over an unreliable connection."""

from wiltwatch.client.client import Client
from wiltwatch.client.connection import RefusedError
from wiltwatch.client.progress import Progress
from wiltwatch_app.core.errors import UnavailableError

__all__ = ["Client", "Progress", "RefusedError", "UnavailableError"]
