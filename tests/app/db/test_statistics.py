import pytest
from sqlalchemy import text

from wiltwatch_app.db import statistics
from wiltwatch_app.db.bulk import insert_rows
from wiltwatch_app.db.trees import Tree


@pytest.mark.parametrize("context", ["postgresql"], indirect=True)
def test_refresh_statistics_analyzes_modified_table_once(context, row_factory, monkeypatch):
    monkeypatch.setattr(statistics, "MIN_MODIFIED_ROWS", 1000)
    survey_id = row_factory.create_survey().id
    with context.database.open_transaction() as db:
        insert_rows(db, Tree, [{"survey_id": survey_id, "number": number} for number in range(2000)])
        db.execute(text("SELECT pg_stat_force_next_flush()"))
    analyze_counts = []
    for _ in range(2):
        statistics.refresh_statistics(context.database)
        with context.database.open_read_session() as db:
            analyze_counts.append(
                db.scalar(text("SELECT pg_stat_get_analyze_count(CAST('trees' AS regclass))"))
            )
            plan = db.scalar(text(f"EXPLAIN (FORMAT JSON) SELECT * FROM trees WHERE survey_id = {survey_id}"))
        assert plan[0]["Plan"]["Plan Rows"] == 2000
    assert analyze_counts[0] == analyze_counts[1]
