"""Fixtures for surveys of small mosaics, in which a tree is specified only by its position in metres."""

import pytest
from sqlalchemy import select

from testing.image_rows import add_image, finish_run
from wiltwatch_app.db.images import Detection, Image
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.trees import Tree, TreeState, View
from wiltwatch_app.geo.map_placement import MapPlacement
from wiltwatch_app.trees.linking import link_survey

GSD_M = 0.1
# The pattern has no self-similar subset, so matching is unambiguous.
TREE_POSITIONS = [(20, 20), (24, 21), (50, 30), (70, 62), (31, 75), (80, 15)]


def make_boxes(positions, radius_m=1.5):
    return [
        [(value + side * radius_m) / GSD_M for side in (-1, 1) for value in position]
        for position in positions
    ]


class SurveyBuilder:
    """Builds and queries a test survey. Positions are metres right and down from an image's top left."""

    def __init__(self, context, name):
        self.context = context
        self.image_count = 0
        with context.database.open_transaction() as db:
            db.add(survey := Survey(name=name))
        self.id = survey.id

    def add_mosaic(self, positions, east_m=0.0, south_m=0.0, **columns):
        """Add a 100 m square mosaic, georeferenced `east_m` and `south_m` off, and return its id."""
        self.image_count += 1
        transform = (GSD_M, 0, 284_000 + east_m, 0, -GSD_M, 4_007_000 - south_m)
        placement = MapPlacement(width=1000, height=1000, crs="EPSG:32651", transform=transform)
        with self.context.database.open_transaction() as db:
            sha256 = f"{self.id:032}{self.image_count:032}"
            return add_image(db, self.id, placement, make_boxes(positions), **{"sha256": sha256} | columns).id

    def rerun_image(self, image_id, positions):
        with self.context.database.open_transaction() as db:
            finish_run(db, db.get(Image, image_id), make_boxes(positions))

    def run_linking(self, before_save=lambda: None):
        save = link_survey(self.context, self.id)
        before_save()
        with self.context.database.open_transaction() as db:
            save(db)

    def find_view(self, image_id, position):
        with self.context.database.open_read_session() as db:
            views = db.scalars(select(View).where(View.image_id == image_id))
            matching = [
                v for v in views if v.x0 < position[0] / GSD_M < v.x1 and v.y0 < position[1] / GSD_M < v.y1
            ]
            return matching[0] if matching else None

    def find_tree(self, image_id, position):
        return self.get_tree(self.find_view(image_id, position).tree_id)

    def get_tree(self, tree_id):
        with self.context.database.open_read_session() as db:
            return db.get(Tree, tree_id)

    def list_live_trees(self):
        with self.context.database.open_read_session() as db:
            query = select(Tree).where(Tree.survey_id == self.id, Tree.state == TreeState.LIVE)
            return db.scalars(query.order_by(Tree.number)).all()

    def get_detection_groups(self):
        """Return each tree as a set of (sha256, x0, y0) detection keys, independent of upload order."""
        with self.context.database.open_read_session() as db:
            views = db.execute(
                select(View.tree_id, Image.sha256, Detection.x0, Detection.y0)
                .join(Detection, Detection.id == View.detection_id)
                .join(Image, Image.id == View.image_id)
                .where(Image.survey_id == self.id)
            ).all()
        return {frozenset(view[1:] for view in views if view[0] == tree) for tree in {v[0] for v in views}}


@pytest.fixture
def survey_builder(context):
    return SurveyBuilder(context, "spring")


@pytest.fixture
def post_verdict(reviewer_client):
    def send_verdict(tree, decision="confirmed", **fields):
        response = reviewer_client.post(f"/trees/{tree.id}/verdicts", json={"decision": decision} | fields)
        assert response.status_code == 201, response.text
        return response.json()

    return send_verdict
