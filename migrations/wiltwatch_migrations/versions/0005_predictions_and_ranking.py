"""Predicted stages, embeddings, candidates and rankings, and no crown areas from an assumed GSD"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    stage = sa.Enum("yellowing", "red", "grey", name="stage", native_enum=False, length=32)
    for table in ("detections", "trees"):
        op.add_column(table, sa.Column("predicted_stage", stage, nullable=True))
        op.add_column(table, sa.Column("surfaced", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("detections", sa.Column("embedding", sa.LargeBinary(), nullable=True))
    op.add_column(
        "trees", sa.Column("detected_image_count", sa.Integer(), nullable=False, server_default="1")
    )
    op.add_column("trees", sa.Column("missed_image_count", sa.Integer(), nullable=True))
    op.create_table(
        "candidate_sets",
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "rankings",
        sa.Column(
            "survey_id", sa.Integer(), sa.ForeignKey("surveys.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("tree_ids", sa.LargeBinary(), nullable=False),
        sa.Column("classifiers", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("labelled_tree_count", sa.Integer(), nullable=False),
        sa.Column("expected_diseased_count", sa.Double(), nullable=False),
    )
    op.execute(
        "UPDATE trees SET detected_image_count = (SELECT count(DISTINCT image_id) FROM views "
        "WHERE views.tree_id = trees.id AND views.score IS NOT NULL)"
    )
    for table in ("views", "trees"):
        op.execute(
            f"UPDATE {table} SET crown_area_m2 = NULL "
            "WHERE image_id IN (SELECT id FROM images WHERE gsd_source = 'assumed')"
        )
