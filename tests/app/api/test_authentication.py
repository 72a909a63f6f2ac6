"""Route authorization. The route lists are duplicated here, so that widening access requires a test
change.
"""

import re

import pytest
from fastapi.routing import iter_route_contexts

PUBLIC_PATHS = {"/", "/health", "/docs", "/openapi.json", "/ui/sign-in", "/ui/setup"}
PUBLIC_PATHS |= {"/ui/certificate", "/ui/wiltwatch.crt"}
PUBLIC_PATH_PREFIXES = ("/docs/static", "/ui/static")
STATION_ROUTES = {
    "GET /jobs",
    "POST /jobs",
    "GET /jobs/{job_id}",
    "GET /jobs/{job_id}/detections",
    "POST /jobs/{job_id}/cancel",
    "POST /jobs/{job_id}/retry",
    "PUT /jobs/{job_id}/left-out-files",
    "GET /ui/viewer",
    "POST /ui/sign-out",
    "OPTIONS /uploads",
    "POST /uploads",
    "HEAD /uploads/{upload_id}",
    "PATCH /uploads/{upload_id}",
    "DELETE /uploads/{upload_id}",
    "POST /files/lookup",
    "POST /files/jobs",
    "GET /images/{image_id}/locate",
    "GET /me",
    "POST /me/password",
}
CREW_ROUTES = {
    "GET /me",
    "POST /me/password",
    "GET /ui",
    "GET /ui/account",
    "GET /ui/viewer",
    "POST /ui/sign-out",
    "GET /ui/phone",
    "GET /ui/work-orders",
    "GET /ui/work-orders/{work_order_id}",
    "GET /work-orders",
    "GET /work-orders/{work_order_id}",
    "GET /work-orders/{work_order_id}/trees",
    "GET /work-orders/{work_order_id}/trees/{tree_id}/crop",
    "GET /work-orders/{work_order_id}/tiles",
    "GET /work-orders/{work_order_id}/tiles/{z}/{x}/{y}",
    "GET /work-orders/{work_order_id}/tree-reports",
    "POST /work-orders/{work_order_id}/tree-reports",
    "GET /work-orders/{work_order_id}/exports/{package_format}",
    "POST /work-orders/{work_order_id}/results",
    "POST /trees/{tree_id}/field-records",
    "POST /field-records/{record_id}/photos",
    "POST /tree-reports/{report_id}/photos",
    "GET /photos/{photo_id}",
}
ADMIN_ROUTE_PATTERN = re.compile(
    r"\w+ /(users|keys|queue|webhook|ui/admin)\b.*|DELETE /(jobs|surveys|reports)/\{\w+\}"
    r"|POST /jobs/\{job_id\}/move"
    r"|\w+ /(models|trainings|training-readiness|outdated-surveys|ui/models)\b.*|POST .*/rerun"
)
ROLES = ["station", "reviewer", "admin"]


def iter_protected_routes(app):
    for route in iter_route_contexts(app.routes):
        if route.path not in PUBLIC_PATHS and not route.path.startswith(PUBLIC_PATH_PREFIXES):
            for method in route.methods:
                yield f"{method} {route.path}", method, re.sub(r"\{.*?\}", "7", route.path)


def get_minimum_role(name):
    return (
        "station"
        if name in STATION_ROUTES
        else "admin"
        if ADMIN_ROUTE_PATTERN.fullmatch(name)
        else "reviewer"
    )


@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer ww_wrong"}, {"Cookie": "wiltwatch_session=x"}]
)
def test_non_public_routes_require_authentication(app, anonymous_client, headers):
    routes = list(iter_protected_routes(app))
    assert {name for name, _, _ in routes} > STATION_ROUTES
    for name, method, url in routes:
        response = anonymous_client.request(method, url, headers=headers, follow_redirects=False)
        if name.startswith("GET /ui"):
            assert response.headers["Location"].startswith("/ui/sign-in?next="), name
        else:
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), name


@pytest.mark.parametrize("role", ROLES)
def test_routes_enforce_minimum_role(app, create_role_client, role):
    client, unexpected_statuses = create_role_client(role), {}
    for name, method, url in iter_protected_routes(app):
        status = client.request(method, url, follow_redirects=False).status_code
        is_allowed = ROLES.index(role) >= ROLES.index(get_minimum_role(name))
        if status == 401 or status >= 500 or is_allowed == (status == 403):
            unexpected_statuses[name] = status
    assert unexpected_statuses == {}


def test_oversized_json_body_returns_413_with_or_without_content_length(admin_client):
    body = b'{"name": "' + b"x" * 2_000_000 + b'"}'
    for content in (body, iter([body])):
        response = admin_client.post("/users", content=content, headers={"Content-Type": "application/json"})
        assert (response.status_code, response.json()["title"][-9:]) == (413, "Too Large")


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "cross-site"}, {"Origin": "https://elsewhere.example"}]
)
def test_sign_in_rejects_cross_site_form(anonymous_client, headers):
    assert "another site" in anonymous_client.post("/ui/sign-in", data={"name": "Mei"}, headers=headers).text
