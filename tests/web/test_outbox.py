from playwright.sync_api import expect
from sqlalchemy import update

from tests.web.page_actions import get_button, press_verdict_keys, wait_until_saved, wait_until_tree_visible
from wiltwatch_app.accounts import users
from wiltwatch_app.db.accounts import BrowserSession
from wiltwatch_app.db.base import get_utc_now


def open_preloaded_review(page, survey):
    """Open the review page, wait until every tree's crop is prefetched, and return the trees."""
    crop_requests = []
    page.on("requestfinished", lambda request: "/crop?" in request.url and crop_requests.append(request))
    page.goto(f"{survey.url}/review")
    trees = survey.list_trees()
    while len(crop_requests) < len(trees):
        page.wait_for_event("requestfinished")
    return trees


def test_review_queues_verdicts_offline_and_sends_on_reconnect(open_page, create_survey):
    survey, page = create_survey(6), open_page()
    trees = open_preloaded_review(page, survey)
    press_verdict_keys(page, trees, "c")
    wait_until_saved(page)

    page.context.set_offline(True)
    press_verdict_keys(page, trees[1:], "xccz")
    expect(page.locator("#unsent")).to_contain_text("4 verdicts are kept on this device.")
    expect(page.locator("#unsent")).to_contain_text(f"{trees[1]['number']}: Rejected")
    assert len(survey.list_trees(status="suspected")) == 5
    page.context.set_offline(False)

    wait_until_saved(page)
    expected = [["confirmed"], ["rejected"], ["confirmed"], ["confirmed", "cleared"], [], []]
    assert [survey.list_decisions(tree) for tree in trees] == expected


def test_outbox_survives_reload_and_deduplicates_after_lost_response(open_page, create_survey):
    def drop_response(route):
        route.fetch()
        route.abort()

    survey, page = create_survey(3), open_page()
    trees = survey.list_trees()
    page.route("**/verdicts", drop_response)
    page.goto(f"{survey.url}/review")
    press_verdict_keys(page, trees, "cx")
    expect(page.locator("#unsent")).to_contain_text("2 verdicts")
    assert [survey.list_decisions(tree) for tree in trees] == [["confirmed"], [], []]

    page.reload()
    wait_until_tree_visible(page, trees[2])
    expect(page.locator("#unsent")).to_contain_text("2 verdicts")
    page.unroute_all(behavior="wait")

    wait_until_saved(page)
    assert [survey.list_decisions(tree) for tree in trees] == [["confirmed"], ["rejected"], []]


def test_outbox_survives_session_expiry_and_sends_only_as_author(open_page, create_survey, default_server):
    def submit_sign_in(tab, name):
        tab.get_by_label("Name").fill(name)
        tab.get_by_label("Password").fill("a long password")
        tab.keyboard.press("Enter")
        expect(get_button(tab, "Sign out")).to_be_visible()

    survey, page = create_survey(3), open_page("Ana")
    trees = open_preloaded_review(page, survey)
    with default_server.context.database.open_transaction() as db:
        account = users.find_account(db, "Ana")
        account.password_hash = users.create_account(db, "Bo", account.role, "a long password").password_hash
        db.execute(update(BrowserSession).filter_by(account_id=account.id).values(expires_at=get_utc_now()))
    press_verdict_keys(page, trees, "cx")
    expect(page.locator("#unsent")).to_contain_text(
        "2 verdicts are kept on this device. Your sign-in has expired."
    )

    other_tab = page.context.new_page()
    other_tab.goto("/ui/sign-in")
    submit_sign_in(other_tab, "Bo")
    with page.expect_response(lambda response: response.url.endswith("/ui/viewer")):
        page.evaluate("dispatchEvent(new Event('online'))")
    assert len(survey.list_trees(status="suspected")) == 3

    page.locator("#unsent").get_by_role("link", name="Sign in").click()
    submit_sign_in(page, "Ana")
    wait_until_saved(page)
    wait_until_tree_visible(page, trees[2])
    stored_verdicts = [
        [(verdict["decision"], verdict["author"]) for verdict in survey.list_verdicts(tree)] for tree in trees
    ]
    assert stored_verdicts == [[("confirmed", "Ana")], [("rejected", "Ana")], []]


def test_two_reviewers_are_assigned_different_trees(open_page, create_survey):
    survey, mei_page, jon_page = create_survey(34), open_page("Mei"), open_page("Jon")
    trees = survey.list_trees()
    mei_page.goto(f"{survey.url}/review")
    wait_until_tree_visible(mei_page, trees[0])
    jon_page.goto(f"{survey.url}/review")
    press_verdict_keys(jon_page, trees[32:], "cc")
    expect(jon_page.get_by_text("32 trees are with other reviewers.")).to_be_visible()


def test_verdict_conflict_is_shown_and_overwrites_only_on_confirmation(
    open_page, create_survey, server_admin_client
):
    survey, page = create_survey(2), open_page()
    trees = open_preloaded_review(page, survey)
    for tree in trees:
        server_admin_client.post(
            f"/trees/{tree['id']}/verdicts", json={"decision": "rejected", "reason": "broadleaf"}
        )
    press_verdict_keys(page, trees, "cc")

    conflicts = page.locator(".conflict")
    expect(conflicts).to_have_count(2)
    page.reload()
    expect(conflicts.first).to_contain_text(
        "you chose “Confirmed”, but checker had already chosen “Rejected · Broadleaf”"
    )
    assert len(survey.list_trees(status="rejected")) == 2

    get_button(conflicts.first, "Keep theirs").click()
    get_button(conflicts.first, "Use mine").click()
    wait_until_saved(page)
    assert [survey.list_decisions(tree) for tree in trees] == [["rejected"], ["rejected", "confirmed"]]
