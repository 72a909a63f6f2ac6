"""Copying all rows from one database to another. Tables are found by reflection."""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import (
    JSON,
    BindParameter,
    Column,
    ColumnElement,
    Connection,
    DateTime,
    MetaData,
    Select,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    cast,
    event,
    exists,
    func,
    select,
    text,
)

from wiltwatch_app.db.base import UtcDateTime

BATCH_ROW_COUNT = 500
# These contain runtime state, not user data, and have rows as soon as a server has started.
TRANSIENT_TABLES = ("alembic_version", "setup_links", "sign_in_attempts", "workers")


class _PostgresJsonText(TypeDecorator[str]):
    """JSON passed as text, as SQLite stores it. Parsing and reserializing masks would dominate the copy."""

    impl = Text
    cache_ok = True

    def column_expression(self, column: ColumnElement[str]) -> ColumnElement[str]:
        return cast(column, Text)

    def bind_expression(self, value: BindParameter[str]) -> ColumnElement[Any]:
        return cast(value, JSON)


def reflect_data_tables(connection: Connection) -> list[Table]:
    """Return all tables except `TRANSIENT_TABLES`, in foreign-key dependency order."""
    metadata = MetaData()

    @event.listens_for(metadata, "column_reflect")
    def set_portable_type(_inspector: object, _table: Table, column: dict[str, Any]) -> None:
        if isinstance(column["type"], DateTime):
            column["type"] = UtcDateTime()
        elif isinstance(column["type"], JSON):
            column["type"] = _PostgresJsonText() if connection.dialect.name == "postgresql" else Text()

    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name not in TRANSIENT_TABLES]


def list_nonempty_tables(connection: Connection) -> list[str]:
    return [
        table.name
        for table in reflect_data_tables(connection)
        if connection.scalar(select(exists(table.select())))
    ]


def copy_rows(source: Connection, target: Connection) -> None:
    """Copy all rows from `source` to `target`, which must be empty and have the same schema.

    The caller ensures that `source` reads from a consistent snapshot.
    """
    source_tables = {table.name: table for table in reflect_data_tables(source)}
    copied_tables: set[Table] = set()
    deferred_columns: list[Column[Any]] = []
    for table in reflect_data_tables(target):
        # A foreign key to a row that may not be inserted yet, such as `trees.merged_into_id`, is backfilled
        # last.
        forward_references = [column for column in table.c if _is_forward_reference(column, copied_tables)]
        source_table = source_tables[table.name]
        query = select(
            *(
                source_table.c[column.name]
                for column in table.c
                if not any(column is reference for reference in forward_references)
            )
        )
        for rows in _iter_row_batches(source, query):
            target.execute(table.insert(), rows)
        _copy_id_sequence(source, target, table)
        copied_tables.add(table)
        deferred_columns += forward_references
    for column in deferred_columns:
        _backfill_column(source, target, source_tables[column.table.name], column)


def _is_forward_reference(column: Column[Any], copied_tables: Collection[Table]) -> bool:
    return bool(column.nullable) and any(key.column.table not in copied_tables for key in column.foreign_keys)


def _iter_row_batches(source: Connection, query: Select[Any]) -> Iterator[list[dict[str, Any]]]:
    result = source.execute(query.execution_options(yield_per=BATCH_ROW_COUNT))
    column_names = list(result.keys())
    for rows in result.partitions():
        yield [dict(zip(column_names, row, strict=True)) for row in rows]


def _backfill_column(
    source: Connection, target: Connection, source_table: Table, column: Column[Any]
) -> None:
    source_column = source_table.c[column.name]
    query = select(source_column, *(key.label(f"key_{key.name}") for key in source_table.primary_key))
    key_clauses = (key == bindparam(f"key_{key.name}") for key in column.table.primary_key)
    update = column.table.update().where(*key_clauses)
    for rows in _iter_row_batches(source, query.where(source_column.is_not(None))):
        target.execute(update, rows)


def _copy_id_sequence(source: Connection, target: Connection, table: Table) -> None:
    """Copy the id sequence of `table`, so that deleted ids, still in URLs and clients, are not reused."""
    if (key := table.autoincrement_column) is None:
        return
    last_id = max(
        target.scalar(select(func.max(key))) or 0, _get_sequence_value(source, table.name, key.name) or 0
    )
    if not last_id:
        return
    if target.dialect.name == "postgresql":
        target.execute(select(func.setval(func.pg_get_serial_sequence(table.name, key.name), last_id)))
    else:
        values = {"name": table.name, "last": last_id}
        target.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), values)
        target.execute(text("INSERT INTO sqlite_sequence (name, seq) VALUES (:name, :last)"), values)


def _get_sequence_value(connection: Connection, table: str, column: str) -> int | None:
    query = (
        "SELECT pg_sequence_last_value(CAST(pg_get_serial_sequence(:table, :column) AS regclass))"
        if connection.dialect.name == "postgresql"
        else "SELECT seq FROM sqlite_sequence WHERE name = :table"
    )
    last_id: int | None = connection.scalar(text(query), {"table": table, "column": column})
    return last_id
