"""Registration of the page routes and static files on the API application."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from wiltwatch_app.api.error_handlers import Problem
from wiltwatch_models.core.messages import Message
from wiltwatch_web import (
    audits,
    authentication,
    certificate,
    elevation,
    fieldwork,
    imports,
    phone,
    review,
    static_files,
    training,
    work_orders,
)
from wiltwatch_web.rendering import render_page
from wiltwatch_web.reports import routes as report_routes

ROUTERS = [
    authentication.router,
    certificate.router,
    work_orders.router,
    review.router,
    audits.router,
    fieldwork.router,
    report_routes.page_router,
    elevation.router,
    imports.router,
    phone.router,
    training.router,
]


def install_pages(app: FastAPI) -> None:
    static_files.mount_static_files(app)
    app.add_api_route("/", _redirect_to_home, include_in_schema=False)
    for router in ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.include_router(report_routes.api_router)
    app.state.problem_page = _render_problem_page
    app.state.local_https = None


async def _redirect_to_home() -> Response:
    return RedirectResponse(authentication.HOME_PATH)


def _render_problem_page(request: Request, problem: Problem) -> Response:
    message = Message.from_data({"code": problem.code, "fields": problem.fields, "text": problem.detail})
    return render_page(request, "problem.html", status=problem.status, problem=problem, message=message)
