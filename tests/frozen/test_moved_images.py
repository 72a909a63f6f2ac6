"""Version 0.1.0 moved photos without their sidecars. The upgrade gives them copies."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import delete, select

from tests.elevation_inputs import write_dem
from wiltwatch_app.backups.snapshots import open_snapshot
from wiltwatch_app.backups.tables import copy_rows
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.database import SQLITE_FILE
from wiltwatch_app.db.images import Image
from wiltwatch_app.db.jobs import Survey
from wiltwatch_app.db.schema import migrate_database, upgrade_schema
from wiltwatch_app.imagery.elevation import read_elevation
from wiltwatch_app.pipeline.metadata_overrides import load_metadata_overrides
from wiltwatch_app.storage import build_original_path


@pytest.fixture
def data_directory(tmp_path):
    """The released data directory, with a position list and a model left behind in survey 2."""
    shutil.unpack_archive(Path(__file__).with_name("0001.zip"), tmp_path / "frozen")
    directory = tmp_path / "frozen" / "data"
    with closing(sqlite3.connect(directory / SQLITE_FILE)) as db, db:
        lon, lat = db.execute("SELECT west, south FROM images WHERE name = 'DJI_0001.JPG'").fetchone()
        site = (lon, lat, "EPSG:32651", None)
        dem = write_dem(tmp_path / "dem.tif", site, 100, 30, vertical_crs="+5773", geotiff_version="1.0")
        content = read_elevation(dem, dem.name).model_dump(
            mode="json", exclude={"vertical_crs", "vertical_datum", "reach"}
        )
        sha256 = hashlib.sha256(dem.read_bytes()).hexdigest()
        build_original_path(directory, sha256).parent.mkdir(exist_ok=True)
        dem.copy(build_original_path(directory, sha256))
        db.executescript(
            f"""
            INSERT INTO surveys (id, name, sample, last_tree_number, created_at)
              SELECT 2, 'Source', 0, 0, created_at FROM surveys;
            INSERT INTO jobs (id, survey_id, account_id, status, crs, created_at)
              SELECT 2, 2, account_id, status, 'EPSG:4490', created_at FROM jobs;
            UPDATE job_files SET job_id = 2 WHERE kind = 'positions';
            INSERT INTO job_files (id, job_id, name, kind, sha256, size_bytes)
              VALUES (99, 2, 'dem.tif', 'elevation', '{sha256}', 1);
            UPDATE images SET position_source = 'pose_elevation_model' WHERE name = 'DJI_0001.JPG';
            """
        )
        released_content = json.dumps(content | {"has_vertical_datum": False})
        db.execute("INSERT INTO side_records (file_id, content) VALUES (99, ?)", [released_content])
    return directory


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_migration_copies_sidecars_to_moved_photos(dialect, data_directory, request):
    url = request.getfixturevalue("postgres").create_database() if dialect == "postgresql" else None
    context = AppContext(Settings(data_dir=data_directory, database_url=url))
    if url:
        with (
            open_snapshot(data_directory / SQLITE_FILE) as source,
            source.engine.connect() as connection,
            context.database.open_transaction() as db,
        ):
            upgrade_schema(db.connection(), "0001")
            copy_rows(connection, db.connection())
    migrate_database(context.database)
    with context.database.open_transaction() as db:
        db.execute(delete(Survey).where(Survey.id == 2))
        image = db.scalars(select(Image).where(Image.name == "DSC_0001.jpg")).one()
        overrides = load_metadata_overrides(db, context.storage, [image])[image.id].overrides
    context.database.engine.dispose()
    assert (overrides.fix.altitude_m, overrides.crs) == (300, "EPSG:4490")
    [source] = overrides.elevation_sources
    assert (source.model.name, source.model.vertical_datum) == ("dem.tif", "geoid")
    assert source.model.is_in_camera_bounds(*overrides.fix.lonlat)
