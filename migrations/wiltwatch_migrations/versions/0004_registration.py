"""Camera priors and measurements of photos, and incremental linking"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for name in ("camera_prior", "measurement"):
        op.add_column("images", sa.Column(name, sa.JSON(none_as_null=True), nullable=True))
    for name in ("camera_lon", "camera_lat", "block_radius_m"):
        op.add_column("images", sa.Column(name, sa.Double(), nullable=True))
    op.add_column("images", sa.Column("link_request_count", sa.Integer(), nullable=False, server_default="0"))
    # A pending link task was requested for its whole survey.
    op.execute(
        "UPDATE images SET link_request_count = 1 WHERE NOT linked OR survey_id IN "
        "(SELECT survey_id FROM tasks WHERE kind = 'link' AND status IN ('queued', 'running'))"
    )
    op.create_index("ix_images_camera", "images", ["survey_id", "camera_lat", "camera_lon"])
    op.create_index("ix_images_bounds", "images", ["survey_id", "north", "south", "east", "west"])
    op.create_index("ix_images_link_requests", "images", ["survey_id", "link_request_count"])
    op.create_index("ix_tasks_kind", "tasks", ["status", "priority", "job_id", "kind", "image_id"])
