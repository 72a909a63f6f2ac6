"""Jobs and checked areas of the released schema gain their origins in the migration."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.corrections import CheckedArea
from wiltwatch_app.db.database import SQLITE_FILE
from wiltwatch_app.db.jobs import Job
from wiltwatch_app.db.schema import migrate_database


def test_migration_marks_only_whole_imported_images_and_records_survey_names(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0001.zip"), tmp_path)
    with closing(sqlite3.connect(tmp_path / "data" / SQLITE_FILE)) as connection, connection:
        [(imported_id,)] = connection.execute("SELECT image_id FROM checked_areas")
        connection.execute("UPDATE runs SET model_version = 'imported' WHERE image_id = ?", [imported_id])
        connection.execute(
            "INSERT INTO checked_areas (image_id, account_id, x0, y0, x1, y1, created_at)"
            " SELECT id, 1, 0, 0, width, height, created_at FROM images WHERE width > 0"
        )
    context = AppContext(Settings(data_dir=tmp_path / "data", database_url=None))
    migrate_database(context.database)

    with context.database.open_read_session() as db:
        partial_area, *whole_areas = db.scalars(select(CheckedArea).order_by(CheckedArea.id))
        assert (partial_area.imported, len(whole_areas) > 1) == (False, True)
        assert [area.image_id for area in whole_areas if area.imported] == [imported_id]
        assert {job.sent_to == job.survey.name for job in db.scalars(select(Job))} == {True}
