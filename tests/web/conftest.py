"""Fixtures for browser tests: a shared Chromium, signed-in pages and seeded surveys."""

import uuid
from dataclasses import dataclass

import pytest
from PIL import Image
from playwright.sync_api import expect

from testing.browser import TIMEOUT_MS, create_browser_context, launch_chromium
from testing.deployment import fetch_all_items
from testing.survey_factory import add_image_with_trees, create_finished_job, generate_grid_boxes
from wiltwatch_app.sample.forest import draw_forest

IMAGE_SIZE = (1024, 768)

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def browser(require_program):
    require_program("chromium", "chromium")
    with launch_chromium() as chromium_browser:
        yield chromium_browser


@pytest.fixture
def open_page(browser, request):
    """A function that opens a page in a new context. A script error or CSP violation fails the test."""
    browser_contexts, page_errors = [], []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            page_errors.append(message.text)

    def create_page(name="Mei", role="reviewer", server=None, **device_options):
        browser_context = create_browser_context(
            browser, server or request.getfixturevalue("default_server"), name, role, **device_options
        )
        browser_contexts.append(browser_context)
        browser_context.on("console", record_csp_violation)
        # By design, rejected requests reach the page's banner as `ApiError` or plain `Error` exceptions.
        browser_context.on(
            "weberror",
            lambda web_error: (
                web_error.error.name in ("Error", "ApiError") or page_errors.append(web_error.error)
            ),
        )
        return browser_context.new_page()

    yield create_page
    for browser_context in browser_contexts:
        browser_context.close()
    assert page_errors == []


@pytest.fixture(scope="session")
def server_admin_client(default_server):
    return default_server.create_client("admin", "checker")


@pytest.fixture(scope="session")
def forest():
    return draw_forest(*IMAGE_SIZE)


@pytest.fixture(scope="session")
def forest_jpeg(tmp_path_factory, forest):
    path = tmp_path_factory.mktemp("forest") / "forest.jpg"
    Image.fromarray(forest.pixels).save(path, quality=90)
    return path


@dataclass
class SeededSurvey:
    client: object
    job: object
    image_id: int

    @property
    def id(self):
        return self.job.survey_id

    @property
    def url(self):
        return f"/ui/surveys/{self.id}"

    def list_trees(self, **filters):
        """Return the trees that match `filters`, by descending score as on the review page."""
        trees = fetch_all_items(self.client, f"/surveys/{self.id}/trees")
        matching_trees = [tree for tree in trees if filters.items() <= tree.items()]
        return sorted(matching_trees, key=lambda tree: -(tree["score"] or 0))

    def list_verdicts(self, tree):
        return self.client.get(f"/trees/{tree['id']}/verdicts").json()["items"]

    def list_decisions(self, tree):
        return [verdict["decision"] for verdict in self.list_verdicts(tree)]


@pytest.fixture(scope="session")
def create_survey(default_server, server_admin_client, forest_jpeg):
    """A function that creates a survey of one image with `tree_count` suspected trees.

    With `existing_survey`, it adds the image to that survey instead.
    """

    def seed_survey(tree_count, survey=None, existing_survey=None, **options):
        job = (
            existing_survey.job
            if existing_survey
            else create_finished_job(default_server.context, survey or uuid.uuid4().hex)
        )
        boxes = generate_grid_boxes(IMAGE_SIZE, tree_count)
        return SeededSurvey(
            server_admin_client,
            job,
            add_image_with_trees(default_server.context, job, forest_jpeg, IMAGE_SIZE, boxes, **options).id,
        )

    return seed_survey
