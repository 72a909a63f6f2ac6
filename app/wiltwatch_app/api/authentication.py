"""Middleware that authenticates each request before any of its body is read."""

import hmac
import re
import time
from urllib.parse import parse_qs, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wiltwatch_app.accounts import keys, sessions
from wiltwatch_app.api import error_handlers
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.errors import ForbiddenError, UnauthenticatedError
from wiltwatch_app.db.accounts import Account
from wiltwatch_models.core import messages

SIGN_IN_PATH = "/ui/sign-in"
SETUP_PATH = "/ui/setup"
CERTIFICATE_PATH = "/ui/certificate"
CERTIFICATE_FILE_PATH = "/ui/wiltwatch.crt"

# All other paths require an API key or a session.
PUBLIC_PATHS = (
    "/",
    "/health",
    "/docs",
    "/docs/static/.+",
    "/openapi.json",
    "/ui/static/.+",
    SIGN_IN_PATH,
    SETUP_PATH,
    CERTIFICATE_PATH,
    re.escape(CERTIFICATE_FILE_PATH),
)
_PUBLIC_PATH_PATTERN = re.compile("|".join(PUBLIC_PATHS))

SESSION_COOKIE = "wiltwatch_session"
CSRF_HEADER = "X-CSRF-Token"
CSRF_FIELD = "csrf_token"
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
MAX_BODY_BYTES = 2_000_000
REAUTHENTICATION_INTERVAL_S = 5
# A rejected body up to this size is drained, because some clients lose the response if the connection closes
# early.
MAX_DRAINED_BYTES = 50_000_000


def set_body_limit(request: Request, size_bytes: int) -> None:
    """Set this request's body size limit to `size_bytes`. For routes that read the stream themselves."""
    request.state.max_body_bytes = size_bytes


def get_client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def set_session_cookie(request: Request, response: Response, token: str) -> None:
    response.set_cookie(
        SESSION_COOKIE,
        token,
        max_age=request.app.state.context.settings.session_days * 24 * 3600,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )


class AuthenticationMiddleware:
    """Sets `request.state.account`, and `request.state.csrf_token` for a browser. Both may be None."""

    def __init__(self, app: ASGIApp, context: AppContext) -> None:
        self.app = app
        self.context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, _enforce_body_limit(Request(scope), receive))
        send = _add_response_headers(request, send)
        request.state.account = request.state.csrf_token = None
        set_body_limit(request, MAX_BODY_BYTES)
        try:
            receive = await self._check_access(request)
        except error_handlers.HANDLED_EXCEPTIONS as error:
            return await _build_rejection_response(request, error)(scope, receive, send)
        return await self.app(scope, receive, send)

    async def _check_access(self, request: Request) -> Receive:
        is_unsafe_method = request.method not in SAFE_METHODS
        if _PUBLIC_PATH_PATTERN.fullmatch(request.scope["path"]):
            if is_unsafe_method and _is_cross_site(request):
                raise ForbiddenError("form_cross_site", t"This form was sent from another site.")
            return request.receive
        request.state.account = await run_in_threadpool(self._authenticate_request, request)
        if not is_unsafe_method:
            return request.receive
        receive = await _check_csrf(request) if request.state.csrf_token else request.receive
        return self._reauthenticate_on_receive(request, receive)

    def _reauthenticate_on_receive(self, request: Request, receive: Receive) -> Receive:
        """Check the credentials again while the body arrives, and at its end: an upload can take hours."""
        checked_at = time.monotonic()

        async def receive_with_check() -> Message:
            nonlocal checked_at
            message = await receive()
            is_due = (
                not message.get("more_body") or time.monotonic() - checked_at > REAUTHENTICATION_INTERVAL_S
            )
            if message["type"] == "http.request" and is_due:
                await run_in_threadpool(self._require_unchanged_access, request)
                checked_at = time.monotonic()
            return message

        return receive_with_check

    def _require_unchanged_access(self, request: Request) -> None:
        try:
            if not self._authenticate_request(request).role.has_permissions_of(request.state.account.role):
                raise ForbiddenError("role_changed", t"This account's role was lowered during the request.")
        except error_handlers.HANDLED_EXCEPTIONS as error:
            # FastAPI turns any other error raised while it reads a body into a bare 400.
            raise HTTPException(*error_handlers.get_status_and_message(error)) from None

    def _authenticate_request(self, request: Request) -> Account:
        if header := request.headers.get("authorization"):
            scheme, _, secret = header.partition(" ")
            with self.context.database.open_read_session() as db:
                if scheme.lower() == "bearer" and (account := keys.find_account_by_key(db, secret.strip())):
                    return account
            raise UnauthenticatedError(
                "key_invalid", t"This key is wrong or revoked. Send it as 'Authorization: Bearer KEY'."
            )
        if token := request.cookies.get(SESSION_COOKIE):
            with self.context.database.open_read_session() as db:
                if account := sessions.find_account_by_session(db, token):
                    request.state.csrf_token = sessions.compute_csrf_token(token)
                    return account
        raise UnauthenticatedError(
            "sign_in_required", t"Sign in, or send a key as 'Authorization: Bearer KEY'."
        )


