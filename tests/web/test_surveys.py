import shutil

from playwright.sync_api import expect

from testing.deployment import Deployment, fetch_all_items
from testing.services import wait_until
from tests.web.page_actions import get_button
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Job
from wiltwatch_app.tasks.queue import enqueue_task


def test_setup_link_creates_admin_and_sample_survey(open_page, tmp_path):
    with Deployment(tmp_path) as server:
        page = open_page(None, server=server)
        page.goto("/")
        expect(page.get_by_text("There is no admin yet.")).to_be_visible()
        page.goto(server.startup_url)
        page.get_by_label("Name").fill("Li Mei")
        page.get_by_label("Password").fill("a long password")
        page.keyboard.press("Enter")

        get_button(page, "Create the sample survey").click()
        expect(page.get_by_text("This is a generated sample.")).to_be_visible()
        expect(page.locator("#jobs .state")).to_have_text("Done", timeout=300_000)
        expect(page.get_by_role("link", name="Review one at a time")).to_be_visible()
        expect(page.locator("#area")).to_have_text("2.76 ha")

        get_button(page, "Sign out").click()
        page.goto("/ui/surveys/1")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(server.startup_url)
        expect(page.get_by_text("This link is used up")).to_be_visible()


def test_directory_upload_retries_and_shows_file_error(open_page, forest_jpeg, tmp_path):
    directory = tmp_path / "Ridge flight"
    directory.mkdir()
    shutil.copy(forest_jpeg, directory / "good.jpg")
    (directory / "cut.jpg").write_bytes(forest_jpeg.read_bytes()[:5000])
    (directory / "flight.MP4").write_bytes(b"video")
    (directory / "._good.jpg").write_bytes(b"resource fork")
    page = open_page()
    page.goto("/ui")
    page.route("**/jobs", lambda route: route.abort(), times=1)
    page.locator("#folder-input").set_input_files(directory)
    expect(page.get_by_label("Survey name")).to_have_value("Ridge flight")
    page.keyboard.press("Enter")

    upload = page.locator(".upload")
    expect(upload).to_contain_text("The server cannot be reached.")
    expect(upload).to_contain_text("1 file of another kind is left out.")
    expect(upload.get_by_role("progressbar")).to_have_count(2)
    get_button(upload, "Try again").click()

    expect(page.locator("#jobs .state")).to_have_text("Done · 1 failed")
    expect(page.locator(".files li").first).to_contain_text("Copy it from the card again.")
    expect(page.locator(".files").get_by_role("link", name="good.jpg")).to_be_visible()
    page.locator(".left-out").get_by_text("1 file of another kind is left out. (MP4)").click()
    expect(page.locator(".left-out li")).to_have_text(["Ridge flight/flight.MP4"])
    with page.expect_response("**/retry") as retry_response:
        get_button(page, "Try again").click()
    assert retry_response.value.json()["failed_images"] == 0


def test_upload_resubmits_after_invalid_field_is_corrected(open_page, forest_jpeg):
    page = open_page()
    page.goto("/ui")
    page.get_by_text("Resolution, coordinate system and elevation").click()
    page.get_by_label("Centimetres a pixel").press_sequentially("5e")
    page.get_by_label("EPSG code of side files").fill("EPSG:1")
    page.locator("#files-input").set_input_files(forest_jpeg)
    page.get_by_label("Survey name").fill("Corrected fields")
    page.keyboard.press("Enter")
    upload = page.locator(".upload")
    expect(upload).to_contain_text("Centimetres a pixel: ")
    page.get_by_label("Centimetres a pixel").fill("8")
    get_button(upload, "Try again").click()
    expect(upload).to_contain_text("EPSG:1")
    page.get_by_label("EPSG code of side files").fill("")
    get_button(upload, "Try again").click()
    expect(page.get_by_role("heading", name="Corrected fields", level=1)).to_be_visible()


