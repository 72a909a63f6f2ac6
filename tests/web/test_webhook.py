from playwright.sync_api import expect

from testing.deployment import submit_job
from testing.services import wait_until
from tests.web.page_actions import get_button


def test_admin_page_sets_webhook_shows_delivery_error_and_removes_it(
    open_page, server_admin_client, default_server, request
):
    request.addfinalizer(lambda: server_admin_client.delete("/webhook"))
    page = open_page("Root", "admin")
    page.goto("/ui/admin")
    section = page.locator("#webhook")
    # The server itself is the receiver, and rejects the request because it has no API key.
    section.get_by_label("address").fill(url := f"{default_server.url}/hook")
    get_button(section, "Save with a new secret").click()
    expect(section).to_contain_text("whsec_")

    submit_job(server_admin_client, [("empty.jpg", b"")], survey="for the webhook")
    wait_until(lambda: server_admin_client.get("/webhook").json()["last_error"], "the delivery")
    page.reload()
    expect(section).to_contain_text("The receiver answered 401.")
    expect(section.get_by_label("address")).to_have_value(url)
    expect(section).not_to_contain_text("whsec_")

    get_button(section, "Remove the webhook").click()
    get_button(page.get_by_role("dialog"), "Remove").click()
    expect(section.get_by_label("address")).to_have_value("")
    assert server_admin_client.get("/webhook").json()["url"] is None
