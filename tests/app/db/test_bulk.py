import pytest
from sqlalchemy import select

from wiltwatch_app.db.bulk import insert_rows, update_rows
from wiltwatch_app.db.trees import Tree, TreeState


@pytest.mark.both_databases
def test_bulk_writes_preserve_order_defaults_and_exact_values(db, row_factory):
    survey_id, note = row_factory.create_survey().id, "松 '\"\\ %s :x"
    insert_rows(db, Tree, [{"survey_id": survey_id, "number": number, "lon": 1.0} for number in (3, 1, 2)])
    trees = db.scalars(select(Tree).order_by(Tree.id)).all()
    changes = [{"lon": 0.1 + 0.2, "field_note": note}, {"lon": None, "state": TreeState.MERGED}]
    update_rows(db, Tree, [{"id": tree.id} | change for tree, change in zip(trees, changes, strict=False)])
    assert [(tree.number, tree.lon, tree.state, tree.field_note) for tree in trees] == [
        (3, 0.1 + 0.2, "live", note),
        (1, None, "merged", None),
        (2, 1.0, "live", None),
    ]
