"""Audits and plots"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "audits",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column(
            "survey_id",
            sa.Integer(),
            sa.ForeignKey("surveys.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("account_id", sa.Integer(), sa.ForeignKey("accounts.id"), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("seed", "plot_count")),
        *(
            sa.Column(name, sa.JSON(), nullable=False)
            for name in ("stratum_sizes", "plot_strata", "image_ids", "confirmed_tree_ids")
        ),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "plots",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("audit_id", sa.Integer(), sa.ForeignKey("audits.id", ondelete="CASCADE"), index=True),
        sa.Column(
            "image_id",
            sa.Integer(),
            sa.ForeignKey("images.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("number", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("x0", "y0", "x1", "y1")),
        sa.Column("outline", sa.JSON(none_as_null=True)),
        sa.Column(
            "checked_area_id",
            sa.Integer(),
            sa.ForeignKey("checked_areas.id", ondelete="SET NULL"),
            index=True,
        ),
        sa.Column("held_by", sa.String()),
        sa.Column("held_until", sa.DateTime(timezone=True)),
        sqlite_autoincrement=True,
    )
