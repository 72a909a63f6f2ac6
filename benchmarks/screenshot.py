"""Regenerate the README's screenshot of the review page from the sample survey.

python -m benchmarks.screenshot
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from testing.browser import create_browser_context, launch_chromium
from testing.deployment import ROOT, Deployment, fetch_all_items, wait_for_job

SCREENSHOT_PATH = ROOT / "docs" / "review.png"


def main() -> None:
    with (
        TemporaryDirectory() as directory,
        Deployment(Path(directory)) as server,
        launch_chromium() as browser,
    ):
        client = server.create_client("reviewer")
        survey_url = f"/surveys/{client.post('/sample-survey').raise_for_status().json()['id']}"
        wait_for_job(client, fetch_all_items(client, "/jobs")[0])
        trees = sorted(fetch_all_items(client, f"{survey_url}/trees"), key=lambda tree: -tree["score"])
        # Stop partway through the review, at a tree with several views.
        target_tree = max(trees[5:20], key=lambda tree: tree["view_count"])
        page = create_browser_context(
            browser, server, "reviewer", "reviewer", viewport={"width": 1280, "height": 800}
        ).new_page()
        page.goto(f"/ui{survey_url}/review")
        for tree in trees[: trees.index(target_tree)]:
            page.get_by_alt_text(f"Tree {tree['number']}", exact=True).wait_for()
            page.keyboard.press("c")
        page.get_by_text("All saved").wait_for()
        page.wait_for_timeout(2000)
        page.screenshot(path=SCREENSHOT_PATH)
    print(f"Wrote {SCREENSHOT_PATH}")


if __name__ == "__main__":
    main()
