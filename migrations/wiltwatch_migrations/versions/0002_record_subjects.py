"""Field records name their view and the record that they withdraw, and merged views their former tree"""

from collections import defaultdict
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("views", sa.Column("former_tree_id", sa.Integer(), nullable=True))
    op.add_column("field_records", sa.Column("image_id", sa.Integer(), nullable=True))
    op.add_column("field_records", sa.Column("withdraws", sa.String(), nullable=True))
    op.add_column("field_records", sa.Column("source_id", sa.String(), nullable=True))
    op.add_column("field_records", sa.Column("observed_at", sa.DateTime(timezone=True), nullable=True))
    _backfill_former_trees()
    _backfill_subjects()
    _backfill_withdrawals()
    with op.batch_alter_table("field_records", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.alter_column("client_id", existing_type=sa.String(), nullable=False)
        table.alter_column("observed_at", existing_type=sa.DateTime(timezone=True), nullable=False)
        table.create_foreign_key(
            "fk_field_records_image_id", "images", ["image_id"], ["id"], ondelete="SET NULL"
        )
        table.create_index("ix_field_records_image_id", ["image_id"])
        table.create_index("ix_field_records_source_id", ["source_id"])
        table.create_unique_constraint("uq_field_records_withdraws", ["withdraws"])


def _backfill_former_trees() -> None:
    """Attribute a pinned view to the merged tree that was reviewed in its image or had it as best view."""
    op.execute("""
        UPDATE views SET former_tree_id = coalesce(
            (SELECT min(trees.id) FROM trees JOIN verdicts ON verdicts.tree_id = trees.id
             WHERE trees.merged_into_id = views.tree_id AND verdicts.image_id = views.image_id),
            (SELECT min(trees.id) FROM trees
             WHERE trees.merged_into_id = views.tree_id AND trees.image_id = views.image_id)
        ) WHERE pinned
    """)


def _backfill_subjects() -> None:
    """Attribute a record to the view of its tree's last verdict before it, and date a mark by its flight."""
    op.execute("""
        UPDATE field_records SET
            image_id = coalesce(
                (SELECT image_id FROM verdicts
                 WHERE verdicts.tree_id = field_records.tree_id
                    AND verdicts.created_at <= field_records.created_at
                 ORDER BY verdicts.id DESC LIMIT 1),
                (SELECT images.id FROM trees JOIN images ON images.id = trees.image_id
                 WHERE trees.id = field_records.tree_id)
            ),
            observed_at = coalesce(
                (SELECT min(coalesce(images.taken_at, images.created_at)) FROM images
                 WHERE images.survey_id = field_records.seen_in_survey_id
                    AND field_records.finding IN ('standing', 'gone')),
                created_at
            )
    """)


def _backfill_withdrawals() -> None:
    """Give each record an id. Each `cleared` record withdrew its tree's latest active record."""
    connection = op.get_bind()
    query = sa.text("SELECT id, client_id, tree_id, image_id, finding FROM field_records ORDER BY id")
    statement = sa.text(
        "UPDATE field_records SET client_id = :client_id, withdraws = :withdraws, image_id = :image_id"
        " WHERE id = :id"
    )
    active_records: defaultdict[int, list[tuple[str, int | None]]] = defaultdict(list)
    for row in connection.execute(query).all():
        client_id, withdraws, image_id = row.client_id or uuid4().hex, None, row.image_id
        if row.finding != "cleared":
            active_records[row.tree_id].append((client_id, image_id))
        elif active_records[row.tree_id]:
            withdraws, image_id = active_records[row.tree_id].pop()
        connection.execute(
            statement, {"id": row.id, "client_id": client_id, "withdraws": withdraws, "image_id": image_id}
        )
