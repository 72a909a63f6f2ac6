"""Every page escapes user input, sets a strict CSP and has no serious axe-core violations."""

import uuid

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from testing.browser import TABLET

XSS_PAYLOAD = "<script>alert(1)</script><img src=x onerror=alert(2)>"
# For each page, a selector that matches only after its script has rendered it.
READY_SELECTORS = {
    "/ui": "#surveys progress",
    "{survey}": ".files a",
    "{survey}/review": "#crown img",
    "{survey}/grid": "#save:enabled",
    "{survey}/map?tree={tree}": "#chosen img",
    "{survey}/list": "#rows img",
    "{survey}/crew-sheet": "main img",
    "{survey}/compartments": "h1",
    "{survey}/missed": "#draw-audit",
    "{survey}/plots": "#plot img",
    "{survey}/compare": "h1",
    "/ui/trees/{tree}": "#history li",
    "/ui/images/{image}?tree={tree}": ".handle",
    "/ui/import": "#zip",
    "/ui/elevation-models": "#upload",
    "/ui/admin": "#users select",
    "/ui/models": "#models code",
    "/ui/account": "#password",
    "/ui/sign-in": "form",
    "/ui/surveys/999999": "main .card",
}


@pytest.fixture
def selectors_by_url(create_survey, server_admin_client):
    survey = create_survey(
        4, survey=f"Survey {XSS_PAYLOAD} {uuid.uuid4().hex}", name=f"File {XSS_PAYLOAD}.jpg"
    )
    tree = survey.list_trees()[0]
    server_admin_client.post(
        f"/trees/{tree['id']}/verdicts", json={"decision": "confirmed", "note": f"Note {XSS_PAYLOAD}"}
    )
    values = {"survey": survey.url, "tree": tree["id"], "image": survey.image_id}
    return {path.format(**values): ready_selector for path, ready_selector in READY_SELECTORS.items()}


def test_pages_are_accessible_and_escape_markup(open_page, selectors_by_url):
    page, violations, text = open_page(f"User {XSS_PAYLOAD}", "admin"), [], ""
    page.on("dialog", lambda dialog: violations.append(dialog.message))
    for url, ready_selector in selectors_by_url.items():
        policy = page.goto(url).headers["content-security-policy"]
        assert "default-src 'none'; script-src 'self'; style-src 'self'" in policy
        assert "unsafe" not in policy
        expect(page.locator(ready_selector).first).to_be_visible()
        expect(page.locator("script:not([src], [type]), img[src=x], #problem *")).to_have_count(0)
        text += page.locator("body").inner_text()
        violations += [
            (url, violation["id"], [node["target"] for node in violation["nodes"]])
            for violation in Axe().run(page).response["violations"]
            if violation["impact"] in ("serious", "critical")
        ]
    assert violations == []
    assert [kind for kind in ("Survey", "File", "Note", "User") if f"{kind} {XSS_PAYLOAD}" not in text] == []


def test_pages_fit_tablet_viewport_in_chinese_and_switch_language(open_page, selectors_by_url):
    page = open_page("Root", "admin", **TABLET, locale="zh-CN")
    for url, ready_selector in selectors_by_url.items():
        page.goto(url)
        expect(page.locator(ready_selector).first).to_be_visible()
        assert page.evaluate("[document.documentElement.lang, document.documentElement.scrollWidth]") == [
            "zh-Hans",
            TABLET["viewport"]["width"],
        ], url
    page.goto(next(url for url in selectors_by_url if url.endswith("/list")))
    expect(page.locator("#rows")).to_contain_text("已确认")
    page.get_by_role("link", name="English").tap()
    page.get_by_role("link", name="Overview").tap()
    expect(page.locator("#next-step")).to_have_text("1 of 4 reviewed")