def test_survey_page_cancels_running_upload_and_queued_job(
    open_page, create_survey, server_admin_client, default_server
):
    def drop_file():
        files = page.evaluate_handle(
            "const files = new DataTransfer(); files.items.add(new File(['x'], 'a.jpg')); files"
        )
        page.dispatch_event(".drop", "drop", {"dataTransfer": files})

    survey, page = create_survey(0), open_page()
    with default_server.context.database.open_transaction() as db:
        db.get(Job, survey.job.id).status = "queued"
        enqueue_task(
            db, "inspect", survey_id=survey.id, job_id=survey.job.id, image_id=survey.image_id, delay_s=3600
        )
        db.get(Image, survey.image_id).status = "queued"
    page.goto(survey.url)
    get_button(page.locator("#jobs"), "Cancel").click()
    expect(page.locator("#jobs .state")).to_have_text("Cancelled")

    pending_routes = []
    page.route("**/jobs", lambda route: pending_routes.append(route))
    drop_file()
    expect(page.locator(".upload")).to_contain_text("Sending: 0 of 1")
    with page.expect_event("requestfailed"):
        get_button(page.locator(".upload"), "Cancel").click()
    assert len(fetch_all_items(server_admin_client, f"/jobs?survey_id={survey.id}")) == 1

    page.unroute_all()
    drop_file()
    expect(page.locator("#jobs > li")).to_have_count(2)


def test_upload_batches_group_sidecars_by_directory(open_page):
    page = open_page()
    page.goto("/ui")
    paths = [f"day/a/{number:03}.jpg" for number in range(201)]
    paths += ["day/a/200.jgw", "day/a/pos.csv", "day/b/000.jpg", "day/b/._000.jpg", "day/all.csv"]
    paths += ["day/$RECYCLE.BIN/deleted.jpg", "day/b/@eaDir/000.jpg/thumb.jpg", "day/b/000.jpegw"]
    batches = page.evaluate(
        """async (paths) => {
          const { inBatches, isWanted } = await import("/ui/static/any/js/choosing-files.js");
          const chosen = paths.map((path) => ({ path, file: { size: 1 } })).filter(isWanted);
          return inBatches(chosen).map((batch) => batch.map(({ path }) => path));
        }""",
        paths,
    )
    assert batches == [
        ["day/a/pos.csv", *paths[:200]],
        ["day/a/pos.csv", "day/a/200.jgw", "day/a/200.jpg"],
        ["day/b/000.jpegw", "day/b/000.jpg"],
        ["day/all.csv"],
    ]


def test_admin_page_manages_users_keys_and_jobs(open_page, create_survey, server_admin_client):
    survey, page = create_survey(1), open_page("Root", "admin")
    server_admin_client.post(
        f"/trees/{survey.list_trees()[0]['id']}/verdicts", json={"decision": "confirmed"}
    )
    page.goto("/ui/admin")

    def is_each_runner_listed_once():
        # The server is shared, and has a second runner if an earlier test gave it a backlog.
        names = [worker["name"] for worker in server_admin_client.get("/queue").json()["workers"]]
        return names and page.locator("#workers tr th").all_text_contents() == names

    wait_until(is_each_runner_listed_once, "the list of runners", 60)

    form = page.locator("#new-user")
    form.get_by_label("Name").fill("Chen")
    form.get_by_label("Password").fill("a long password")
    get_button(form, "Add the user").click()
    user_row = page.locator("#users tr", has_text="Chen")
    get_button(user_row, "Disable").click()
    expect(user_row).to_contain_text("Disabled")

    page.locator("#new-key").get_by_label("Name").fill("ridge station")
    get_button(page, "Create a key").click()
    expect(page.locator("#secret")).not_to_be_empty()
    auth_headers = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
    assert server_admin_client.get("/me", headers=auth_headers).json()["role"] == "station"
    get_button(page.locator("#keys tr", has_text="ridge station"), "Revoke").click()
    get_button(page.get_by_role("dialog"), "Revoke").click()
    expect(page.locator("#keys tr", has_text="ridge station")).to_contain_text("Revoked")
    assert server_admin_client.get("/me", headers=auth_headers).status_code == 401

    job_row = page.locator("#jobs tr").filter(has=page.get_by_text(f"Job {survey.job.id}", exact=True))
    get_button(job_row, "Move").click()
    page.get_by_label("Survey name").fill("The right survey")
    page.keyboard.press("Enter")
    get_button(page, "Start a new survey").click()
    expect(job_row).to_contain_text("The right survey")
    get_button(job_row, "Delete").click()
    get_button(page.get_by_role("dialog"), "Delete").click()
    get_button(page.get_by_role("dialog"), "Delete the verdicts too").click()
    expect(job_row).to_have_count(0)
    assert server_admin_client.get(f"/jobs/{survey.job.id}").status_code == 404
