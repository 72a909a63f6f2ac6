"""Refreshing PostgreSQL's planner statistics, so that queries on a new survey are fast immediately.

The planner estimates one row for a survey that it has not sampled, and sorts the whole survey for each page.
Autovacuum runs once a minute, and skips a survey that is less than a tenth of the table.
"""

from sqlalchemy import text

from wiltwatch_app.db.database import Database

# A poor plan over fewer rows than this costs only milliseconds.
MIN_MODIFIED_ROWS = 10_000

# A table with steady writes is analyzed once a minute, and immediately if a fifth of its rows have changed.
_SELECT_STALE_TABLES = text("""
    SELECT CAST(CAST(relid AS regclass) AS text) FROM pg_stat_user_tables
    WHERE schemaname = current_schema() AND n_mod_since_analyze >= :min_rows AND (
        n_mod_since_analyze >= :min_rows + n_live_tup / 5
        OR greatest(last_analyze, last_autoanalyze, '-infinity') < now() - interval '1 minute'
    )
""")


def refresh_statistics(database: Database) -> None:
    """Run ANALYZE on tables with stale statistics, without blocking readers or writers.

    Does nothing on SQLite, whose query plans depend only on the indexes.
    """
    if database.is_sqlite:
        return
    with database.open_transaction() as db:
        for table in db.scalars(_SELECT_STALE_TABLES, {"min_rows": MIN_MODIFIED_ROWS}).all():
            db.connection().exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {table}")
