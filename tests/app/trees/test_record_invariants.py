"""Seeded stateful property test: no sequence of operations loses a record or changes its subject.

The model stores, for each record, the view that the client looked at. It does not know about merges.
"""

import random
from collections import Counter

import pytest
from sqlalchemy import select

from tests.app.trees.conftest import TREE_POSITIONS, SurveyBuilder
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.trees import IS_LIVE_TREE, Tree
from wiltwatch_app.db.work_orders import WorkOrder
from wiltwatch_app.fieldwork.work_orders.progress import build_item_query
from wiltwatch_app.review import corrections, verdicts
from wiltwatch_app.review.schemas import load_tree_cards
from wiltwatch_app.trees import state

STEP_COUNT = 70
# Linking joins the shared crowns. Each image also has one crown that only a manual merge joins to others.
SHARED_POSITIONS = TREE_POSITIONS[2:5]
UNLINKED_POSITIONS = [(10, 50), (45, 55), (85, 85), (90, 40)]
RESTORED_FIELDS = {"id", "number", "status", "verdict_id", "stage", "reason", "felled", "ground_check"}


class RecordMachine:
    def __init__(self, context, row_factory, client, seed):
        self.context, self.client, self.random = context, client, random.Random(seed)
        self.surveys = {name: SurveyBuilder(context, name) for name in ("north", "south")}
        self.positions_by_image, job_ids = {}, []
        for name, position in zip(("south", "north", "north", "north"), UNLINKED_POSITIONS, strict=True):
            image_id = self.surveys[name].add_mosaic([*SHARED_POSITIONS, position])
            self.positions_by_image[image_id] = [*SHARED_POSITIONS, position]
            job_ids.append(row_factory.create_job(row_factory.db.get(Image, image_id)).id)
        # One job stays in each survey, because a survey with no job is deleted.
        self.movable_job_ids = job_ids[2:]
        self.subjects = {}  # view id by (kind, record id)
        self.unanchored_keys = set()
        self.active_findings = {}  # finding by field record id
        self.corrected_boxes = {}  # by view id
        self.applied_counts = Counter()
        self.crew_name, self.item_count = row_factory.create_account(role="crew").name, 0
        self.link_surveys()
        self.load_state()

    def load_state(self):
        with self.context.database.open_read_session() as db:
            rows = db.scalars(select(Tree).where(IS_LIVE_TREE).order_by(Tree.id)).all()
            self.trees = load_tree_cards(db, [row.id for row in rows])
            self.field_records = {row.id: state.list_field_records(db, row) for row in rows}
            self.order_items = db.execute(
                build_item_query().with_only_columns(Tree.survey_id, WorkOrder.survey_id)
            ).all()
            self.histories = {
                row.id: [("verdict", verdict.client_id) for verdict in verdicts.list_verdicts(db, row)]
                + [("correction", correction.id) for correction in corrections.list_corrections(db, row)]
                + [
                    ("field", record.client_id)
                    for record in self.field_records[row.id]
                    if not record.source_id
                ]
                for row in rows
            }

    def post(self, url, **body):
        return self.client.post(url, json=body).raise_for_status().json()

    def choose_view(self, condition=lambda tree: True):
        tree = self.random.choice([tree for tree in self.trees if condition(tree)])
        return tree, self.random.choice(tree.views)

    def post_verdict(self):
        tree, view = self.choose_view()
        decision = self.random.choice(["confirmed"] * 4 + ["rejected", "unsure"])
        body = {"decision": decision, "image_id": view.image_id, "supersedes": tree.verdict_id}
        self.subjects["verdict", self.post(f"/trees/{tree.id}/verdicts", **body)["id"]] = view.id
        assert self.client.get(f"/trees/{tree.id}").json()["status"] == decision

    def undo_verdict(self):
        tree, view = self.choose_view(lambda tree: tree.status != "suspected")
        body = {"decision": "cleared", "image_id": view.image_id, "supersedes": tree.verdict_id}
        undo_id = self.post(f"/trees/{tree.id}/verdicts", **body)["id"]
        self.subjects["verdict", undo_id] = self.subjects["verdict", tree.verdict_id]

    def correct_crown(self):
        tree, view = self.choose_view()
        box = tuple(edge + self.random.uniform(-1, 1) for edge in view.box)
        body = {"image_id": view.image_id, "box": box, "supersedes": view.correction_id}
        views = self.post(f"/trees/{tree.id}/corrections", **body)["views"]
        [correction_id] = [other["correction_id"] for other in views if other["id"] == view.id]
        self.subjects["correction", correction_id], self.corrected_boxes[view.id] = view.id, box

    def add_field_record(self):
        tree, view = self.choose_view(lambda tree: tree.status == "confirmed")
        finding = self.random.choice(["felled", "felled", "pine_wilt", "other_cause"])
        record_id = self.post(f"/trees/{tree.id}/field-records", finding=finding, image_id=view.image_id)[
            "id"
        ]
        self.subjects["field", record_id], self.active_findings[record_id] = view.id, finding

    def withdraw_field_record(self):
        record_id = self.random.choice(list(self.active_findings))
        view_id = self.subjects["field", record_id]
        [tree] = [tree for tree in self.trees if view_id in [view.id for view in tree.views]]
        withdrawal = self.post(f"/trees/{tree.id}/field-records", finding="cleared", withdraws=record_id)
        self.subjects["field", withdrawal["id"]] = view_id
        del self.active_findings[record_id]

    def assign_trees(self):
        tree, _ = self.choose_view(lambda tree: tree.status == "confirmed")
        body = {"crew": self.crew_name, "filter": {}}
        response = self.client.post(f"/surveys/{tree.survey_id}/work-orders", json=body)
        assert response.status_code in (201, 409)
        self.item_count += response.json().get("tree_count", 0)

    def check_order_items(self):
        assert len(self.order_items) == self.item_count
        assert all(tree_survey_id == order_survey_id for tree_survey_id, order_survey_id in self.order_items)

    def merge_trees(self):
        first, second = self.random.choice(
            [
                (first, second)
                for first in self.trees
                for second in self.trees
                if first.survey_id == second.survey_id
                and {view.image_id for view in first.views}.isdisjoint(view.image_id for view in second.views)
                and {first.status, second.status} != {"confirmed", "rejected"}
            ]
        )
        self.post(f"/trees/{first.id}/merge", tree_id=second.id)
        return first, second

    def merge_and_split_trees(self):
        first, second = self.merge_trees()
        self.post(f"/trees/{first.id}/split", view_ids=[view.id for view in second.views])
        for tree in (first, second):
            actual = self.client.get(f"/trees/{tree.id}").json()
            assert {name: actual[name] for name in RESTORED_FIELDS} == tree.model_dump(
                include=RESTORED_FIELDS
            )
            assert {view["id"] for view in actual["views"]} == {view.id for view in tree.views}

    def split_tree(self):
        tree, _ = self.choose_view(lambda tree: len(tree.views) > 1)
        views = self.random.sample(tree.views, self.random.randrange(1, len(tree.views)))
        self.post(f"/trees/{tree.id}/split", view_ids=[view.id for view in views])

    def move_job(self):
        survey_name = self.random.choice(list(self.surveys))
        self.post(f"/jobs/{self.random.choice(self.movable_job_ids)}/move", survey=survey_name)
        self.link_surveys()

    def rerun_image(self):
        image_id, positions = self.random.choice(list(self.positions_by_image.items()))
        self.surveys["north"].rerun_image(image_id, self.random.sample(positions, self.random.randint(2, 4)))
        self.link_surveys()

    def link_surveys(self):
        for survey in self.surveys.values():
            survey.run_linking()

    def run_step(self, operation):
        previous_verdict_ids = {tree.verdict_id for tree in self.trees if tree.status != "suspected"}
        try:
            operation()
        except IndexError:  # `random.choice` found no tree that meets the operation's precondition.
            return
        self.applied_counts[operation.__name__] += 1
        self.load_state()
        if operation not in (self.post_verdict, self.undo_verdict, self.merge_trees):
            assert previous_verdict_ids <= {tree.verdict_id for tree in self.trees}
        for tree in self.trees:
            self.check_tree(tree)
        self.check_order_items()
        live_keys = Counter(key for history in self.histories.values() for key in history)
        assert set(live_keys.values()) <= {1}
        assert self.subjects.keys() - self.unanchored_keys <= live_keys.keys() <= self.subjects.keys()

    def check_tree(self, tree):
        history, view_ids = self.histories[tree.id], {view.id for view in tree.views}
        assert len({view.image_id for view in tree.views}) == len(tree.views) == tree.view_count > 0
        if tree.status == "suspected":
            # Undone verdicts do not stop a rerun or linking from replacing the tree's views.
            self.unanchored_keys.update(key for key in history if key[0] == "verdict")
        else:
            assert ("verdict", tree.verdict_id) in history
        assert all(self.subjects[key] in view_ids for key in history if key not in self.unanchored_keys)
        assert all(view.box == self.corrected_boxes.get(view.id, view.box) for view in tree.views)
        original_ids = [record.source_id or record.client_id for record in self.field_records[tree.id]]
        findings = [self.active_findings[key] for key in original_ids if key in self.active_findings]
        assert tree.felled == ("felled" in findings)
        assert tree.ground_check == next(
            (finding for finding in reversed(findings) if finding != "felled"), None
        )


@pytest.mark.parametrize("seed", [0])
def test_random_operations_preserve_records_and_their_subjects(context, row_factory, admin_client, seed):
    machine = RecordMachine(context, row_factory, admin_client, seed)
    weights = {
        machine.post_verdict: 5,
        machine.undo_verdict: 1,
        machine.correct_crown: 2,
        machine.add_field_record: 3,
        machine.withdraw_field_record: 1,
        machine.assign_trees: 2,
        machine.merge_trees: 2,
        machine.merge_and_split_trees: 2,
        machine.split_tree: 3,
        machine.move_job: 2,
        machine.rerun_image: 2,
    }
    for operation in machine.random.choices(list(weights), list(weights.values()), k=STEP_COUNT):
        machine.run_step(operation)
    assert len(machine.applied_counts) == len(weights)
