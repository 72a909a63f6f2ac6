"""Work orders, tree reports, evidence and photos of field records, and inspections"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_TIME = sa.DateTime(timezone=True)
_ENUM = sa.String(32)


def upgrade() -> None:
    with op.batch_alter_table("field_records", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.add_column(sa.Column("crew_id", sa.Integer()))
        for name in ("lon", "lat", "accuracy_m", "dbh_cm", "stump_height_cm"):
            table.add_column(sa.Column(name, sa.Double()))
        table.add_column(sa.Column("treatment", _ENUM))
        table.add_column(sa.Column("sample_id", sa.String()))
        table.add_column(sa.Column("lab_result", _ENUM))
        table.create_foreign_key("fk_field_records_crew_id", "accounts", ["crew_id"], ["id"])
        table.create_index("ix_field_records_crew_id", ["crew_id"])
    _create_table(
        "inspections",
        _build_reference("field_record_id", "field_records", "CASCADE", nullable=False, unique=True),
        sa.Column("is_sampled", sa.Boolean(), nullable=False),
        sa.Column("drawn_at", _TIME, nullable=False),
        sa.Column("result", _ENUM),
        sa.Column("defect", _ENUM),
        sa.Column("note", sa.String()),
        _build_reference("inspector_id", "accounts"),
        sa.Column("inspected_at", _TIME),
    )
    _create_table(
        "work_orders",
        _build_reference("survey_id", "surveys", "CASCADE", nullable=False, index=True),
        _build_reference("crew_id", "accounts", nullable=False, index=True),
        _build_reference("account_id", "accounts", nullable=False),
        sa.Column("note", sa.String()),
        sa.Column("due_on", sa.Date()),
        sa.Column("is_rework", sa.Boolean(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("closed_at", _TIME),
    )
    _create_table(
        "work_order_items",
        _build_reference("work_order_id", "work_orders", "CASCADE", nullable=False, index=True),
        _build_reference("tree_id", "trees", "CASCADE", nullable=False, index=True),
        _build_reference("image_id", "images", "SET NULL", index=True),
        sa.Column("task", _ENUM, nullable=False),
        _build_reference("inspection_id", "inspections", "CASCADE", index=True),
        sa.Column("created_at", _TIME, nullable=False),
    )
    _create_table(
        "tree_reports",
        sa.Column("client_id", sa.String(), nullable=False, unique=True),
        _build_reference("work_order_id", "work_orders", "CASCADE", nullable=False, index=True),
        _build_reference("account_id", "accounts", nullable=False),
        sa.Column("lon", sa.Double(), nullable=False),
        sa.Column("lat", sa.Double(), nullable=False),
        sa.Column("accuracy_m", sa.Double()),
        sa.Column("dbh_cm", sa.Double()),
        sa.Column("note", sa.String()),
        sa.Column("observed_at", _TIME, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("status", _ENUM, nullable=False),
        _build_reference("tree_id", "trees", "SET NULL", index=True),
        _build_reference("decided_by_id", "accounts"),
        sa.Column("decided_at", _TIME),
    )
    _create_table(
        "field_photos",
        _build_reference("field_record_id", "field_records", "CASCADE", index=True),
        _build_reference("tree_report_id", "tree_reports", "CASCADE", index=True),
        sa.Column("sha256", sa.String(), nullable=False, index=True),
        sa.Column("pixel_sha256", sa.String(), nullable=False, index=True),
        sa.Column("media_type", sa.String(), nullable=False),
        sa.Column("size_bytes", sa.Integer(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
    )


def _create_table(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        name, sa.Column("id", sa.Integer(), primary_key=True), *columns, sqlite_autoincrement=True
    )


def _build_reference(name: str, table: str, ondelete: str | None = None, **options: Any) -> sa.Column[int]:
    return sa.Column(name, sa.Integer(), sa.ForeignKey(f"{table}.id", ondelete=ondelete), **options)
