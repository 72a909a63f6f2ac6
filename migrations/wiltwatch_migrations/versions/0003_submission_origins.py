"""Record the survey name that each job was sent to, and which checked areas came from an import"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("sent_to", sa.String(), nullable=True))
    op.execute("UPDATE jobs SET sent_to = (SELECT name FROM surveys WHERE surveys.id = jobs.survey_id)")
    op.add_column("jobs", sa.Column("moved", sa.Boolean(), nullable=False, server_default=sa.false()))

    op.add_column(
        "checked_areas", sa.Column("imported", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    # An import checked the whole of each image, and left an import's run or its own account's verdicts on it.
    op.execute(
        """
        UPDATE checked_areas SET imported = TRUE
        WHERE x0 = 0 AND y0 = 0
          AND EXISTS (SELECT 1 FROM images WHERE images.id = image_id AND width = x1 AND height = y1)
          AND (
            EXISTS (
              SELECT 1 FROM runs WHERE runs.image_id = checked_areas.image_id AND model_version = 'imported'
            )
            OR EXISTS (
              SELECT 1 FROM verdicts
              WHERE verdicts.image_id = checked_areas.image_id
                AND verdicts.account_id = checked_areas.account_id
                AND substr(client_id, 1, 6) = 'import'
            )
          )
        """
    )
