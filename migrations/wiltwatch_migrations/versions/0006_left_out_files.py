"""Record the files that were left out of a job"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("left_out_files", sa.JSON(none_as_null=True), nullable=True))
