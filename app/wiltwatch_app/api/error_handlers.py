"""Mapping exceptions to RFC 9457 problem details."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from wiltwatch_app.core import errors
from wiltwatch_app.db.outages import is_database_full, is_database_outage
from wiltwatch_app.storage import DISK_FULL_MESSAGE, is_disk_full
from wiltwatch_models.core.errors import LimitError, ModelError, WiltwatchError
from wiltwatch_models.core.messages import Message

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
# Defined by the tus protocol.
CHECKSUM_MISMATCH_STATUS = 460
MAX_VALIDATION_ERRORS = 10

STATUS_BY_ERROR: dict[type, int] = {
    WiltwatchError: 400,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    LimitError: 413,
    errors.UnsupportedMediaError: 415,
    errors.InvalidInputError: 422,
    ModelError: 422,
    errors.TooManyAttemptsError: 429,
    errors.ChecksumError: CHECKSUM_MISMATCH_STATUS,
    errors.UnavailableError: 503,
    errors.DiskFullError: 507,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str = Field(examples=["Not Found"])
    status: int = Field(examples=[404])
    detail: str = Field(examples=["There is no job 7."])
    code: str | None = Field(
        description="Identifies the cause. Unlike `detail`, it is stable.", examples=["not_found"]
    )
    fields: dict[str, Any] = Field(
        description="The values in `detail`, by name.", examples=[{"resource": "job", "resource_id": 7}]
    )


def get_http_status(error: WiltwatchError) -> int:
    return next(STATUS_BY_ERROR[base] for base in type(error).__mro__ if base in STATUS_BY_ERROR)


def build_problem_response(request: Request, status: int, message: Message) -> Response:
    """Return problem details as JSON or, for a browser, as HTML from `app.state.problem_page` if set."""
    title = "Checksum Mismatch" if status == CHECKSUM_MISMATCH_STATUS else HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, detail=message, code=message.code, fields=message.fields)
    render_problem_page = getattr(request.app.state, "problem_page", None)
    # A download link in the web interface navigates a signed-in browser directly to an API route.
    is_browser_request = request.url.path.startswith("/ui") or getattr(request.state, "csrf_token", None)
    if render_problem_page and is_browser_request and "text/html" in request.headers.get("accept", ""):
        response: Response = render_problem_page(request, problem)
        return response
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)


def build_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = build_problem_response(request, error.status_code, _get_http_exception_message(error))
        response.headers.update(error.headers or {})
        return response
    return build_problem_response(request, *get_status_and_message(error))


def get_status_and_message(error: Exception) -> tuple[int, Message]:
    match error:
        case WiltwatchError():
            return get_http_status(error), error.message
        case RequestValidationError():
            return 422, _build_validation_message(error)
        case ClientDisconnect():
            return 400, Message(
                "client_disconnected", t"The connection closed before the request was complete."
            )
        case exc.IntegrityError():
            log.warning("A concurrent write violated a constraint: %s", error.orig)
            return 409, Message(
                "concurrent_change", t"Someone changed the same thing at the same moment. Try again."
            )
        case _ if is_database_full(error) or is_disk_full(error):
            return 507, DISK_FULL_MESSAGE
        case _ if is_database_outage(error) or isinstance(error, exc.TimeoutError):
            log.warning("The database is unavailable: %s", error)
            return 503, Message(
                "database_unavailable", t"The database is unavailable. Try again in a moment."
            )
        case exc.OperationalError():
            log.error("The database refused a statement.", exc_info=error)
    return 500, Message("internal_error", t"Something went wrong in the server. Its log has the cause.")


def _get_http_exception_message(error: HTTPException) -> Message:
    if isinstance(error.detail, Message):
        return error.detail
    return Message.from_data({"code": f"http_{error.status_code}", "fields": {}, "text": error.detail})


def _build_validation_message(error: RequestValidationError) -> Message:
    causes = []
    for field_error in error.errors()[:MAX_VALIDATION_ERRORS]:
        location = ".".join(map(str, field_error["loc"])).encode(errors="replace").decode()
        cause = Message.from_text(field_error["msg"]).to_data() | {"code": field_error["type"]}
        match field_error.get("ctx"):
            case {"error": ValueError(args=[Message() as validator_message])}:
                cause |= {"code": validator_message.code, "fields": validator_message.fields}
        causes.append({"location": location, **cause})
    text = "; ".join(f"{cause['location']}: {cause['text']}" for cause in causes)
    return Message.from_data({"code": "invalid_request", "fields": {"causes": causes}, "text": text})


HANDLED_EXCEPTIONS = (
    WiltwatchError,
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    exc.IntegrityError,
    exc.OperationalError,
    exc.InterfaceError,
    exc.TimeoutError,
)


def register_exception_handlers(app: FastAPI) -> None:
    for exception_type in (*HANDLED_EXCEPTIONS, Exception):
        app.add_exception_handler(exception_type, build_error_response)
