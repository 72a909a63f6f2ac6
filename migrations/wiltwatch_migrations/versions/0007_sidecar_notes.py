"""A sidecar records what part of it was not used"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("job_files", sa.Column("note", sa.String(), nullable=True))
