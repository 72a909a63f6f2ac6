import numpy as np

from testing.deployment import fetch_all_items
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.sample.forest import draw_forest
from wiltwatch_app.sample.survey import create_sample_survey


def test_draw_forest_is_deterministic_for_seed():
    first, repeated, other = (draw_forest(400, 300, wilted=3, seed=seed) for seed in (1, 1, 2))
    assert (first.pixels == repeated.pixels).all() and first.crowns == repeated.crowns
    assert first.crowns != other.crowns


def test_draw_forest_boxes_contain_all_red_pixels():
    forest = draw_forest(700, 500, wilted=5)
    red_mask = forest.pixels[..., 0] > forest.pixels[..., 1].astype(int) + 12
    assert len(forest.crowns) == 5
    for x0, y0, x1, y1 in forest.crowns:
        assert red_mask[y0:y1, x0:x1].mean() > 0.35
        red_mask[y0 - 1 : y1 + 1, x0 - 1 : x1 + 1] = False
    assert not red_mask.any()


def test_create_sample_survey_is_idempotent_and_links_duplicate_detections(
    context, db, row_factory, reviewer_client, run_tasks
):
    account = row_factory.create_account()
    survey_id = create_sample_survey(context, account).id
    assert create_sample_survey(context, account).id == survey_id
    run_tasks()
    assert db.get(Survey, survey_id).sample
    [job] = reviewer_client.get("/jobs").json()["items"]
    assert (job["status"], job["failed_images"]) == ("done", 0)
    detections = fetch_all_items(reviewer_client, f"/jobs/{job['id']}/detections")
    assert np.isfinite([detection["lon"] for detection in detections]).all()
    # The forest has 48 wilted crowns, and many of them also appear in the photos.
    assert 42 <= len({detection["tree_id"] for detection in detections}) <= 54 < len(detections)
