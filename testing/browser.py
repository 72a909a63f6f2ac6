"""Launches the installed Chromium and signs in to a `Deployment`, also for tests and screenshots."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, BrowserContext, sync_playwright

from testing.deployment import Deployment
from testing.services import find_program
from wiltwatch_app.accounts import sessions, users
from wiltwatch_app.api.authentication import SESSION_COOKIE
from wiltwatch_app.core.roles import Role

DESKTOP = {"viewport": {"width": 1440, "height": 900}}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "is_mobile": True}
PHONE = TABLET | {"viewport": {"width": 390, "height": 720}}
TIMEOUT_MS = 60_000


def find_chromium() -> str:
    # The headless shell has the same engine, and creates a browser context at a fifth of the cost.
    return shutil.which("chromium-headless-shell") or find_program("chromium", "chromium")


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    program = find_chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        yield browser
        browser.close()


def create_browser_context(
    browser: Browser, server: Deployment, name: str | None, role: str, **device: Any
) -> BrowserContext:
    """Create an isolated browser context, signed in as `name` unless `name` is None."""
    options: dict[str, Any] = DESKTOP | {"locale": "en-GB"} | device
    browser_context = browser.new_context(base_url=server.url, **options)
    browser_context.set_default_timeout(TIMEOUT_MS)
    if name:
        sign_in_browser(browser_context, server, name, role)
    return browser_context


def sign_in_browser(
    browser_context: BrowserContext, server: Deployment, name: str, role: str, url: str | None = None
) -> None:
    """Set a session cookie for the host of `url`, by default the server's. It survives a browser restart."""
    with server.context.database.open_transaction() as db:
        account = users.find_account(db, name) or users.create_account(db, name, Role(role))
        token = sessions.create_session(db, server.context.settings, account)
    expires_s = time.time() + 24 * 3600
    browser_context.add_cookies(
        [{"name": SESSION_COOKIE, "value": token, "url": url or server.url, "expires": expires_s}]
    )
