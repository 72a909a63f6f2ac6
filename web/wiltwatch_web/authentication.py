"""Signing in and out, and the one-time page that creates the first admin."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from wiltwatch_app.accounts import sessions, setup
from wiltwatch_app.api.authentication import (
    SESSION_COOKIE,
    SETUP_PATH,
    SIGN_IN_PATH,
    get_client_address,
    set_session_cookie,
)
from wiltwatch_app.api.dependencies import ContextDep, Db, SignedIn
from wiltwatch_app.api.error_handlers import get_http_status
from wiltwatch_app.core.errors import ConflictError, InvalidInputError, WiltwatchError
from wiltwatch_web.rendering import Viewer, get_viewer, render_page

router = APIRouter()

FormField = Annotated[str, Form()]
HOME_PATH = "/ui"


@router.get(SIGN_IN_PATH)
def show_sign_in_page(request: Request, db: Db) -> Response:
    return render_page(request, "sign_in.html", name="", error=None, needs_setup=setup.is_setup_required(db))


@router.post(SIGN_IN_PATH)
def submit_sign_in(
    request: Request, context: ContextDep, name: FormField = "", password: FormField = ""
) -> Response:
    try:
        token = sessions.create_session_from_password(context, name, password, get_client_address(request))
    except WiltwatchError as error:
        return render_page(
            request,
            "sign_in.html",
            status=get_http_status(error),
            name=name,
            error=error.message,
            needs_setup=False,
        )
    next_path = request.query_params.get("next", "")
    # Accept only paths under /ui, to prevent an open redirect.
    return _redirect_with_session(
        request, token, next_path if re.match(r"/ui($|[/?])", next_path) else HOME_PATH
    )


@router.get(SETUP_PATH)
def show_setup_page(request: Request, db: Db, token: str = "") -> Response:
    setup.check_setup_token(db, token)
    return render_page(request, "setup.html", name="", error=None)


@router.post(SETUP_PATH)
def create_admin(
    request: Request, context: ContextDep, token: str = "", name: FormField = "", password: FormField = ""
) -> Response:
    try:
        with context.database.open_transaction() as db:
            session_token = sessions.create_session(
                db, context.settings, setup.create_admin(db, token, name, password)
            )
    except (InvalidInputError, ConflictError) as error:
        return render_page(
            request, "setup.html", status=get_http_status(error), name=name, error=error.message
        )
    return _redirect_with_session(request, session_token, HOME_PATH)


@router.post("/ui/sign-out")
def submit_sign_out(_caller: SignedIn, request: Request, db: Db) -> Response:
    sessions.delete_session(db, request.cookies.get(SESSION_COOKIE, ""))
    response = RedirectResponse(SIGN_IN_PATH, 303)
    response.delete_cookie(SESSION_COOKIE)
    return response


@router.get("/ui/viewer")
def read_viewer(_caller: SignedIn, request: Request, response: Response) -> Viewer | None:
    """Return the viewer and CSRF token, so that an open page continues after a sign-in in another tab."""
    response.headers["Cache-Control"] = "no-store"
    return get_viewer(request)


def _redirect_with_session(request: Request, token: str, redirect_path: str) -> Response:
    response = RedirectResponse(redirect_path, 303)
    set_session_cookie(request, response, token)
    return response
