"""The crew's phone page in Chromium. A proxy simulates the loss of signal, for the service worker too."""

import hashlib
import io
import socket
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect
from pyproj import Geod
from sqlalchemy import select

from testing.browser import PHONE, TIMEOUT_MS, find_chromium, sign_in_browser
from testing.flaky_proxy import DisconnectingProxy
from tests.web.page_actions import get_button
from wiltwatch_app.accounts import users
from wiltwatch_app.core.roles import Role
from wiltwatch_app.db.fieldwork import FieldRecord
from wiltwatch_app.db.trees import Tree
from wiltwatch_app.db.verdicts import Decision
from wiltwatch_app.db.work_orders import FieldPhoto
from wiltwatch_app.review.verdicts import VerdictIn, record_verdict

WGS84 = Geod(ellps="WGS84")
MARKUP = "<img src=x onerror=alert(1)>"
# The server handles the POST requests with these indices, but the page gets no response.
LOSE_RESPONSES_SCRIPT = """(indices) => {
  const originalFetch = fetch;
  let postIndex = 0;
  window.lostUrls = [];
  window.fetch = async (url, options) => {
    const response = await originalFetch(url, options);
    if (options?.method !== "POST" || !indices.includes(postIndex++)) return response;
    lostUrls.push(url);
    setTimeout(() => dispatchEvent(new Event("online")));
    throw new TypeError("Failed to fetch");
  };
}"""
# Clicks through the page in one call, because Playwright's checks before each action dominate a long run.
RECORD_FELLING_SCRIPT = """async ({ name, bytes }) => {
  const waitUntil = async (condition) => { while (!condition()) await new Promise((r) => setTimeout(r, 5)); };
  const select = (selector) => document.querySelector(selector);
  const row = select("#tree-list button");
  row.click();
  select("#findings [value=felled]").click();
  await waitUntil(() => select("#record-dialog[open] #form-save:enabled"));
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(bytes)], name, { type: "image/jpeg" }));
  select("#camera-input").files = transfer.files;
  select("#camera-input").dispatchEvent(new Event("change"));
  await waitUntil(() => select("#photo-list canvas") && select("#form-save:enabled"));
  select("#form-save").click();
  await waitUntil(() => !select("#record-dialog[open]") && !document.getElementById(row.id));
  return Number(row.id.replace("tree-", ""));
}"""


class SwitchableProxy(DisconnectingProxy):
    def __init__(self, server_port):
        super().__init__(server_port)
        self.is_online, self._sockets = True, []

    def verify_request(self, request, _client_address):
        self._sockets.append(request)
        return self.is_online

    def go_offline(self):
        self.is_online = False
        for client_socket in self._sockets:
            with suppress(OSError):
                client_socket.shutdown(socket.SHUT_RDWR)

    def go_online(self, page):
        self.is_online = True
        page.evaluate("dispatchEvent(new Event('online'))")


@dataclass
class SeededOrder:
    client: object
    id: int
    crew: str
    trees: list

    def list_records(self, tree_id):
        return self.client.get(f"/trees/{tree_id}/field-records").json()["items"]

    def list_findings(self, tree):
        return [record["finding"] for record in self.list_records(tree["id"])]


@pytest.fixture
def proxy(default_server):
    with SwitchableProxy(default_server.port) as running_proxy:
        yield running_proxy


@pytest.fixture
def create_order(default_server, server_admin_client, create_survey):
    def seed_order(decisions, **fields):
        survey, crew = create_survey(len(decisions)), f"Crew {uuid.uuid4().hex[:8]}"
        with default_server.context.database.open_transaction() as db:
            users.create_account(db, crew, Role.CREW)
            trees = db.scalars(select(Tree).where(Tree.survey_id == survey.id).order_by(Tree.number)).all()
            for tree, decision in zip(trees, decisions, strict=True):
                verdict = VerdictIn(decision=Decision(decision))
                record_verdict(db, tree, verdict, users.find_account(db, "checker"))
            body = {"crew": crew, "tree_ids": [tree.id for tree in trees], **fields}
        response = server_admin_client.post(f"/surveys/{survey.id}/work-orders", json=body)
        order_id = response.raise_for_status().json()["id"]
        order_trees = server_admin_client.get(f"/work-orders/{order_id}/trees").json()["items"]
        return SeededOrder(server_admin_client, order_id, crew, order_trees)

    return seed_order


