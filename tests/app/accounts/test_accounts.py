from datetime import timedelta

import pytest
from sqlalchemy import update

from wiltwatch_app.accounts import sessions, setup
from wiltwatch_app.api.authentication import SESSION_COOKIE
from wiltwatch_app.core.errors import ForbiddenError, TooManyAttemptsError, UnauthenticatedError
from wiltwatch_app.db.accounts import BrowserSession, SignInAttempt
from wiltwatch_app.db.base import get_utc_now

PASSWORD = "needles and cones"


@pytest.fixture
def reviewer_account(admin_client):
    return admin_client.post("/users", json={"name": "Mei", "role": "reviewer", "password": PASSWORD}).json()


@pytest.fixture
def session_token(context, reviewer_account, anonymous_client):
    token = sessions.create_session_from_password(context, " mei", PASSWORD, "office")
    anonymous_client.cookies.set(SESSION_COOKIE, token)
    return token


def test_secrets_are_not_stored_in_plaintext(context, admin_client, session_token):
    key = admin_client.post("/keys", json={"name": "ridge", "role": "station"}).json()["key"]
    database_bytes = b"".join(path.read_bytes() for path in context.settings.data_dir.glob("wiltwatch.db*"))
    assert b"ridge" in database_bytes
    assert [secret for secret in (key, session_token, PASSWORD) if secret.encode() in database_bytes] == []
    assert key not in admin_client.get("/keys").text


def test_revoked_key_returns_401_and_new_key_retains_job_access(admin_client, anonymous_client):
    old_key, new_key = (
        admin_client.post("/keys", json={"name": "ridge", "role": "station"}).json() for _ in range(2)
    )
    old_headers, new_headers = ({"Authorization": f"Bearer {key['key']}"} for key in (old_key, new_key))
    job = anonymous_client.post("/jobs", files={"files": ("a.jpg", b"a")}, headers=old_headers).json()
    assert admin_client.delete(f"/keys/{old_key['id']}").status_code == 204
    assert anonymous_client.get(f"/jobs/{job['id']}", headers=old_headers).status_code == 401
    assert anonymous_client.get(f"/jobs/{job['id']}", headers=new_headers).status_code == 200
    assert admin_client.post("/keys", json={"name": "Ridge", "role": "admin"}).status_code == 409


def test_cookie_authenticated_post_requires_csrf_token(anonymous_client, session_token):
    def post_job(csrf):
        return anonymous_client.post(
            "/jobs", files={"files": ("a.jpg", b"a")}, headers={"X-CSRF-Token": csrf}
        )

    assert anonymous_client.get("/me").json()["name"] == "Mei"
    assert [post_job(csrf).status_code for csrf in ("", sessions.compute_csrf_token("another"))] == [403, 403]
    assert post_job(sessions.compute_csrf_token(session_token)).status_code == 202


@pytest.mark.parametrize("change", [{"disabled": True}, {"password": "a different one"}])
def test_update_user_invalidates_session_on_disable_or_password_reset(
    context, admin_client, anonymous_client, reviewer_account, session_token, change
):
    assert admin_client.patch(f"/users/{reviewer_account['id']}", json=change).status_code == 200
    assert anonymous_client.get("/me").status_code == 401
    with pytest.raises(UnauthenticatedError):
        sessions.create_session_from_password(context, "Mei", PASSWORD, "office")


def test_expired_session_returns_401(context, anonymous_client, session_token):
    with context.database.open_transaction() as db:
        db.execute(update(BrowserSession).values(expires_at=get_utc_now()))
    assert anonymous_client.get("/me").status_code == 401


def test_change_password_requires_current_password(context, anonymous_client, session_token):
    def post_password_change(current_password):
        body = {"current": current_password, "password": "a different one"}
        return anonymous_client.post(
            "/me/password", json=body, headers={"X-CSRF-Token": sessions.compute_csrf_token(session_token)}
        )

    assert post_password_change("a wrong guess").status_code == 422
    assert "HttpOnly" in post_password_change(PASSWORD).headers["set-cookie"]
    assert sessions.create_session_from_password(context, "Mei", "a different one", "office")


def test_failed_sign_ins_lock_out_client_address_temporarily(context, reviewer_account):
    context.settings.max_failed_sign_ins = 2
    for _ in range(2):
        with pytest.raises(UnauthenticatedError):
            sessions.create_session_from_password(context, "Mei", "guess", "stranger")
    with pytest.raises(TooManyAttemptsError):
        sessions.create_session_from_password(context, "MEI", PASSWORD, "stranger")
    assert sessions.create_session_from_password(context, "Mei", PASSWORD, "office")
    with context.database.open_transaction() as db:
        db.execute(update(SignInAttempt).values(created_at=get_utc_now() - timedelta(minutes=16)))
    assert sessions.create_session_from_password(context, "Mei", PASSWORD, "stranger")


def test_create_admin_accepts_only_latest_setup_token_once(db):
    earlier_token, latest_token = setup.create_setup_token(db), setup.create_setup_token(db)
    with pytest.raises(ForbiddenError):
        setup.create_admin(db, earlier_token, "Mei", PASSWORD)
    assert setup.create_admin(db, latest_token, "Mei", PASSWORD).role == "admin"
    assert not setup.is_setup_required(db)
    with pytest.raises(ForbiddenError):
        setup.create_admin(db, latest_token, "Another", PASSWORD)


@pytest.mark.both_databases
def test_user_routes_protect_last_admin_and_validate_name_and_password(admin_client, reviewer_account):
    admin_url = f"/users/{admin_client.get('/me').json()['id']}"
    assert admin_client.patch(admin_url, json={"role": "reviewer"}).status_code == 409
    assert admin_client.post("/users", json={"name": "MEI", "role": "admin"}).status_code == 409
    assert (
        admin_client.post("/users", json={"name": "Bo", "role": "admin", "password": "short"}).status_code
        == 422
    )
    admin_client.patch(f"/users/{reviewer_account['id']}", json={"role": "admin"})
    assert admin_client.patch(f"/users/{reviewer_account['id']}", json={"disabled": True}).status_code == 409
    assert admin_client.patch(admin_url, json={"disabled": True}).status_code == 200
    assert admin_client.get("/me").status_code == 401
