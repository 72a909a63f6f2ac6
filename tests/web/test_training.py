"""End-to-end retraining on a dedicated server, with a short run of the real trainer."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from testing.deployment import Deployment, fetch_all_items, submit_job, wait_for_job
from testing.services import wait_until
from tests.model_archives import make_model_files, make_model_zip
from tests.split_locations import find_corner_in_splits
from wiltwatch_app.sample.files import write_mosaic
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_models.core.boxes import match_boxes
from wiltwatch_models.core.extras import can_train
from wiltwatch_models.core.model_card import read_card

TRAINING_TIMEOUT_MS = 600_000


def submit_forest(api, directory, split, seed, survey):
    forest = draw_forest(640, 640, wilted=14, seed=seed)
    east, north = find_corner_in_splits(split)
    write_mosaic(forest, directory / f"{seed}.tif", (east + 20, north - 20))
    return forest, wait_for_job(api, submit_job(api, [directory / f"{seed}.tif"], survey=survey))


def review_trees(api, forest, job):
    """Confirm the true crowns, reject the rest, and add those that were missed."""
    url = f"/images/{job['images'][0]['id']}"
    trees = fetch_all_items(api, f"{url}/trees")
    matches = match_boxes([tree["views"][0]["box"] for tree in trees], forest.crowns)
    for index, tree in enumerate(trees):
        api.post(
            f"/trees/{tree['id']}/verdicts",
            json={"decision": "confirmed" if index in matches else "rejected"},
        )
    for index in set(range(len(forest.crowns))) - set(matches.values()):
        api.post(f"{url}/trees", json={"box": [float(coordinate) for coordinate in forest.crowns[index]]})
    return url


def get_detection_model_versions(api, job):
    return {detection["model_version"] for detection in fetch_all_items(api, f"/jobs/{job['id']}/detections")}


@pytest.mark.skipif(not can_train(), reason="the torch extra is not installed")
def test_models_page_retrains_compares_activates_reruns_and_rolls_back(open_page, tmp_path):
    starter_version = read_card().version
    with Deployment(tmp_path / "office") as server:
        api, page = server.create_client("admin", "script"), open_page("Root", "admin", server)
        page.goto("/ui/models")
        expect(page.locator("#not-ready")).to_contain_text("Confirm 10 more trees first.")
        forest, job = submit_forest(api, tmp_path, "train", 1, "North")
        review_trees(api, forest, job)
        held_out_forest, second_job = submit_forest(api, tmp_path, "test", 2, "North")
        held_out_url = review_trees(api, held_out_forest, second_job)
        trees_url = f"/surveys/{job['survey_id']}/trees"
        decided_statuses = {tree["number"]: tree["status"] for tree in fetch_all_items(api, trees_url)}

        page.reload()
        page.get_by_label("Minutes of learning").fill("0.02")
        page.get_by_role("button", name="Retrain").click()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Resume").click()
        wait_until(lambda: api.get("/trainings/1").json()["phase"] == "learning", "the learning")
        _, concurrent_job = submit_forest(api, tmp_path, "val", 3, "South")
        assert (concurrent_job["status"], api.get("/trainings/1").json()["status"]) == ("done", "running")

        comparison = page.locator("#comparison")
        expect(comparison).to_contain_text(
            "No held-out area is marked as fully checked", timeout=TRAINING_TIMEOUT_MS
        )
        assert comparison.get_by_role("link").get_attribute("href").startswith(f"/ui{held_out_url}?tree=")
        api.post(f"{held_out_url}/checked-areas", json={"box": [0, 0, 640, 640]}).raise_for_status()
        page.get_by_role("button", name="Compare again").click()
        expect(comparison).to_contain_text(
            f"Scored on {len(held_out_forest.crowns)} confirmed trees in 0.26 ha"
        )
        candidate_version = api.get("/trainings/1").json()["model_version"]
        expect(page.locator("#active")).to_contain_text(starter_version)

        comparison.get_by_role("button", name="Activate").click()
        page.get_by_role("row", name="North").get_by_role("button", name="Search again").click()
        expect(page.locator("#surveys th")).to_have_text(["South"])
        rerun_statuses = {tree["number"]: tree["status"] for tree in fetch_all_items(api, trees_url)}
        assert {
            number: status for number, status in rerun_statuses.items() if status != "suspected"
        } == decided_statuses
        assert get_detection_model_versions(api, job) == {candidate_version}

        page.get_by_role("button", name=f"Roll back to {starter_version}").click()
        expect(page.locator("#active")).to_contain_text(starter_version)
        assert get_detection_model_versions(api, submit_forest(api, tmp_path, "train", 4, "West")[1]) == {
            starter_version
        }

        # A model with no detections differs from the starter model at every tree that the starter detected.
        (tmp_path / "blind.zip").write_bytes(
            make_model_zip(make_model_files(threshold=1, candidate_threshold=1))
        )
        page.locator("#add-model input").set_input_files(tmp_path / "blind.zip")
        page.get_by_role("button", name="Add the model").click()
        expect(comparison).to_contain_text(f"0% (0 / {len(held_out_forest.crowns)})")
        expect(comparison).to_contain_text("Trees that the candidate misses")
        comparison.locator("img").first.scroll_into_view_if_needed()
        expect(comparison.locator("img").first).not_to_have_js_property("naturalWidth", 0)
        violations = Axe().run(page).response["violations"]
        assert [
            violation["id"] for violation in violations if violation["impact"] in ("serious", "critical")
        ] == []
        page.close()