def build_phone_options(tree, bearing_degrees=0, distance_m=0):
    """Return the options of a phone from which `tree` is `distance_m` away, at `bearing_degrees`."""
    lon, lat, _ = WGS84.fwd(tree["lon"], tree["lat"], bearing_degrees + 180, distance_m)
    geolocation = {"longitude": lon, "latitude": lat, "accuracy": 4}
    return PHONE | {"geolocation": geolocation, "permissions": ["geolocation"], "locale": "en-GB"}


def create_jpeg(index):
    Image.new("RGB", (32, 24), (8 * index, 120, 60)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def add_photo(page, content, media_type="image/jpeg"):
    with page.expect_file_chooser() as chooser:
        get_button(page, "Take a photo").click()
    chooser.value.set_files({"name": "stump", "mimeType": media_type, "buffer": content})


def open_form(page, tree, label):
    page.locator(f"#tree-{tree['id']}").click()
    get_button(page, label).click()


def save_form(page):
    # A key press, because the click guard would delay a second click on the same button.
    expect(page.locator("#form-save")).to_be_enabled()
    page.locator("#form-save").press("Enter")
    expect(page.locator("#record-dialog")).to_be_hidden()


def wait_until_stored(page):
    expect(page.locator("#storage-status")).to_have_text("Ready for no signal")


def list_serious_violations(page):
    violations = Axe().run(page).response["violations"]
    return [violation for violation in violations if violation["impact"] in ("serious", "critical")]


def test_offline_records_survive_reload_and_restart_and_are_stored_once(
    browser, default_server, create_order, proxy, tmp_path
):
    order = create_order(["confirmed"] * 200)
    options = build_phone_options(order.trees[0])

    def start_browser():
        browser_context = browser.browser_type.launch_persistent_context(
            tmp_path, executable_path=find_chromium(), args=["--no-proxy-server"], **options
        )
        browser_context.set_default_timeout(TIMEOUT_MS)
        return closing(browser_context)

    with start_browser() as browser_context:
        sign_in_browser(browser_context, default_server, order.crew, "crew")
        page = browser_context.pages[0]
        page.goto(f"{proxy.url}/ui/phone")
        wait_until_stored(page)
        proxy.go_offline()
        page.reload()
        expect(page.locator("#no-connection")).to_be_visible()
        expect(page.locator("#order-progress")).to_have_text("0 of 200 done")
        expect(page.locator("#locate")).to_have_text("Your position: ±4 m")
        tiles = order.client.get(f"/work-orders/{order.id}/tiles").json()["tiles"]
        paths = [f"trees/{tree['id']}/crop" for tree in order.trees]
        paths += [f"tiles/{z}/{x}/{y}" for z, x, y in tiles]
        urls = [f"/work-orders/{order.id}/{path}" for path in paths]
        script = "(urls) => Promise.all(urls.map(async (url) => (await caches.match(url))?.status))"
        assert set(page.evaluate(script, urls)) == {200}
        page.locator("#tree-list img").first.evaluate("(image) => image.decode()")
        expect(page.locator(".leaflet-tile-loaded[src*=tiles]").first).to_be_attached()

        started_at, photo_hashes = datetime.now(UTC), {}
        for content in map(create_jpeg, range(30)):
            tree_id = page.evaluate(RECORD_FELLING_SCRIPT, {"name": "stump.jpg", "bytes": list(content)})
            photo_hashes[tree_id] = hashlib.sha256(content).hexdigest()
        finished_at = datetime.now(UTC)

    with start_browser() as browser_context:
        page = browser_context.pages[0]
        page.goto(f"{proxy.url}/ui/phone")
        expect(page.locator("#order-progress")).to_have_text("30 of 200 done")
        expect(page.locator("#open-records")).to_have_text("30 records not sent")
        assert order.client.get(f"/work-orders/{order.id}").json()["done_count"] == 0
        page.evaluate(LOSE_RESPONSES_SCRIPT, [3, 40])
        proxy.go_online(page)
        expect(page.locator("#open-records")).to_have_text("All records sent")
        assert [url.rpartition("/")[2] for url in page.evaluate("lostUrls")] == ["field-records", "photos"]
        expect(page.locator("#order-progress")).to_have_text("30 of 200 done")

    with default_server.context.database.open_read_session() as db:
        query = select(FieldRecord).where(FieldRecord.tree_id.in_([tree["id"] for tree in order.trees]))
        records = db.scalars(query).all()
        assert len(records) == 30
        photo_query = query.join(FieldPhoto).with_only_columns(FieldRecord.tree_id, FieldPhoto.sha256)
        assert sorted(map(tuple, db.execute(photo_query))) == sorted(photo_hashes.items())
        position = (options["geolocation"]["longitude"], options["geolocation"]["latitude"], 4)
        assert {(record.lon, record.lat, record.accuracy_m) for record in records} == {position}
        assert all(started_at <= record.observed_at <= finished_at for record in records)


def test_crew_navigates_records_evidence_undoes_and_reports_a_tree(open_page, create_order):
    order = create_order(["confirmed", "unsure", "confirmed", "confirmed"], note=MARKUP)
    first_tree, unsure_tree = order.trees[:2]
    options = build_phone_options(unsure_tree, bearing_degrees=135, distance_m=12)
    page = open_page(order.crew, "crew", **options)
    page.goto("/ui/phone")
    expect(page.locator("#order-note")).to_have_text(MARKUP)
    expect(page.locator("#tree-list .course").first).to_have_text("12 m SE 135°")
    lon, lat = options["geolocation"]["longitude"], options["geolocation"]["latitude"]
    trees_by_distance = sorted(order.trees, key=lambda tree: WGS84.inv(lon, lat, tree["lon"], tree["lat"])[2])
    expect(page.locator("#tree-list .grow strong")).to_have_text(
        [f"Tree {tree['number']}" for tree in trees_by_distance]
    )

    page.locator(f"#tree-{unsure_tree['id']}").click()
    expect(get_button(page, "Felled")).to_be_disabled()
    assert list_serious_violations(page) == []
    get_button(page, "Pine wilt").click()
    page.get_by_label("Sample label").fill("样-7")
    page.get_by_label("Laboratory result").select_option("pending")
    save_form(page)
    get_button(page, "Felled").click()
    page.get_by_label("Trunk diameter").fill("23.5")
    page.get_by_label("Stump height").fill("0")
    page.get_by_label("Treatment").select_option("netted")
    add_photo(page, b"truncated")
    expect(page.locator("#form-error")).to_have_text("stump is not a photo that this phone can read.")
    Image.new("RGB", (32, 24)).save(bitmap := io.BytesIO(), "BMP")
    add_photo(page, bitmap.getvalue(), "image/bmp")
    expect(page.locator("#photo-list canvas")).to_have_count(1)
    # The open form survives the unloading of the page.
    page.reload()
    expect(page.locator("#photo-list canvas")).to_have_count(1)
    assert list_serious_violations(page) == []
    save_form(page)

    open_form(page, first_tree, "Not found")
    save_form(page)
    expect(page.locator("#order-progress")).to_have_text("2 of 4 done")
    page.get_by_label("Tree number").fill(str(first_tree["number"]))
    open_form(page, first_tree, "Undo “Not found”")
    get_button(page, "Withdraw").click()
    expect(page.locator("#tree-state")).to_have_text("To do · Fell")

    get_button(page, "New tree").click()
    page.get_by_label("Note").fill("Beside the path")
    add_photo(page, create_jpeg(1))
    expect(page.locator("#photo-list canvas")).to_have_count(1)
    save_form(page)
    expect(page.locator("#open-records")).to_have_text("All records sent")

    check, felling = order.list_records(unsure_tree["id"])
    assert (check["finding"], check["sample_id"], check["lab_result"]) == ("pine_wilt", "样-7", "pending")
    assert (felling["dbh_cm"], felling["stump_height_cm"], felling["treatment"]) == (23.5, 0, "netted")
    [photo] = felling["photos"]
    assert order.client.get(f"/photos/{photo['id']}").headers["content-type"] == "image/jpeg"
    assert order.list_findings(first_tree) == ["not_found", "cleared"]
    [report] = order.client.get(f"/work-orders/{order.id}/tree-reports").json()["items"]
    assert (report["lon"], report["lat"], report["note"]) == (lon, lat, "Beside the path")
    assert len(report["photos"]) == 1


def test_records_wait_for_their_authors_sign_in_and_refused_records_are_kept(
    open_page, default_server, create_order, proxy
):
    order = create_order(["confirmed"] * 2)
    felled_tree, rejected_tree = order.trees
    page = open_page(order.crew, "crew", **build_phone_options(felled_tree))
    page.goto(f"{proxy.url}/ui/phone")
    wait_until_stored(page)
    proxy.go_offline()
    verdicts_url = f"/trees/{rejected_tree['id']}/verdicts"

    def change_verdict(decision):
        supersedes = order.client.get(verdicts_url).json()["items"][-1]["id"]
        body = {"decision": decision, "supersedes": supersedes}
        order.client.post(verdicts_url, json=body).raise_for_status()

    change_verdict("rejected")
    for tree in (rejected_tree, felled_tree):
        open_form(page, tree, "Felled")
        page.get_by_label("Note").fill(MARKUP)
        save_form(page)

    page.context.clear_cookies()
    proxy.go_online(page)
    page.reload()
    expect(page.locator("#sign-in-notice")).to_be_visible()
    expect(page.locator("#open-records")).to_have_text("2 records not sent")

    sign_in_browser(page.context, default_server, f"Other {order.crew}", "crew")
    page.reload()
    expect(page.locator("#no-orders")).to_be_visible()
    expect(page.locator("#other-records")).to_contain_text(f"unsent records of {order.crew}.")
    assert order.list_findings(felled_tree) == []

    sign_in_browser(page.context, default_server, order.crew, "crew")
    page.reload()
    expect(page.locator("#refusal-text")).to_have_text("The server refused 1 record.")
    expect(page.locator("#open-records")).to_have_text("1 record not sent")
    assert (order.list_findings(felled_tree), order.list_findings(rejected_tree)) == (["felled"], [])

    order.client.patch(f"/work-orders/{order.id}", json={"closed": True}).raise_for_status()
    page.reload()
    expect(page.locator("#no-orders")).to_be_visible()
    get_button(page, "Show").click()
    expect(page.locator("#record-list li").first).to_contain_text(f"Note: {MARKUP}")
    expect(page.locator("#record-list .problem")).to_contain_text(f"Tree {rejected_tree['number']}")
    change_verdict("confirmed")
    get_button(page, "Try again").click()
    expect(page.locator("#open-records")).to_have_text("All records sent")
    assert order.list_findings(rejected_tree) == ["felled"]

    get_button(page, "Sign out").click()
    page.wait_for_url("**/ui/sign-in")
    assert page.evaluate("caches.keys()") == []


def test_server_error_delays_only_its_tree_and_refused_photo_is_kept(open_page, create_order):
    order = create_order(["confirmed"] * 2)
    delayed_tree, other_tree = order.trees
    page = open_page(order.crew, "crew", **PHONE, service_workers="block")
    page.route(f"**/trees/{delayed_tree['id']}/field-records", lambda route: route.fulfill(status=500))
    page.goto("/ui/phone")
    open_form(page, delayed_tree, "Not found")
    save_form(page)
    open_form(page, other_tree, "Felled")
    page.route("**/photos", lambda route: route.fulfill(status=413), times=1)
    add_photo(page, create_jpeg(1))
    expect(page.locator("#photo-list canvas")).to_have_count(1)
    save_form(page)
    expect(page.locator("#sync-error")).to_have_text("The server answered with error 500.")
    get_button(page, "Show").click()
    expect(page.locator("#record-list li").first).to_contain_text("Sent, except for 1 photo")
    assert (order.list_findings(delayed_tree), order.list_findings(other_tree)) == ([], ["felled"])
    with page.expect_download() as download:
        get_button(page, "Save the photos").click()
    assert download.value.path().read_bytes() == create_jpeg(1)

    page.unroute_all()
    page.locator("#record-list").get_by_role("button", name="Discard").click()
    page.locator("dialog button[value=yes]").click()
    page.locator("#synchronize").click()
    expect(page.locator("#open-records")).to_have_text("All records sent")
    assert order.list_findings(delayed_tree) == ["not_found"]
    assert order.list_records(other_tree["id"])[0]["photos"] == []


def test_page_reports_missing_https_and_still_records(browser, default_server, create_order):
    order = create_order(["confirmed"])
    # Only a name other than localhost makes plain HTTP an insecure context.
    arguments = ["--no-proxy-server", "--host-resolver-rules=MAP office.test 127.0.0.1"]
    with closing(browser.browser_type.launch(executable_path=find_chromium(), args=arguments)) as chromium:
        page = chromium.new_page(locale="en-GB", **PHONE)
        base_url = f"http://office.test:{default_server.port}"
        sign_in_browser(page.context, default_server, order.crew, "crew", base_url)
        page.goto(f"{base_url}/ui/phone")
        expect(page.locator("#https-notice")).to_be_visible()
        expect(page.locator("#storage-status")).to_have_text("Not ready for no signal")
        open_form(page, order.trees[0], "Another cause")
        save_form(page)
        expect(page.locator("#order-progress")).to_have_text("1 of 1 done")
        expect(page.locator("#open-records")).to_have_text("All records sent")
    assert order.list_findings(order.trees[0]) == ["other_cause"]
