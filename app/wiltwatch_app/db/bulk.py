"""Selecting or writing thousands of rows in one statement.

PostgreSQL's driver would send one statement per written row while other workers wait for the survey lock,
so on PostgreSQL the rows are sent as one JSON value.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import (
    JSON,
    ColumnElement,
    TableValuedAlias,
    bindparam,
    cast,
    func,
    insert,
    literal,
    select,
    text,
    update,
)
from sqlalchemy.orm import InstrumentedAttribute, Session

from wiltwatch_app.db.base import Base
from wiltwatch_app.db.database import SYNCHRONIZE_BY_FETCH

Rows = Sequence[Mapping[str, Any]]


def build_in_clause(column: InstrumentedAttribute[int | None], ids: Iterable[int]) -> ColumnElement[bool]:
    """Return `column IN (ids)` with inlined ids: bind parameters are limited, and slow on PostgreSQL."""
    return column.in_(bindparam(None, list(ids), literal_execute=True, expanding=True))


def insert_rows(db: Session, table: type[Base], rows: Rows) -> None:
    """Insert `rows`, which must all have the same keys. Ids are assigned in the order of `rows`."""
    if not rows:
        return
    if _is_postgres(db):
        db.execute(insert(table).from_select(list(rows[0]), select(_build_json_recordset(table, rows))))
    else:
        db.execute(insert(table).execution_options(render_nulls=True), rows)


def update_rows(db: Session, table: type[Base], rows: Rows) -> None:
    """Update `rows`, each of which has a distinct `id` and the columns to set."""
    rows_by_columns = defaultdict(list)
    for row in rows:
        rows_by_columns[tuple(row)].append(row)
    for column_names, group in rows_by_columns.items():
        if _is_postgres(db):
            input_columns = _build_json_recordset(table, group).c
            changes = {name: input_columns[name] for name in column_names if name != "id"}
            db.execute(
                update(table).filter_by(id=input_columns.id).values(changes),
                execution_options=SYNCHRONIZE_BY_FETCH,
            )
        else:
            db.execute(update(table), group)


def _is_postgres(db: Session) -> bool:
    return db.get_bind().dialect.name == "postgresql"


def _build_json_recordset(table: type[Base], rows: Rows) -> TableValuedAlias:
    # PostgreSQL parses a string as bytea in its hex format.
    json_rows = [
        {name: rf"\x{value.hex()}" if isinstance(value, bytes) else value for name, value in row.items()}
        for row in rows
    ]
    row_type, content = text(f"NULL::{table.__tablename__}"), literal(to_json(json_rows).decode())
    return func.json_populate_recordset(row_type, cast(content, JSON)).table_valued(*rows[0])