def _is_cross_site(request: Request) -> bool:
    """Check Sec-Fetch-Site or Origin. Sign-in relies on these, because it has no session for a CSRF token."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def _check_csrf(request: Request) -> Receive:
    submitted_token, receive = request.headers.get(CSRF_HEADER, ""), request.receive
    if not submitted_token and request.headers.get("content-type", "").startswith(
        "application/x-www-form-urlencoded"
    ):
        body = await request.body()
        submitted_token = parse_qs(body.decode("latin-1")).get(CSRF_FIELD, [""])[0]
        buffered_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return buffered_messages.pop() if buffered_messages else await request.receive()

    if not hmac.compare_digest(submitted_token.encode(), request.state.csrf_token.encode()):
        raise ForbiddenError(
            "csrf_token_stale", t"This page is from an earlier sign-in. Reload it, then try again."
        )
    return receive


def _build_rejection_response(request: Request, error: Exception) -> Response:
    path, query = request.url.path, request.url.query
    if isinstance(error, UnauthenticatedError) and request.method == "GET" and path.startswith("/ui"):
        redirect_query = urlencode({"next": f"{path}?{query}" if query else path})
        return RedirectResponse(f"{SIGN_IN_PATH}?{redirect_query}", 303)
    return error_handlers.build_error_response(request, error)


def get_content_length(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def _add_response_headers(request: Request, send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            # Set by a route whose protocol requires these headers on error responses too.
            headers.update(getattr(request.state, "response_headers", {}))
            headers.setdefault("X-Content-Type-Options", "nosniff")
            if request.state.account:
                headers.setdefault("Cache-Control", "no-store")
            is_chunked = "transfer-encoding" in request.headers
            if message["status"] >= 400 and (is_chunked or get_content_length(request) > MAX_DRAINED_BYTES):
                headers["Connection"] = "close"
        await send(message)

    return send_with_headers


def _enforce_body_limit(request: Request, receive: Receive) -> Receive:
    content_length = get_content_length(request)
    received_bytes = 0

    def check_size(size_bytes: int) -> None:
        # FastAPI turns any other error raised while it reads a body into a bare 400.
        if size_bytes > (max_bytes := request.state.max_body_bytes):
            raise HTTPException(
                413,
                messages.Message(
                    "request_too_large", t"The request is over the limit of {max_bytes:,} bytes."
                ),
            )

    async def receive_with_limit() -> Message:
        nonlocal received_bytes
        check_size(content_length)
        message = await receive()
        received_bytes += len(message.get("body", b""))
        check_size(received_bytes)
        return message

    return receive_with_limit
