"""Field records and merges of the released schema gain their subjects in the migration."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from fastapi.testclient import TestClient

from wiltwatch.factory import create_app
from wiltwatch_app.context import AppContext
from wiltwatch_app.core.settings import Settings
from wiltwatch_app.db.database import SQLITE_FILE
from wiltwatch_app.db.schema import migrate_database


def test_migrated_merge_is_split_with_its_records_and_withdrawals(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0001.zip"), tmp_path)
    with closing(sqlite3.connect(tmp_path / "data" / SQLITE_FILE)) as connection, connection:
        merged_id, survivor_id, merged_image_id = connection.execute(
            "SELECT id, merged_into_id, image_id FROM trees"
            " WHERE merged_into_id IS NOT NULL AND verdict_id IS NOT NULL"
        ).fetchone()
        connection.executemany(
            "INSERT INTO field_records (tree_id, account_id, finding, created_at)"
            " VALUES (?, 1, ?, '2030-01-01 00:00:00.000000')",
            [
                (merged_id, "other_cause"),
                (merged_id, "gone"),
                (survivor_id, "pine_wilt"),
                (merged_id, "cleared"),
            ],
        )
    context = AppContext(Settings(data_dir=tmp_path / "data", database_url=None))
    migrate_database(context.database)
    key = json.loads((tmp_path / "expected.json").read_text())["key"]

    with TestClient(create_app(context), headers={"Authorization": f"Bearer {key}"}) as client:
        views = client.get(f"/trees/{survivor_id}").json()["views"]
        view_ids = [view["id"] for view in views if view["image_id"] == merged_image_id]
        client.post(f"/trees/{survivor_id}/split", json={"view_ids": view_ids}).raise_for_status()
        trees = [client.get(f"/trees/{tree_id}").json() for tree_id in (survivor_id, merged_id)]

    assert [[tree[name] for name in ("state", "felled", "ground_check", "follow_up")] for tree in trees] == [
        ["live", True, "pine_wilt", None],
        ["live", False, "other_cause", None],
    ]
