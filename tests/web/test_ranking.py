import re

import numpy as np
from playwright.sync_api import expect
from sqlalchemy import select, update

from testing.services import wait_until
from tests.web.page_actions import press_verdict_keys, wait_until_tree_visible
from wiltwatch_app.db.images import Detection
from wiltwatch_app.db.trees import Tree, View


def store_predictions(context, tree_groups):
    """Give each of `tree_groups` its own embedding, and every tree the predicted stage grey."""
    with context.database.open_transaction() as db:
        for trees, embedding in zip(tree_groups, np.eye(128, dtype=np.int8), strict=False):
            tree_ids = [tree["id"] for tree in trees]
            detection_ids = select(View.detection_id).where(View.tree_id.in_(tree_ids))
            db.execute(
                update(Detection).where(Detection.id.in_(detection_ids)).values(embedding=embedding.tobytes())
            )
            db.execute(update(Tree).where(Tree.id.in_(tree_ids)).values(predicted_stage="grey"))


def test_review_page_reorders_held_trees_and_shows_agreement(open_page, create_survey, default_server):
    survey, page = create_survey(50), open_page()
    create_survey(0, existing_survey=survey, name="missed.jpg")
    trees = survey.list_trees()
    roofs, pines = trees[:25], trees[25:]
    store_predictions(default_server.context, [roofs, pines])
    page.goto(f"{survey.url}/review")
    wait_until_tree_visible(page, roofs[0])
    for examples, decision in ((roofs[15:], "rejected"), (pines[15:], "confirmed")):
        for tree in examples:
            survey.client.post(
                f"/trees/{tree['id']}/verdicts", json={"decision": decision}
            ).raise_for_status()
    wait_until(
        lambda: not survey.client.get(f"/surveys/{survey.id}/ranking").json()["updating"], "the ranking"
    )

    press_verdict_keys(page, roofs, "xxxxx")
    expect(page.locator("#remaining")).to_have_text(re.compile(r"About 1\d diseased trees are left"))
    press_verdict_keys(page, roofs[5:], "xxxx")
    pine_titles = "|".join(f"^Tree {tree['number']}$" for tree in pines[:15])
    expect(page.locator("#crown img")).to_have_attribute("alt", re.compile(pine_titles))
    expect(page.locator("#facts")).to_contain_text("Seen in1 of 2 photosPredicted stageGrey")
    expect(page.get_by_role("link", name="missed.jpg")).to_be_visible()
    page.keyboard.press("c")
    wait_until(
        lambda: len(survey.list_trees(status="confirmed", stage=None)) == 11, "a verdict without a stage"
    )

    page.get_by_text("Filter", exact=True).press("Enter")
    page.get_by_label("Seen in at least").fill("2")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No more trees match the filter")).to_be_visible()
