"""The office's elevation models, and sidecars that move with their images"""

from typing import Any

import shapely
import sqlalchemy as sa
from alembic import op
from pyproj import Transformer
from rasterio import Affine

revision = "0008"
down_revision = "0007"

_JSON = sa.JSON(none_as_null=True)
_FILE_COLUMNS = "f.id AS file_id, f.job_id, f.name, f.kind, f.sha256, f.size_bytes, j.gsd_m, j.crs"
_RECORD_TABLES = "side_records r JOIN job_files f ON f.id = r.file_id JOIN jobs j ON j.id = f.job_id"
# `ElevationOrigin.STATION`.
_STATION_ORIGIN = 1


def upgrade() -> None:
    op.create_table(
        "elevation_files",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("content", _JSON, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_elevation_files"),
        sa.UniqueConstraint("name", name="uq_elevation_files_name"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_elevation_files_sha256", "elevation_files", ["sha256"])
    op.add_column("job_files", sa.Column("copied_from", _JSON, nullable=True))
    op.add_column(
        "side_records", sa.Column("status", sa.String(32), nullable=False, server_default="accepted")
    )
    _copy_sidecars_of_moved_images(op.get_bind())
    _copy_models_of_moved_images(op.get_bind())


def _copy_sidecars_of_moved_images(connection: sa.Connection) -> None:
    """Version 0.1.0 left a moved image's records in the source survey, where they no longer applied."""
    rows = connection.execute(
        sa.text(
            f"""
            SELECT r.id AS record_id, {_FILE_COLUMNS},
              (SELECT min(job_id) FROM job_files WHERE image_id = i.id) AS target_job_id,
              EXISTS (
                SELECT 1 FROM job_files later JOIN jobs later_job ON later_job.id = later.job_id
                WHERE later_job.survey_id = j.survey_id AND later.id > f.id AND later.name = i.name
                  AND NOT EXISTS (SELECT 1 FROM job_files WHERE job_id = later.job_id AND kind = f.kind)
              ) AS is_disputed
            FROM {_RECORD_TABLES} JOIN images i ON i.id = r.image_id
            WHERE i.survey_id != j.survey_id ORDER BY r.id
            """
        )
    ).all()
    copy_ids: dict[tuple[int, int], int] = {}
    for row in rows:
        if (key := (row.file_id, row.target_job_id)) not in copy_ids:
            copy_ids[key] = _copy_file(connection, row, row.target_job_id)
        connection.execute(
            sa.text("UPDATE side_records SET file_id = :file_id, status = :status WHERE id = :id"),
            {
                "file_id": copy_ids[key],
                "status": "disputed" if row.is_disputed else "accepted",
                "id": row.record_id,
            },
        )


def _copy_models_of_moved_images(connection: sa.Connection) -> None:
    """A photo that uses an elevation model, in a survey that has none, was moved away from its model."""
    jobs = connection.execute(
        sa.text(
            f"""
            SELECT photo.job_id, min(i.west), min(i.south), max(i.east), max(i.north)
            FROM images i JOIN job_files photo ON photo.image_id = i.id
            WHERE i.position_source = 'pose_elevation_model' AND i.west IS NOT NULL AND i.survey_id NOT IN
              (SELECT j.survey_id FROM {_RECORD_TABLES} WHERE r.image_key IS NULL)
            GROUP BY photo.job_id
            """
        )
    ).all()
    model_query = sa.text(
        f"SELECT r.id AS record_id, r.content, {_FILE_COLUMNS} FROM {_RECORD_TABLES} "
        "WHERE r.image_key IS NULL ORDER BY r.id DESC"
    )
    models = connection.execute(model_query.columns(content=_JSON)).all() if jobs else []
    for job_id, *bounds in jobs:
        if model := next(
            (model for model in models if _intersects_bounds(model.content["grid"], bounds)), None
        ):
            connection.execute(
                sa.text(
                    "INSERT INTO side_records (file_id, content) "
                    "SELECT :file_id, content FROM side_records WHERE id = :id"
                ),
                {
                    "file_id": _copy_file(connection, model, job_id, elevation_origin=_STATION_ORIGIN),
                    "id": model.record_id,
                },
            )


def _intersects_bounds(grid: dict[str, Any], bounds: list[float]) -> bool:
    transform, size = Affine(*grid["transform"]), (grid["width"], grid["height"])
    extent = shapely.MultiPoint([transform @ (0, 0), transform @ size]).envelope
    to_lonlat = Transformer.from_crs(grid["crs"], 4326, always_xy=True)
    return bool(shapely.box(*to_lonlat.transform_bounds(*extent.bounds)).intersects(shapely.box(*bounds)))


def _copy_file(connection: sa.Connection, file: sa.Row[Any], job_id: int, **origin_fields: int) -> int:
    """Insert a copy of `file` into the job `job_id`, and return its id."""
    columns = {name: getattr(file, name) for name in ("name", "kind", "sha256", "size_bytes")}
    origin = {name: getattr(file, name) for name in ("job_id", "file_id", "gsd_m", "crs")}
    statement = sa.text(
        "INSERT INTO job_files (job_id, name, kind, sha256, size_bytes, copied_from) "
        "VALUES (:job_id, :name, :kind, :sha256, :size_bytes, :origin) RETURNING id"
    ).bindparams(sa.bindparam("origin", origin | origin_fields, _JSON))
    return int(connection.scalars(statement, columns | {"job_id": job_id}).one())
