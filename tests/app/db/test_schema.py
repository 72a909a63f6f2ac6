import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from wiltwatch_app.db.base import Base


@pytest.mark.both_databases
def test_migrated_schema_matches_orm_metadata(db):
    assert compare_metadata(MigrationContext.configure(db.connection()), Base.metadata) == []


def test_row_factory_and_client_fixtures_are_consistent(row_factory, reviewer_client, anonymous_client):
    outline = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}
    assert row_factory.create_tree(mask=outline).best_view.mask == outline
    assert anonymous_client.get("/health").status_code == 200
    assert anonymous_client.get("/nowhere").status_code == 401
    assert reviewer_client.get("/nowhere").json()["status"] == 404
