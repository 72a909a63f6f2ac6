"""Middleware that logs and counts each request. Query strings, headers and bodies are never recorded."""

import logging
import time
from http import HTTPMethod

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wiltwatch_app.api.authentication import SAFE_METHODS, get_client_address
from wiltwatch_app.metrics import Metrics

log = logging.getLogger(__name__)

MAX_PATH_LENGTH = 200


class RequestLogMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app = app
        self.metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started_at, status, path = time.perf_counter(), 500, scope["path"][:MAX_PATH_LENGTH]

        async def send_and_capture_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        try:
            return await self.app(scope, receive, send_and_capture_status)
        finally:
            self._log_request(Request(scope), path, status, time.perf_counter() - started_at)

    def _log_request(self, request: Request, path: str, status: int, duration_s: float) -> None:
        # Label values come from fixed sets; otherwise any client could exhaust memory by creating time
        # series.
        method = request.method if request.method in HTTPMethod.__members__ else "OTHER"
        route = getattr(request.scope.get("route"), "path", "other")
        self.metrics.record_request(method, route, status, duration_s)

        account = getattr(request.state, "account", None)
        fields = {
            "method": method,
            "path": path,
            "status": status,
            "duration_ms": round(duration_s * 1000, 1),
            "account": account and account.name,
            "client": get_client_address(request),
        }
        log.log(_get_log_level(method, status), "%s %r %s", method, path, status, extra=fields)


def _get_log_level(method: str, status: int) -> int:
    if status >= 500:
        return logging.ERROR
    # The map makes hundreds of reads a minute, and a station probes for uploads that may not exist.
    is_routine_read = method in SAFE_METHODS and (status < 400 or status == 404)
    return logging.DEBUG if is_routine_read else logging.INFO
