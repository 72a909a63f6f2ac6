"""A crew is denied by default: a route or page that it may use must be listed in `CREW_ROUTES`."""

import re

import pytest

from tests.app.api.test_authentication import CREW_ROUTES, PUBLIC_PATHS, iter_protected_routes
from wiltwatch_app.accounts import sessions, users


@pytest.fixture(params=["key", "session"])
def crew_client(request, create_role_client, context):
    client = create_role_client("crew")
    if request.param == "session":
        with context.database.open_transaction() as db:
            token = sessions.create_session(db, context.settings, users.find_account(db, "crew"))
        del client.headers["Authorization"]
        client.headers.update(
            {"Cookie": f"wiltwatch_session={token}", "X-CSRF-Token": sessions.compute_csrf_token(token)}
        )
    return client


def test_route_walk_covers_the_openapi_schema_and_every_crew_route(app):
    documented_routes = {
        f"{method.upper()} {path}"
        for path, operations in app.openapi()["paths"].items()
        for method in operations
        if path not in PUBLIC_PATHS
    }
    walked_routes = {re.sub(r":\w+\}", "}", name) for name, _, _ in iter_protected_routes(app)}
    assert (documented_routes | CREW_ROUTES) - walked_routes == set()


def test_crew_gets_403_from_every_unlisted_route(app, crew_client):
    unexpected_statuses = {}
    # Signing out ends the session, so it comes last.
    for name, method, url in sorted(iter_protected_routes(app), key=lambda route: "sign-out" in route[0]):
        status = crew_client.request(method, url, follow_redirects=False).status_code
        if status == 401 or status >= 500 or (name in CREW_ROUTES) == (status == 403):
            unexpected_statuses[name] = status
    assert unexpected_statuses == {}
