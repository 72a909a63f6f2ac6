import pytest

from wiltwatch_app.accounts import users
from wiltwatch_app.core.roles import Role

CREDENTIALS = {"name": "Mei", "password": "a long password"}


@pytest.fixture(autouse=True)
def reviewer_account(context):
    with context.database.open_transaction() as db:
        users.create_account(db, role=Role.REVIEWER, **CREDENTIALS)


def test_sign_in_with_wrong_password_returns_401_without_session(anonymous_client):
    response = anonymous_client.post("/ui/sign-in", data=CREDENTIALS | {"password": "wrong"})
    assert (response.status_code, "The name or the password is wrong." in response.text) == (401, True)
    assert anonymous_client.get("/surveys").status_code == 401


def test_sign_in_redirects_only_to_local_pages(anonymous_client):
    for next_path, expected_location in [
        ("/ui/surveys/3/map?x=1", "/ui/surveys/3/map?x=1"),
        ("//elsewhere.example", "/ui"),
    ]:
        response = anonymous_client.post(
            "/ui/sign-in", params={"next": next_path}, data=CREDENTIALS, follow_redirects=False
        )
        assert response.headers["Location"] == expected_location


def test_post_requires_csrf_token_and_sign_out_ends_session(anonymous_client, row_factory):
    url, body = f"/trees/{row_factory.create_tree().id}/verdicts", {"decision": "confirmed"}
    anonymous_client.post("/ui/sign-in", data=CREDENTIALS)
    token, cookies = anonymous_client.get("/ui/viewer").json()["csrf"], dict(anonymous_client.cookies)
    assert anonymous_client.post(url, json=body).status_code == 403
    assert anonymous_client.post(url, json=body, headers={"X-CSRF-Token": token}).status_code == 201

    anonymous_client.post("/ui/sign-out", data={"csrf_token": token})
    anonymous_client.cookies.update(cookies)
    assert anonymous_client.get("/surveys").status_code == 401


def test_error_page_shows_plain_message_and_sign_in_link(anonymous_client, reviewer_client):
    html_headers = {"Accept": "text/html"}
    for url in ("/ui/nothing", "/ui/surveys/abc"):
        text = reviewer_client.get(url, headers=html_headers).text
        assert "The address is mistyped" in text and "Not Found" not in text and "integer" not in text
    used_link_page = anonymous_client.get("/ui/setup?token=old&language=zh-Hans", headers=html_headers).text
    assert (
        "此链接已使用或已失效" in used_link_page.partition("<main")[2]
        and 'href="/ui/sign-in"' in used_link_page
    )
